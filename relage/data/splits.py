"""Assigning samples to train, valid, calibration and test. No age influences the assignment."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from relage.age_labels import compute_nominal_ages
from relage.constants import SPLITS
from relage.data.lineage import Exposure
from relage.data.readers.label_file import read_split, resolve_path
from relage.data.spreadsheet import read_table_rows
from relage.errors import RelageError
from relage.settings.data import DataSettings

UNUSED = "unused"
MIN_SPLIT_SIZES = {"train": 4, "valid": 4, "test": 1}
MAX_FLOOR_FRACTION = 0.15  # of the data, that `data.min_faces` may claim for one split
DEFAULT_CALIBRATION_FRACTION = 0.05
GOLDEN_RATIO = (5**0.5 - 1) / 2
# The exposures to an ancestor model that a split accepts, in order of preference.
ACCEPTED_EXPOSURES = {
    "test": [Exposure.NONE],
    "valid": [Exposure.VALID, Exposure.NONE, Exposure.CALIBRATION, Exposure.TRAIN],
    "calibration": [Exposure.CALIBRATION, Exposure.NONE],
}
UNLISTED_REASON = "not in the split file"
OVERLAP_REASON = "same image or subject as a held-out sample"
LINEAGE_REASON = "shaped the source model"


class Fold(NamedTuple):
    """Object arrays with one element per sample."""

    splits: np.ndarray  # one of `SPLITS`, or `UNUSED`
    skip_reasons: np.ndarray  # None unless the sample is unused against the user's intent


def make_folds(
    samples: pd.DataFrame,
    data: DataSettings,
    exposures: np.ndarray | None = None,
    *,
    cross_fits: bool = False,
) -> list[Fold]:
    """Obey the given splits as far as they don't leak, and create the missing ones.

    Args:
        samples: The manifest's table.
        data: The protocol, the split fractions and the seed.
        exposures: Each sample's `Exposure` to the `init_from` model.
        cross_fits: Whether out-of-fold errors can calibrate the model, so that it needs no
            calibration split unless `data` asks for one.
    """
    if data.shares.calibration is None:
        fraction = 0 if cross_fits else DEFAULT_CALIBRATION_FRACTION
        shares = data.shares.model_copy(update={"calibration": fraction})
        data = data.model_copy(update={"shares": shares})
    rng = np.random.default_rng(data.split_seed)
    clusters = samples[data.cluster_column].to_numpy()
    exposures = np.zeros(len(samples), np.int64) if exposures is None else exposures
    if data.split_file:
        folds = _read_split_file(samples, Path(data.split_file).expanduser().absolute())
    elif data.folds:
        folds = _make_cross_validation_folds(samples, clusters, exposures, data.folds, rng)
    else:
        require_training_split(samples["split"], data)
        folds = _make_given_folds(samples)
    for fold in folds:
        given_splits = set(fold.splits)
        _exclude_exposed(fold, exposures)
        _exclude_overlap(fold, clusters)
        _create_missing_splits(fold.splits, given_splits, clusters, exposures, data, rng)
        _subsample_train_split(fold.splits, compute_nominal_ages(samples).to_numpy(), data)
        _check_split_sizes(fold, exposures)
    return folds


def is_test_only(given_splits: Iterable[str | None], data: DataSettings) -> bool:
    """Return whether the data set has only a test split, and `data` defines no other splits."""
    return not (data.split_file or data.folds) and set(given_splits) == {"test"}


def require_training_split(given_splits: Iterable[str | None], data: DataSettings) -> None:
    """Raise `RelageError` if the data set is test-only."""
    if is_test_only(given_splits, data):
        raise RelageError(
            f"Every sample of data={data.name} is in the test split. Score a model on it with "
            "`relage evaluate`, or train on other splits with data.folds=10 or data.folds=subjects."
        )


def sample_groups(
    clusters: np.ndarray,
    target_count: float,
    rng: np.random.Generator,
    priorities: np.ndarray | None = None,
) -> np.ndarray:
    """Return a mask of random whole clusters that hold at least `target_count` samples.

    Args:
        priorities: Per sample, and equal within a cluster. Lower ones are selected first, and
            negative ones never.
    """
    distinct, first_indices, sizes = np.unique(clusters, return_index=True, return_counts=True)
    order = rng.permutation(len(distinct))
    if priorities is not None:
        cluster_priorities = priorities[first_indices]
        order = order[cluster_priorities[order] >= 0]
        order = order[np.argsort(cluster_priorities[order], kind="stable")]
    cluster_count = np.searchsorted(sizes[order].cumsum(), target_count) + 1
    return np.isin(clusters, distinct[order[:cluster_count]])


def _make_fold(splits: np.ndarray) -> Fold:
    return Fold(splits, np.full(len(splits), None, object))


def _make_given_folds(samples: pd.DataFrame) -> list[Fold]:
    if "fold_splits" not in samples or not samples["fold_splits"].any():
        return [_make_fold(samples["split"].fillna("train").to_numpy(object, copy=True))]
    if samples["fold_splits"].map(len).nunique() > 1:
        raise RelageError("The reader must return equally many fold_splits for every sample.")
    return [_make_fold(splits) for splits in np.array(samples["fold_splits"].tolist(), object).T]


def _make_cross_validation_folds(
    samples: pd.DataFrame,
    clusters: np.ndarray,
    exposures: np.ndarray,
    folds: int | str,
    rng: np.random.Generator,
) -> list[Fold]:
    """Samples that shaped an ancestor are in the training split of every fold."""
    if folds == "subjects":
        if samples["subject"].isna().any():
            raise RelageError(
                "data.folds=subjects needs a subject for every sample. Pass a number."
            )
        clusters = samples["group"].to_numpy()
    is_exposed = np.isin(clusters, clusters[exposures != Exposure.NONE])
    distinct, cluster_indices = np.unique(clusters[~is_exposed], return_inverse=True)
    fold_count = folds if isinstance(folds, int) else max(len(distinct), 1)
    if fold_count > len(distinct):
        raise RelageError(f"data.folds={folds}, but only {len(distinct)} subjects can be tested.")
    test_folds = np.full(len(samples), -1)
    test_folds[~is_exposed] = rng.permutation(len(distinct))[cluster_indices] % fold_count
    return [
        _make_fold(np.where(test_folds == fold, "test", "train").astype(object))
        for fold in range(fold_count)
    ]


def _read_split_file(samples: pd.DataFrame, file: Path) -> list[Fold]:
    """Rows match by path, or else by a unique file name, so the data may have been moved."""
    indices: dict[str, list[int]] = defaultdict(list)
    for index, path in enumerate(samples["path"]):
        indices[path].append(index)
        indices[_get_file_name(path)].append(index)
    folds: dict[str, Fold] = defaultdict(
        lambda: Fold(*(np.full(len(samples), fill, object) for fill in (UNUSED, UNLISTED_REASON)))
    )
    for row in read_table_rows(file, ["path", "split"]):
        path = resolve_path(row, "path")
        matches = indices.get(path) or indices.get(_get_file_name(path), [])
        if len(matches) > 1 and path not in indices:
            raise row.make_error(
                f"{len(matches)} images are named {Path(path).name}; give its path."
            )
        if matches:
            fold = folds[row.cells.get("fold", "")]
            fold.splits[matches] = (
                UNUSED if row.cells["split"] == UNUSED else read_split(row, "split")
            )
            fold.skip_reasons[matches] = None
    if not folds:
        raise RelageError(f"{file.name} lists none of this data set's images.")
    return list(folds.values())


def _get_file_name(path: str) -> str:
    return unicodedata.normalize("NFC", Path(path).name)


def _exclude_samples(fold: Fold, mask: np.ndarray, reason: str) -> None:
    fold.splits[mask], fold.skip_reasons[mask] = UNUSED, reason


def _exclude_exposed(fold: Fold, exposures: np.ndarray) -> None:
    for split, accepted in ACCEPTED_EXPOSURES.items():
        _exclude_samples(
            fold, (fold.splits == split) & ~np.isin(exposures, accepted), LINEAGE_REASON
        )


def _exclude_overlap(fold: Fold, clusters: np.ndarray) -> None:
    """A cluster stays only in the last split that has it, so the test split remains complete."""
    positions = pd.Series(pd.Index(SPLITS).get_indexer(fold.splits))
    is_earlier = (positions >= 0) & (positions < positions.groupby(clusters).transform("max"))
    _exclude_samples(fold, is_earlier.to_numpy(), OVERLAP_REASON)


def _create_missing_splits(
    splits: np.ndarray,
    given_splits: set[str],
    clusters: np.ndarray,
    exposures: np.ndarray,
    data: DataSettings,
    rng: np.random.Generator,
) -> None:
    floor = min(data.min_faces, MAX_FLOOR_FRACTION * len(splits))
    for name, accepted in ACCEPTED_EXPOSURES.items():
        fraction = getattr(data.shares, name)
        if name in given_splits or fraction == 0:
            continue
        source, target_count = "train", max(fraction * len(splits), floor * (name != "test"))
        if name == "calibration" and "valid" in given_splits:
            source, target_count = "valid", np.sum(splits == "valid") / 2
        indices = np.flatnonzero(splits == source)
        priorities = pd.Index(accepted).get_indexer(exposures[indices])
        splits[indices[sample_groups(clusters[indices], target_count, rng, priorities)]] = name


def _subsample_train_split(splits: np.ndarray, ages: np.ndarray, data: DataSettings) -> None:
    """Keep `data.fraction` of the training split, stratified by age and nested across fractions."""
    rng = np.random.default_rng(data.split_seed)
    indices = rng.permutation(np.flatnonzero(splits == "train"))
    indices_by_age = indices[np.argsort(ages[indices], kind="stable")]
    priorities = (rng.random() + GOLDEN_RATIO * np.arange(len(indices))) % 1
    splits[indices_by_age[np.argsort(priorities)[round(data.fraction * len(indices)) :]]] = UNUSED


def _check_split_sizes(fold: Fold, exposures: np.ndarray) -> None:
    sizes = Counter(fold.splits)
    for name, min_size in MIN_SPLIT_SIZES.items():
        if sizes[name] >= min_size:
            continue
        hint = "Add images of more people, or change data.shares or data.fraction."
        if name == "test" and (exposed_count := np.count_nonzero(exposures)):
            hint = (
                f"{exposed_count} shaped the init_from model, so they can't be tested. Add images "
                "of other people, or set data.subject_namespace if equal ids are other people."
            )
        elif overlap_count := np.sum(fold.skip_reasons == OVERLAP_REASON):
            hint = (
                f"{overlap_count} were excluded because a later split has the same image or "
                "subject. Split by subject, or pass data.protocol=random."
            )
        raise RelageError(
            f"The {name} split has {sizes[name]} of the {len(fold.splits)} samples and needs "
            f"{min_size}. {hint}"
        )
