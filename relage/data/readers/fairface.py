"""FairFace: `fairface_label_{train,val}.csv` with age ranges, and `{train,val}/N.jpg`."""

from relage.data.age_cells import parse_age
from relage.data.readers.label_file import resolve_path
from relage.data.records import DatasetIndex, FaceRecord, find_dataset_directory
from relage.data.spreadsheet import Row, read_table_rows

TRAIN_TABLE = "fairface_label_train.csv"
# FairFace has no test split, so papers report on its validation split.
TABLE_SPLITS = {TRAIN_TABLE: "train", "fairface_label_val.csv": "test"}


def read(root: str | None) -> DatasetIndex:
    """Index FairFace at or below the directory `root`."""
    directory = find_dataset_directory(
        root, "fairface", lambda path: (path / TRAIN_TABLE).is_file(), TRAIN_TABLE
    )
    return DatasetIndex(
        [
            _make_record(row, split)
            for name, split in TABLE_SPLITS.items()
            for row in read_table_rows(directory / name, ["file", "age", "gender", "race"])
        ]
    )


def _make_record(row: Row, split: str) -> FaceRecord:
    attributes = {"gender": row.cells["gender"].lower(), "ethnicity": row.cells["race"]}
    return FaceRecord(
        resolve_path(row, "file"), parse_age(row, "age"), split=split, attributes=attributes
    )
