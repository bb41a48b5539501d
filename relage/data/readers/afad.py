"""AFAD: `<age>/<111 male or 112 female>/<subject>-<n>.jpg`."""

import re
from pathlib import Path

from relage.data.records import DatasetIndex, FaceRecord, find_dataset_directory, parse_names
from relage.faces.image_files import list_images

NAME = re.compile(r"(?P<subject>\d+)-\d+\.jpg", re.IGNORECASE)
GENDERS = {"111": "male", "112": "female"}


def read(root: str | None) -> DatasetIndex:
    """Index AFAD at or below the directory `root`."""
    directory = find_dataset_directory(
        root, "afad", lambda path: bool(_list_image_directories(path)), "directories like 25/111"
    )
    paths = (path for each in _list_image_directories(directory) for path in list_images(each))
    return parse_names(paths, NAME, _make_record)


def _list_image_directories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*/11[12]") if path.parent.name.isdecimal())


def _make_record(path: str, match: re.Match[str]) -> FaceRecord:
    *_, age, gender, _ = Path(path).parts
    return FaceRecord(path, int(age), match["subject"], attributes={"gender": GENDERS[gender]})
