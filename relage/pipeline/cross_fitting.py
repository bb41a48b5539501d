"""The samples of each BAR member. With cross-fitting, each omits one fold of them.

Every training sample then has an estimate from a member that saw neither it nor its subject, and
the errors of those estimates replace a calibration split.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from relage.data.labels import SplitLabels, concatenate_labels, make_split_labels
from relage.hashing import derive_seed
from relage.pipeline.extra_data import ExtraDataset
from relage.settings.job import TrainSettings

NO_FOLD = -1


def assign_folds(samples: pd.DataFrame, settings: TrainSettings) -> np.ndarray:
    """Return each sample's fold, or `NO_FOLD` if the BAR isn't cross-fitted on it.

    Whole clusters go to the folds in turn, the largest first, which balances the folds' sizes.
    """
    folds = np.full(len(samples), NO_FOLD)
    is_fitted = samples["split"].isin(settings.bar.training_splits).to_numpy()
    clusters = samples[settings.data.cluster_column].to_numpy()[is_fitted]
    _, cluster_indices, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if settings.cross_fits and len(sizes) > 1:
        rng = np.random.default_rng(derive_seed(settings.seed, "folds"))
        ranks = np.lexsort((rng.random(len(sizes)), -sizes)).argsort()
        folds[is_fitted] = ranks[cluster_indices] % (settings.bar.folds or 1)
    return folds


def make_member_splits(
    samples: pd.DataFrame,
    folds: np.ndarray,
    attributes: Sequence[str],
    extra_datasets: Sequence[ExtraDataset],
    row_offsets: Sequence[int],
) -> list[dict[str, SplitLabels]]:
    """Return the train and valid labels for each fold, or one such pair without cross-fitting.

    Args:
        samples: The main data's manifest rows, with their `split`.
        folds: From `assign_folds`.
        row_offsets: Of each extra data set's face store, when all stores are concatenated.
    """
    splits = np.where(folds == NO_FOLD, samples["split"], "train")
    has_valid_split = "valid" in splits
    member_splits = []
    for fold in range(max(folds.max() + 1, 1)):
        omitted_split = "omitted" if has_valid_split else "valid"
        fold_splits = np.where(folds == fold, omitted_split, splits)
        parts = [make_split_labels(samples, fold_splits == "train", attributes)]
        for dataset, offset in zip(extra_datasets, row_offsets, strict=True):
            rows = dataset.select_training_samples(fold_splits)
            rows = rows.assign(split="extra", row=rows["row"] + offset)
            # With the main rows, whose training split defines the attributes' class indices.
            labels = make_split_labels(pd.concat([samples, rows]), "extra", attributes)
            parts.append(replace(labels, weights=np.full(len(labels), dataset.settings.weight)))
        member_splits.append(
            {
                "train": concatenate_labels(parts) if extra_datasets else parts[0],
                "valid": make_split_labels(samples, fold_splits == "valid", attributes),
            }
        )
    return member_splits
