"""MORPH II: its table if there is one, or else the names `<id>_<picture><M or F><age>.JPG`."""

import re
import unicodedata
from pathlib import Path, PureWindowsPath

from relage.data.records import (
    DatasetIndex,
    FaceRecord,
    SkippedFile,
    find_dataset_directory,
    has_file_named,
    parse_names,
)
from relage.data.spreadsheet import Row, read_table_rows
from relage.faces.image_files import walk_images

NAME = re.compile(r"0*(?P<subject>\d+)_\d+(?P<gender>[MF])(?P<age>\d+)\.jpg", re.IGNORECASE)
TABLE_NAMES = ("morphII_cleaned_v2.csv", "morph_2008_nonCommercial.csv")  # the first found is used
GENDERS = {"M": "male", "F": "female"}
ETHNICITIES = {"B": "Black", "W": "White", "A": "Asian", "H": "Hispanic", "O": "other"}


def read(root: str | None) -> DatasetIndex:
    """Index MORPH II at or below the directory `root`."""
    directory = find_dataset_directory(
        root,
        "morph",
        lambda path: bool(_find_table(path)) or has_file_named(NAME)(path),
        f"{TABLE_NAMES[1]} and no files like 009055_1M54.JPG",
    )
    table = _find_table(directory)
    if table is None:
        return parse_names(walk_images(directory), NAME, _make_record_from_name)
    # Images are matched by name, since the table's directory prefix is usually outdated.
    paths = {_normalize_name(Path(path).name): path for path in walk_images(directory)}
    index = DatasetIndex()
    for row in read_table_rows(table, ["id_num", "age", "photo"]):
        name = PureWindowsPath(row.cells["photo"]).name
        path = paths.get(_normalize_name(name), str(directory / name))
        index.samples.append(_make_record_from_row(path, row))
    unlisted = set(paths.values()) - {record.path for record in index.samples}
    index.skipped = [SkippedFile(path, "not in the table") for path in sorted(unlisted)]
    return index


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.lower())


def _find_table(directory: Path) -> Path | None:
    return next((directory / name for name in TABLE_NAMES if (directory / name).is_file()), None)


def _make_record_from_name(path: str, match: re.Match[str]) -> FaceRecord:
    gender = GENDERS[match["gender"].upper()]
    return FaceRecord(path, int(match["age"]), match["subject"], attributes={"gender": gender})


def _make_record_from_row(path: str, row: Row) -> FaceRecord:
    gender, race = row.cells.get("gender", ""), row.cells.get("race", "")
    attributes = {"gender": GENDERS.get(gender, gender), "ethnicity": ETHNICITIES.get(race, race)}
    return FaceRecord(
        path, row.parse_years("age"), row.cells["id_num"].lstrip("0"), attributes=attributes
    )
