"""UTKFace: `<age>_<gender>_<race>_<time>.jpg.chip.jpg`, with no subjects."""

import re

from relage.data.records import (
    DatasetIndex,
    FaceRecord,
    find_dataset_directory,
    has_file_named,
    parse_names,
)
from relage.faces.image_files import list_images

NAME = re.compile(r"(?P<age>\d+)_(?P<gender>[01])_(?P<race>[0-4])_\d{17}\.jpg(\.chip\.jpg)?")
GENDERS = ("male", "female")
ETHNICITIES = ("White", "Black", "Asian", "Indian", "other")


def read(root: str | None) -> DatasetIndex:
    """Index UTKFace at or below the directory `root`."""
    example = "files like 25_0_1_20170116174525125.jpg.chip.jpg"
    directory = find_dataset_directory(root, "utkface", has_file_named(NAME), example)
    return parse_names(list_images(directory), NAME, _make_record)


def _make_record(path: str, match: re.Match[str]) -> FaceRecord:
    gender, ethnicity = GENDERS[int(match["gender"])], ETHNICITIES[int(match["race"])]
    return FaceRecord(
        path, int(match["age"]), attributes={"gender": gender, "ethnicity": ethnicity}
    )
