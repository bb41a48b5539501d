"""A user's label table: `path` and `age`, and optionally `subject`, `age_std`, `split` and more."""

import codecs
import os
from pathlib import Path

from relage.columns import RANGE_COLUMNS
from relage.data.age_cells import parse_age, parse_age_bounds
from relage.data.column_roles import (
    OPTIONAL_ROLES,
    REQUIRED_ROLES,
    SPLIT_NAMES,
    detect_column,
    find_usual_column,
    suggest_column,
)
from relage.data.records import AgeLabel, DatasetIndex, FaceRecord, match_unicode_form
from relage.data.spreadsheet import (
    MissingColumnsError,
    Row,
    normalize_column_name,
    normalize_text,
    read_table_rows,
)
from relage.errors import RelageError, suggest_name

ROLES = (*REQUIRED_ROLES, *RANGE_COLUMNS, *OPTIONAL_ROLES)


def read(
    labels: str | None,
    columns: dict[str, str | bool | None],
    encoding: str | None = None,
    sheet: str | None = None,
) -> DatasetIndex:
    """Index the images that a label table lists.

    Args:
        labels: The path of a delimited text file or an Excel workbook.
        columns: The column name for each of the `ROLES`. For an optional role, None detects the
            column, and False means that there is none.
        encoding: The encoding of a text file that is neither UTF-8 nor UTF-16.
        sheet: The name of the sheet, if several have labels.
    """
    if labels is None:
        raise RelageError("data=csv needs data.labels=FILE, a table with 'path' and 'age'.")
    if unknown := next((role for role in columns if role not in ROLES), None):
        raise RelageError(f"data.columns.{unknown} is not an option.{suggest_name(unknown, ROLES)}")
    mapped = {
        role: normalize_column_name(str(name)) for role, name in columns.items() if name is not None
    }
    # The command line passes false as text, and a YAML file as a boolean.
    names = {role: role for role in REQUIRED_ROLES} | {
        role: name for role, name in mapped.items() if name != "false"
    }
    if range_roles := names.keys() & RANGE_COLUMNS:
        if len(range_roles) == 1:
            raise RelageError("Set both data.columns.age_min and data.columns.age_max, or neither.")
        if "age" not in mapped:
            del names["age"]
    file, detects_ranges = Path(labels).expanduser().absolute(), not mapped.keys() & RANGE_COLUMNS
    try:
        rows = _read_rows(file, names, encoding, sheet)
    except MissingColumnsError as error:
        range_names = _find_range_columns(error.columns) if detects_ranges else {}
        if error.missing != ["age"] or not range_names:
            raise _suggest_columns(error, names) from error
        del names["age"]
        rows = _read_rows(file, names := names | range_names, encoding, sheet)
    if detects_ranges and "age" in names and not all(row.get_text(names["age"]) for row in rows):
        names |= _find_range_columns(list(rows[0].cells))
    for role in OPTIONAL_ROLES:
        if rows and role not in mapped:
            unassigned = [name for name in rows[0].cells if name not in names.values()]
            if name := detect_column(role, rows, unassigned):
                names[role] = name
    return DatasetIndex([_make_record(row, names) for row in rows])


def resolve_path(row: Row, column: str) -> str:
    """Return the absolute path of the file that the cell names relative to the table."""
    if not row.cells[column]:
        raise row.make_error(f"{column} is empty.")
    path = row.file.parent / row.cells[column].replace("\\", "/")
    return match_unicode_form(os.path.normpath(path))


def read_subject(row: Row, column: str) -> str | None:
    """Return the cell so that "Ann" and "ann " are one subject, or None if it is missing."""
    subject = row.get_text(column)
    return subject and normalize_text(subject.casefold())


def read_split(row: Row, column: str) -> str:
    """Return the standard name of the split that the cell names."""
    name = normalize_text(row.cells[column]).casefold()
    if name not in SPLIT_NAMES:
        raise row.make_error(
            f"{column} is {name[:40]!r}, not train, valid, calibration or test."
            + suggest_name(name, SPLIT_NAMES)
        )
    return SPLIT_NAMES[name]


def _read_rows(
    file: Path, names: dict[str, str], encoding: str | None, sheet: str | None
) -> list[Row]:
    try:
        codec = None if encoding is None else codecs.lookup(str(encoding)).name
    except LookupError as error:
        raise RelageError(
            f"data.encoding={encoding} is unknown. Use a name such as cp1252, gbk or shift_jis."
        ) from error
    sheet = None if sheet is None else str(sheet)  # Hydra parses the name 2024 as a number
    return list(read_table_rows(file, list(names.values()), encoding=codec, sheet=sheet))


def _suggest_columns(error: MissingColumnsError, names: dict[str, str]) -> RelageError:
    unassigned = [name for name in error.columns if name not in names.values()]
    overrides = [
        suggest_column(role, name, unassigned)
        for role, name in names.items()
        if name in error.missing
    ]
    return RelageError(f"{error} Map another name, as in {' '.join(overrides)}")


def _find_range_columns(columns: list[str]) -> dict[str, str]:
    """Return the columns of both bounds by role, or none."""
    names = {role: name for role in RANGE_COLUMNS if (name := find_usual_column(role, columns))}
    return names if len(names) == len(RANGE_COLUMNS) else {}


def _read_age(row: Row, names: dict[str, str]) -> AgeLabel:
    if "age_min" in names and not ("age" in names and row.get_text(names["age"])):
        return parse_age_bounds(row, names["age_min"], names["age_max"])
    return parse_age(row, names["age"])


def _make_record(row: Row, names: dict[str, str]) -> FaceRecord:
    return FaceRecord(
        resolve_path(row, names["path"]),
        _read_age(row, names),
        read_subject(row, names["subject"]) if "subject" in names else None,
        row.parse_optional_years(names["age_std"]) if "age_std" in names else None,
        read_split(row, names["split"]) if "split" in names else None,
        {
            column: normalize_text(value)
            for column, value in row.cells.items()
            if column not in names.values()
        },
    )
