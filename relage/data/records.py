"""The records that readers return, and the functions that readers have in common."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from relage.constants import MAX_AGE
from relage.errors import RelageError
from relage.faces.image_files import list_visible_entries

MAX_SEARCH_DEPTH = 3

type AgeLabel = float | tuple[float, float]


class FaceRecord(NamedTuple):
    """One image and its labels.

    Args:
        path: The image file.
        age: The age in years, or the inclusive bounds of a range. An open end is `MAX_AGE`.
        subject: An identifier of the person.
        age_std: The standard deviation of the annotators' votes, in years.
        split: The split that the publisher assigned.
        attributes: Labels that define subgroups, such as gender.
        full_image_path: If `path` is a publisher's crop, the image that it was extracted from.
        fold_splits: The split in each of the publisher's folds, of which `split` is the first.
    """

    path: str
    age: AgeLabel
    subject: str | None = None
    age_std: float | None = None
    split: str | None = None
    attributes: Mapping[str, str] = {}
    full_image_path: str | None = None
    fold_splits: tuple[str, ...] = ()


class SkippedFile(NamedTuple):
    """A row of `skipped.csv`."""

    path: str
    reason: str


@dataclass
class DatasetIndex:
    """The samples that a reader found, and the files that it could not use."""

    samples: list[FaceRecord] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


def find_dataset_directory(
    root: str | None, name: str, is_dataset: Callable[[Path], bool], expected_content: str
) -> Path:
    """Search `root` and its subdirectories, since archives unpack into nested directories.

    Args:
        root: The value of `data.root`. None stands for `$RELAGE_DATA/name`.
        name: The data set's name.
        is_dataset: Returns whether a directory has the data set's layout.
        expected_content: Describes that layout in the error message.
    """
    if root is None and not os.environ.get("RELAGE_DATA"):
        raise RelageError(
            f"The location of {name} is unknown. Pass data.root=DIRECTORY, or set RELAGE_DATA to "
            "its parent directory."
        )
    root_directory = Path(root or Path(os.environ["RELAGE_DATA"], name)).expanduser().absolute()
    if not root_directory.is_dir():
        raise RelageError(
            f"There is no directory {root_directory}. Pass the data set as data.root=DIRECTORY."
        )
    candidates = [root_directory]
    for _ in range(MAX_SEARCH_DEPTH + 1):
        matches = [directory for directory in candidates if is_dataset(directory)]
        if len(matches) > 1:
            raise RelageError(
                f"Both {matches[0]} and {matches[1]} have the layout of {name}. "
                "Pass one as data.root."
            )
        if matches:
            return matches[0]
        candidates = [
            Path(entry.path)
            for directory in candidates
            for entry in list_visible_entries(directory)
            if entry.is_dir()
        ]
    raise RelageError(
        f"{root_directory} is not {name}: it has no {expected_content}. Check data and data.root."
    )


def match_unicode_form(path: str) -> str:
    """Return `path` with each component in the Unicode form, NFC or NFD, that exists on disk.

    macOS decomposes accented letters in file names, while tables usually have them composed.
    """
    directory, name = os.path.split(path)
    if path.isascii() or not name or os.path.lexists(path):
        return path
    directory = match_unicode_form(directory)
    names = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next(filter(os.path.lexists, (str(Path(directory, each)) for each in names)), path)


def has_file_named(pattern: re.Pattern[str]) -> Callable[[Path], bool]:
    """Return a predicate: does a directory contain a file whose name matches `pattern`?"""
    return lambda directory: any(pattern.fullmatch(name) for name in os.listdir(directory))  # noqa: PTH208


def parse_names(
    paths: Iterator[str],
    pattern: re.Pattern[str],
    make_record: Callable[[str, re.Match[str]], FaceRecord],
) -> DatasetIndex:
    """Index a data set whose labels are in its file names.

    Args:
        paths: The image files.
        pattern: Matches a whole file name. Files that do not match are skipped.
        make_record: Builds a record from a path and its match.
    """
    index = DatasetIndex()
    for path in paths:
        match = pattern.fullmatch(unicodedata.normalize("NFC", path.rpartition(os.sep)[2]))
        if match and _is_plausible((record := make_record(path, match)).age):
            index.samples.append(record)
        else:
            index.skipped.append(SkippedFile(path, "malformed name"))
    return index


def _is_plausible(age: AgeLabel) -> bool:
    return (age[1] if isinstance(age, tuple) else age) <= MAX_AGE
