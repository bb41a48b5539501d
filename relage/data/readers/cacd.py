"""CACD: `<age>_<Name_With_Underscores>_<0001>.jpg`."""

import re

from relage.data.records import (
    DatasetIndex,
    FaceRecord,
    find_dataset_directory,
    has_file_named,
    parse_names,
)
from relage.faces.image_files import list_images

NAME = re.compile(r"(?P<age>\d+)_(?P<subject>.+)_\d{4}\.jpg", re.IGNORECASE)


def read(root: str | None) -> DatasetIndex:
    """Index CACD at or below the directory `root`."""
    directory = find_dataset_directory(
        root, "cacd", has_file_named(NAME), "files like 14_First_Last_0001.jpg"
    )
    return parse_names(
        list_images(directory),
        NAME,
        lambda path, match: FaceRecord(path, int(match["age"]), match["subject"]),
    )
