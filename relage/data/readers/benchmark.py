"""The annotation files of the Facial Age Estimation Benchmark (Paplhám and Franc, 2024)."""

from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, ValidationError

from relage.constants import MAX_AGE
from relage.data.records import (
    DatasetIndex,
    FaceRecord,
    SkippedFile,
    find_dataset_directory,
    match_unicode_form,
)
from relage.data.table_formats import check_input_file
from relage.errors import RelageError
from relage.faces.image_files import walk_images

# The (train, valid, test) partitions of each fold, as digits.
FIXED_FOLDS = (("0", "1", "2"),)
ROTATING_FOLDS = (
    ("012345", "67", "89"),
    ("234567", "89", "01"),
    ("456789", "01", "23"),
    ("567890", "12", "34"),
    ("678901", "23", "45"),
)
TEST_ONLY_DATABASE = "FG-NET"
CROP_SUFFIX = "_face.jpg"  # of APPA-REAL, which has the images of CLAP2016
PROBE_COUNT = 100  # of the listed paths, to locate the images
GENDERS = {"M": "male", "F": "female"}


class Annotation(BaseModel):
    """One element of an annotation file."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    img_path: Annotated[str, Field(min_length=1)]
    age: float  # −1 if unknown
    partition: NonNegativeInt = Field(alias="folder")
    database: str = ""
    id_num: str | None = None
    gender: str | None = None
    std_age: float | None = None


def read(labels: str | None, root: str | None) -> DatasetIndex:
    """Index the images of the annotation file `labels`, at or below the directory `root`."""
    if labels is None or root is None:
        raise RelageError(
            "data=benchmark needs data.labels=FILE, an annotation file such as AgeDB.json, and "
            "data.root=DIRECTORY, the images."
        )
    file = Path(labels).expanduser().absolute()
    annotations = _read_annotations(file)
    splits = _assign_splits(file, annotations)
    directory, prefix_length = _locate_images(root, file, annotations)
    # FG-Net.json lists some files in another letter case than the data set has.
    existing = {path.casefold(): path for path in walk_images(directory)}
    index = DatasetIndex()
    for annotation in annotations:
        path = _join_path(directory, annotation.img_path, prefix_length)
        path = path if Path(path).is_file() else existing.get(path.casefold(), path)
        if 0 <= annotation.age <= MAX_AGE:
            index.samples.append(_make_record(path, annotation, splits[annotation.partition]))
        else:
            index.skipped.append(SkippedFile(path, "unknown age"))
    return index


def _read_annotations(file: Path) -> list[Annotation]:
    check_input_file(file)
    try:
        adapter = TypeAdapter[list[Annotation]](
            Annotated[list[Annotation], Field(min_length=1, fail_fast=True)]
        )
        return adapter.validate_json(file.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        location = "".join(f"[{part!r}]" for part in problem["loc"])
        raise RelageError(
            f"{file.name}{location}: {problem['msg']}. data=benchmark reads a JSON list of objects "
            "with img_path, age and folder. For a table, pass data=csv."
        ) from error


def _assign_splits(file: Path, annotations: list[Annotation]) -> dict[int, tuple[str, ...]]:
    """Return each partition's split in every fold."""
    partitions = {annotation.partition for annotation in annotations}
    if annotations[0].database == TEST_ONLY_DATABASE:
        return dict.fromkeys(partitions, ("test",))
    if max(partitions) > 9:
        raise RelageError(
            f"{file.name} has folder={max(partitions)}, and the benchmark's splits use 0 to 9."
        )
    return {
        partition: tuple(
            "train" if str(partition) in train else "valid" if str(partition) in valid else "test"
            for train, valid, _ in (FIXED_FOLDS if max(partitions) <= 2 else ROTATING_FOLDS)
        )
        for partition in partitions
    }


def _locate_images(root: str, file: Path, annotations: list[Annotation]) -> tuple[Path, int]:
    """Return the images' directory, and how many leading path components it replaces."""
    probes = [each.img_path for each in annotations[:: max(len(annotations) // PROBE_COUNT, 1)]]

    def find_prefix_length(directory: Path) -> int | None:
        for length in range(len(PurePosixPath(probes[0]).parts)):
            paths = (_join_path(directory, probe, length) for probe in probes)
            if any(Path(path + suffix).is_file() for path in paths for suffix in ("", CROP_SUFFIX)):
                return length
        return None

    directory = find_dataset_directory(
        root,
        f"the data set of {file.name}",
        lambda directory: find_prefix_length(directory) is not None,
        f"files like {probes[0][:100]}",
    )
    return directory, find_prefix_length(directory) or 0


def _join_path(directory: Path, listed_path: str, prefix_length: int) -> str:
    parts = PurePosixPath(listed_path).parts[prefix_length:]
    return match_unicode_form(str(directory.joinpath(*parts)))


def _make_record(path: str, annotation: Annotation, splits: tuple[str, ...]) -> FaceRecord:
    has_crop, gender = Path(path + CROP_SUFFIX).is_file(), annotation.gender
    return FaceRecord(
        path + CROP_SUFFIX if has_crop else path,
        annotation.age,
        # Every annotation file numbers its subjects from the start.
        subject=annotation.id_num and f"{annotation.database}:{annotation.id_num}",
        age_std=annotation.std_age,
        split=splits[0],
        attributes={"gender": GENDERS.get(gender, gender)} if gender else {},
        full_image_path=path if has_crop else None,
        fold_splits=splits,
    )
