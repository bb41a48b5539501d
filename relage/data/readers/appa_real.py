"""APPA-REAL: `gt_avg_<split>.csv`, and `<split>/X.jpg_face.jpg`, a crop of `<split>/X.jpg`."""

from pathlib import Path

from relage.data.records import DatasetIndex, FaceRecord, find_dataset_directory, match_unicode_form
from relage.data.spreadsheet import read_table_rows
from relage.errors import RelageError

LABEL_COLUMNS = {"apparent": "apparent_age_avg", "real": "real_age"}


def read(root: str | None, label: str) -> DatasetIndex:
    """Index APPA-REAL at or below the directory `root`, with the 'apparent' or 'real' age."""
    if label not in LABEL_COLUMNS:
        raise RelageError(f"data.label is '{label}'. Use 'apparent' or 'real'.")
    directory = find_dataset_directory(
        root, "appa_real", lambda path: (path / "gt_avg_train.csv").is_file(), "gt_avg_train.csv"
    )
    records = []
    for split in ("train", "valid", "test"):
        categories = _read_categories(directory / f"allcategories_{split}.csv")
        for row in read_table_rows(
            directory / f"gt_avg_{split}.csv", ["file_name", LABEL_COLUMNS[label]]
        ):
            name = row.cells["file_name"]
            record = FaceRecord(
                match_unicode_form(str(directory / split / f"{name}_face.jpg")),
                row.parse_years(LABEL_COLUMNS[label]),
                age_std=row.parse_optional_years("apparent_age_std")
                if label == "apparent"
                else None,
                split=split,
                attributes=categories.get(name, {}),
                full_image_path=match_unicode_form(str(directory / split / name)),
            )
            records.append(record)
    return DatasetIndex(records)


def _read_categories(file: Path) -> dict[str, dict[str, str]]:
    rows = read_table_rows(file, ["file"]) if file.is_file() else ()
    return {
        row.cells["file"]: {
            "ethnicity" if column == "race" else column: value
            for column, value in row.cells.items()
            if column != "file"
        }
        for row in rows
    }
