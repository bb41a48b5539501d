"""Builds a data set's manifest, with one row per usable sample, and its face store."""

import json
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from relage.cache.stage import CachedFile, StageCache
from relage.columns import RANGE_COLUMNS, is_numeric_column
from relage.console import show_progress
from relage.constants import MAX_AGE
from relage.data.duplicates import cluster_duplicates, merge_clusters
from relage.data.records import DatasetIndex, FaceRecord, SkippedFile
from relage.errors import RelageError
from relage.hashing import hash_file
from relage.instantiate import call_target
from relage.pipeline.stages.faces import NO_FACE, AlignFacesStage, AlignmentResult
from relage.settings.data import DataSettings

RESERVED_COLUMNS = {
    *FaceRecord._fields,
    *AlignmentResult._fields,
    "content_hash",
    "row",
    "duplicate_id",
    "given_split",
}


@dataclass(frozen=True)
class Manifest:
    """The usable samples of a data set.

    Args:
        samples: One row per sample, with the attributes, the fields of `FaceRecord` and of
            `AlignmentResult`, the file's `content_hash`, its `row` in `crops`, its `duplicate_id`,
            and its `group`, a cluster id that joins duplicates and the samples of one subject.
            Age ranges are stored as `relage.age_labels` describes.
        attributes: The names of the columns of `samples` that define subgroups.
        skipped: The files that are not in `samples`.
        crops: The aligned faces, [distinct images, size, size, 3] uint8.
        thumbnails: Their thumbnails for duplicate detection, with the same rows.
    """

    samples: pd.DataFrame
    attributes: list[str]
    skipped: list[SkippedFile]
    crops: CachedFile
    thumbnails: CachedFile


def read_dataset(data: DataSettings) -> DatasetIndex:
    """List the data set's files and labels with the configured reader."""
    dataset = call_target(data.reader)
    if not isinstance(dataset, DatasetIndex):
        raise RelageError(
            f"{data.reader['_target_']} returned a {type(dataset).__name__}, not a DatasetIndex."
        )
    if data.limit and data.limit < len(dataset.samples):
        samples = random.Random(data.split_seed).sample(dataset.samples, data.limit)
        return DatasetIndex(samples, dataset.skipped)
    return dataset


def build_manifest(
    cache: StageCache, data: DataSettings, size: int, detector: bytes | None, index: DatasetIndex
) -> Manifest:
    """Align the images of `index`, and cluster its samples.

    Args:
        cache: Holds the face store.
        data: The data set's settings.
        size: The side of a crop, in pixels.
        detector: YuNet's weights, or None if the images are already aligned.
        index: The result of `read_dataset`.
    """
    hashes = _hash_files([record.path for record in index.samples])
    missing = [SkippedFile(r.path, "missing file") for r in index.samples if r.path not in hashes]
    records = [record for record in index.samples if record.path in hashes]
    _require_samples(records, [*index.skipped, *missing])

    # Sorted by content, so that the order depends on no label, file name or directory.
    records.sort(key=lambda record: (hashes[record.path], record.path))
    distinct = {hashes[record.path]: record for record in records}
    paths = [record.path for record in distinct.values()]
    full_images = _find_full_images(list(distinct.values())) if detector else {}
    store = cache.get(
        AlignFacesStage(paths, list(distinct), size, detector, data.known_framing, full_images)
    )

    samples, attributes = _build_sample_table(records)
    samples["content_hash"] = samples["path"].map(hashes)
    samples["row"] = pd.factorize(samples["content_hash"])[0]
    results = pd.DataFrame(json.loads(store["results.json"].path.read_bytes()))
    samples = samples.join(results, on="row")
    unusable = samples[samples["problem"].notna()]
    problems = map(SkippedFile, unusable["path"], unusable["problem"], strict=True)
    skipped = [*index.skipped, *missing, *problems]
    samples = samples.drop(index=unusable.index, columns="problem").reset_index(drop=True)
    _require_samples(samples, skipped)

    thumbnails = np.load(store["thumbnails.npy"].path, mmap_mode="r")
    rows = samples["row"].to_numpy()
    samples["duplicate_id"] = cluster_duplicates(
        samples["face_hash"], lambda sample_index: thumbnails[rows[sample_index]]
    )
    samples["group"] = merge_clusters(samples["duplicate_id"], samples["subject"])
    return Manifest(samples, attributes, skipped, store["crops.npy"], store["thumbnails.npy"])


def _hash_files(paths: list[str]) -> dict[str, str]:
    """Return the content hash of each path that can be read."""
    hashes = {}
    with show_progress("Reading images", len(paths)) as advance:
        for path in paths:
            with suppress(OSError, ValueError):
                hashes[path] = hash_file(Path(path))
            advance(1)
    return hashes


def _find_full_images(records: list[FaceRecord]) -> dict[int, CachedFile]:
    paths = {row: r.full_image_path for row, r in enumerate(records) if r.full_image_path}
    hashes = _hash_files(list(paths.values())) if paths else {}
    return {row: CachedFile(Path(p), hashes[p]) for row, p in paths.items() if p in hashes}


def _build_sample_table(records: list[FaceRecord]) -> tuple[pd.DataFrame, list[str]]:
    samples = pd.DataFrame(records, dtype=object)
    is_range = samples["age"].map(lambda age: isinstance(age, tuple)).astype(bool)
    if is_range.any():
        ranges = samples["age"][is_range]
        if invalid := next((each for each in ranges if not _is_valid_range(each)), None):
            raise RelageError(
                f"The reader returned age={invalid}, not (min, max) in 0 to {MAX_AGE}."
            )
        bounds = pd.DataFrame(ranges.tolist(), ranges.index, list(RANGE_COLUMNS), float)
        samples = samples.assign(age=samples["age"].mask(is_range)).join(bounds)
    samples = samples.astype({"age": float, "age_std": float})
    attributes = pd.DataFrame(samples.pop("attributes").tolist(), dtype=object).rename(
        columns=lambda name: f"label:{name}" if _is_reserved(name) else name
    )
    return samples.join(attributes.mask(attributes == "")), list(attributes)


def _is_valid_range(bounds: tuple[float, ...]) -> bool:
    return len(bounds) == 2 and 0 <= bounds[0] <= bounds[1] <= MAX_AGE


def _is_reserved(name: str) -> bool:
    return name in RESERVED_COLUMNS or is_numeric_column(name)


def _require_samples(samples: list[FaceRecord] | pd.DataFrame, skipped: list[SkippedFile]) -> None:
    if len(samples):
        return
    if not skipped:
        raise RelageError("The data set lists no samples.")
    counts = Counter(entry.reason for entry in skipped)
    reasons = ", ".join(f"{count} × {reason}" for reason, count in counts.most_common(3))
    hint = " If the images are already aligned, pass data.align=false." if NO_FACE in counts else ""
    raise RelageError(f"No image is usable ({reasons}); the first is {skipped[0].path}.{hint}")
