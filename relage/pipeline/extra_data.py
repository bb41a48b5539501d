"""Extra data sets, and which of their samples each fold may train on.

Each has a separate face store and feature files, which are also the cache entries of its own runs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from relage.cache.stage import StageCache
from relage.data.duplicates import cluster_duplicates, merge_clusters
from relage.data.lineage import hash_subjects
from relage.data.records import DatasetIndex, SkippedFile
from relage.data.splits import OVERLAP_REASON, UNUSED, is_test_only, make_folds
from relage.errors import RelageError
from relage.faces.yunet import fetch_detector_weights
from relage.pipeline.manifest import Manifest, build_manifest, read_dataset
from relage.settings.data import DataSettings
from relage.settings.extra_data import ExtraDataSettings
from relage.settings.job import TrainSettings


@dataclass(frozen=True, kw_only=True)
class ExtraDataset:
    """An aligned extra data set.

    Args:
        candidates: The manifest's rows outside the data set's own test split.
        candidate_clusters: Their cluster ids, which join duplicates and one subject's samples.
        main_clusters: The ids of the main data's samples in the same clustering.
    """

    settings: ExtraDataSettings
    manifest: Manifest
    candidates: pd.DataFrame
    candidate_clusters: np.ndarray
    main_clusters: np.ndarray

    def find_overlap(self, main_splits: np.ndarray) -> np.ndarray:
        """Return which candidates have a duplicate or their subject in a held-out main split."""
        is_held_out = (main_splits != "train") & (main_splits != UNUSED)
        return np.isin(self.candidate_clusters, self.main_clusters[is_held_out])

    def select_training_samples(self, main_splits: np.ndarray) -> pd.DataFrame:
        """Return the rows that the fold with `main_splits` trains on."""
        samples = self.candidates[~self.find_overlap(main_splits)]
        if samples.empty:
            raise RelageError(
                f"extra_data {self.settings.data.name}: every sample has the image or subject of a "
                "held-out sample. If equal ids are other people, give it a subject_namespace."
            )
        return samples.assign(split="train")

    def list_skipped(self, main_splits: np.ndarray) -> list[SkippedFile]:
        """Return the unusable files, and those that the fold with `main_splits` excludes."""
        paths = self.candidates["path"][self.find_overlap(main_splits)]
        skipped = [*self.manifest.skipped, *((path, OVERLAP_REASON) for path in paths)]
        return [SkippedFile(path, f"extra data, {reason}") for path, reason in skipped]


def read_extra_datasets(settings: TrainSettings) -> list[DatasetIndex]:
    """List the files and labels of each of `settings.extra_data`."""
    indexes = []
    for extra in settings.extra_data:
        with _prefix_errors(extra):
            limit = extra.data.limit or settings.data.limit  # a debug run must stay small
            index = read_dataset(extra.data.model_copy(update={"limit": limit}))
            if not extra.use_test and is_test_only((s.split for s in index.samples), extra.data):
                raise RelageError("Every sample is in the test split. Add use_test:true.")
            indexes.append(index)
    return indexes


def build_extra_datasets(
    cache: StageCache, settings: TrainSettings, main: Manifest, indexes: list[DatasetIndex]
) -> list[ExtraDataset]:
    """Align the result of `read_extra_datasets`, and relate its samples to those of `main`."""
    datasets = []
    for extra, index in zip(settings.extra_data, indexes, strict=True):
        with _prefix_errors(extra):
            detector = fetch_detector_weights() if extra.data.align else None
            manifest = build_manifest(cache, extra.data, settings.backbone.size, detector, index)
            is_candidate = np.ones(len(manifest.samples), bool)
            if not extra.use_test:
                splits = make_folds(manifest.samples, extra.data)[0].splits
                is_candidate = (splits != "test") & (splits != UNUSED)
        clusters = _cluster_jointly([main, manifest], [settings.data, extra.data])
        main_clusters, extra_clusters = np.split(clusters, [len(main.samples)])
        datasets.append(
            ExtraDataset(
                settings=extra,
                manifest=manifest,
                candidates=manifest.samples[is_candidate],
                candidate_clusters=extra_clusters[is_candidate],
                main_clusters=main_clusters,
            )
        )
    return datasets


def _cluster_jointly(manifests: Sequence[Manifest], data: Sequence[DataSettings]) -> np.ndarray:
    """Return cluster ids for the concatenated samples, under the first data set's protocol."""
    samples = pd.concat(
        manifest.samples[["row", "face_hash", "content_hash"]].assign(
            source=source, subject_hash=hash_subjects(manifest.samples["subject"], data[source])
        )
        for source, manifest in enumerate(manifests)
    )
    thumbnails = [np.load(manifest.thumbnails.path, mmap_mode="r") for manifest in manifests]
    sources, rows = samples["source"].to_numpy(), samples["row"].to_numpy()
    duplicate_ids = cluster_duplicates(
        samples["face_hash"], lambda index: thumbnails[sources[index]][rows[index]]
    )
    # One file has two face hashes if only one of the data sets is aligned.
    columns = ["content_hash"] + ["subject_hash"] * (data[0].protocol == "subject")
    return merge_clusters(duplicate_ids, *(samples[column] for column in columns))


@contextmanager
def _prefix_errors(extra: ExtraDataSettings) -> Iterator[None]:
    try:
        yield
    except RelageError as error:
        raise RelageError(
            f"extra_data {extra.data.name}: {error} Its data options go in braces, as in "
            "'extra_data=[{data:fairface,root:DIRECTORY}]'."
        ) from error
