"""The labels of one split as arrays. Ages are in years."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from relage.age_labels import compute_nominal_ages, get_age_bounds, has_age_ranges


@dataclass(frozen=True, kw_only=True)
class SplitLabels:
    """Every array has one element per sample."""

    rows: np.ndarray  # indices into the face store and the feature files
    ages: np.ndarray  # the midpoint, if the label is a range
    age_stds: np.ndarray  # of the annotators' votes; NaN without votes
    subjects: np.ndarray  # class indices; −1 if unknown
    cluster_ids: np.ndarray  # equal for duplicates, and for images of one subject
    age_bounds: np.ndarray | None = None  # [samples, 2]; None if every label is exact
    weights: np.ndarray | None = None  # relative sampling frequencies; None if all are 1
    # By column: indices into its sorted distinct training values; −1 if missing or unseen.
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    # The values of the columns that hold only numbers in the training split; NaN if missing.
    numeric_attributes: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def get_bounds(self) -> np.ndarray:
        """Return each label's inclusive bounds, `[samples, 2]`, which are equal if it is exact."""
        return np.stack([self.ages] * 2, axis=1) if self.age_bounds is None else self.age_bounds

    def get_weights(self) -> np.ndarray:
        """Return each sample's sampling weight."""
        return np.ones(len(self)) if self.weights is None else self.weights


def make_split_labels(
    samples: pd.DataFrame, split: str | np.ndarray, attributes: Sequence[str] = ()
) -> SplitLabels:
    """Select a split's name, or a mask, from manifest rows with a `split` and `attributes`."""
    rows = samples[samples["split"] == split if isinstance(split, str) else split]
    train_rows = samples[samples["split"] == "train"]
    class_indices, numeric_values = {}, {}
    for name in attributes:
        classes = pd.Index(train_rows[name].dropna().unique()).sort_values()
        class_indices[name] = classes.get_indexer(rows[name])
        if len(classes) and pd.to_numeric(classes, "coerce").notna().all():
            numeric_values[name] = pd.to_numeric(rows[name], "coerce").to_numpy(np.float32)
    return SplitLabels(
        rows=rows["row"].to_numpy(),
        ages=compute_nominal_ages(rows).to_numpy(np.float32, copy=True),
        age_bounds=get_age_bounds(rows).astype(np.float32) if has_age_ranges(rows) else None,
        age_stds=rows["age_std"].to_numpy(np.float32),
        subjects=pd.factorize(rows["subject"])[0],
        cluster_ids=rows["group"].to_numpy(),
        attributes=class_indices,
        numeric_attributes=numeric_values,
    )


def concatenate_labels(parts: Sequence[SplitLabels]) -> SplitLabels:
    """Join splits that have the same attributes. Their subjects and clusters stay distinct."""
    has_ranges = any(part.age_bounds is not None for part in parts)
    return SplitLabels(
        rows=np.concatenate([part.rows for part in parts]),
        ages=np.concatenate([part.ages for part in parts]),
        age_stds=np.concatenate([part.age_stds for part in parts]),
        subjects=_concatenate_ids([part.subjects for part in parts]),
        cluster_ids=_concatenate_ids([part.cluster_ids for part in parts]),
        age_bounds=np.concatenate([part.get_bounds() for part in parts]) if has_ranges else None,
        weights=np.concatenate([part.get_weights() for part in parts]),
        attributes=_concatenate_columns([part.attributes for part in parts]),
        numeric_attributes=_concatenate_columns([part.numeric_attributes for part in parts]),
    )


def _concatenate_ids(parts: list[np.ndarray]) -> np.ndarray:
    offsets = np.cumsum([0, *(ids.max() + 1 for ids in parts[:-1])])
    shifted = [np.where(ids < 0, ids, ids + n) for ids, n in zip(parts, offsets, strict=True)]
    return np.concatenate(shifted)


def _concatenate_columns(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
