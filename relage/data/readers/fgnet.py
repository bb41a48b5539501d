"""FG-NET: `images/001A02.JPG` is subject 1 at age 2."""

import re

from relage.data.records import (
    DatasetIndex,
    FaceRecord,
    find_dataset_directory,
    has_file_named,
    parse_names,
)
from relage.faces.image_files import list_images

NAME = re.compile(r"(?P<subject>\d{3})A(?P<age>\d{2})[a-z]?\.jpg", re.IGNORECASE)


def read(root: str | None) -> DatasetIndex:
    """Index FG-NET at or below the directory `root`."""
    directory = find_dataset_directory(root, "fgnet", has_file_named(NAME), "files like 001A02.JPG")
    return parse_names(
        list_images(directory),
        NAME,
        lambda path, match: FaceRecord(path, int(match["age"]), match["subject"]),
    )
