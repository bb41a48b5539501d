"""AgeDB: `<n>_<Name>_<age>_<m or f>.jpg`."""

import re

from relage.data.records import (
    DatasetIndex,
    FaceRecord,
    find_dataset_directory,
    has_file_named,
    parse_names,
)
from relage.faces.image_files import list_images

NAME = re.compile(r"\d+_(?P<subject>.+)_(?P<age>\d+)_(?P<gender>[mf])\.jpg", re.IGNORECASE)
GENDERS = {"m": "male", "f": "female"}


def read(root: str | None) -> DatasetIndex:
    """Index AgeDB at or below the directory `root`."""
    directory = find_dataset_directory(
        root, "agedb", has_file_named(NAME), "files like 0_FirstLast_35_f.jpg"
    )
    return parse_names(list_images(directory), NAME, _make_record)


def _make_record(path: str, match: re.Match[str]) -> FaceRecord:
    # Trailing spaces and misencoded accents would split one subject into several.
    subject = re.sub(r"[^a-z0-9]", "", match["subject"].lower())
    gender = GENDERS[match["gender"].lower()]
    return FaceRecord(path, int(match["age"]), subject, attributes={"gender": gender})
