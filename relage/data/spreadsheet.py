"""Rows of a label table, keyed by the column names in its header."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from relage.constants import MAX_AGE
from relage.data.table_formats import Grid, Worksheet, read_grids
from relage.errors import RelageError

NUMBER = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
# "Na" and "Nan" are given names.
MISSING_VALUE = re.compile(r"(?!Nan?$)(?i:|na|n/a|#n/a|nan|null|none|-)")


class MissingColumnsError(RelageError):
    """The header, `columns`, lacks the required columns `missing`."""

    def __init__(self, file: Path, missing: list[str], columns: list[str]) -> None:
        self.missing, self.columns = missing, columns
        names = " or ".join(f"'{name}'" for name in missing)
        super().__init__(f"{file.name} has no column {names} among {', '.join(columns)[:200]}.")


@dataclass(frozen=True)
class Row:
    """One row of a table.

    Args:
        file: The table.
        number: The row number that a spreadsheet shows, from 1.
        cells: The stripped text, keyed by `normalize_column_name` of the column.
    """

    file: Path
    number: int
    cells: dict[str, str]

    def make_error(self, problem: str) -> RelageError:
        """Return an error that names the file and this row."""
        return RelageError(f"{self.file.name}, row {self.number}: {problem}")

    def get_text(self, column: str) -> str | None:
        """Return the normalized cell, or None for an absent column or a missing value (N/A)."""
        value = normalize_text(self.cells.get(column, ""))
        return None if MISSING_VALUE.fullmatch(value) else value

    def parse_years(self, column: str) -> float:
        """Return the cell as a number from 0 to `MAX_AGE`. It may have a decimal comma."""
        value = normalize_text(self.cells[column])
        if not NUMBER.fullmatch(value) or (years := float(value.replace(",", "."))) > MAX_AGE:
            raise self.make_error(f"{column} is {value[:40]!r}, not a number from 0 to {MAX_AGE}.")
        return years

    def parse_optional_years(self, column: str) -> float | None:
        """Like `parse_years`, but return None for a missing value."""
        return self.parse_years(column) if self.get_text(column) else None


class _Header(NamedTuple):
    grid: Grid
    row_index: int
    columns: list[str]


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFKC, with a single space for each run of whitespace."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def normalize_column_name(name: str) -> str:
    """Return `name` normalized and in lowercase, with underscores for spaces."""
    return normalize_text(name).casefold().replace(" ", "_")


def read_table_rows(
    file: Path, required: Sequence[str], *, encoding: str | None = None, sheet: str | None = None
) -> Iterator[Row]:
    """Yield the non-empty rows below the header, the first row that has the `required` columns.

    Args:
        file: A delimited text file or an Excel workbook.
        required: Normalized column names.
        encoding: The encoding of a text file that is neither UTF-8 nor UTF-16.
        sheet: The name of the sheet. By default, exactly one must have the `required` columns.
    """
    grid, header_index, header = _find_header(file, read_grids(file, encoding, sheet), required)
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise RelageError(f"{file.name} has two columns named '{repeated[0]}'. Rename one.")
    for number, raw_cells in enumerate(grid.iter_rows(header_index, len(header)), header_index + 2):
        cells = [cell.strip() for cell in raw_cells]
        if not any(cells) or [normalize_column_name(cell) for cell in cells] == header:
            continue
        padded = cells + [""] * (len(header) - len(cells))
        row = Row(file, number, {name: padded[i] for i, name in enumerate(header) if name})
        if any(cells[len(header) :]):
            raise row.make_error(
                f"{len(cells)} cells under {len(header)} columns. "
                "Put quotes around a value that contains the delimiter."
            )
        yield row


def _find_header(file: Path, grids: list[Grid], required: Sequence[str]) -> _Header:
    candidates = [
        _Header(grid, row_index, [normalize_column_name(cell) for cell in cells])
        for grid in grids
        for row_index, cells in enumerate(grid.read_leading_rows())
        if any(cells)
    ]
    if not candidates:
        raise RelageError(f"{file.name} is empty.")
    complete = [header for header in candidates if set(required) <= set(header.columns)]
    sheets = sorted({each.grid.name for each in complete if isinstance(each.grid, Worksheet)})
    if len(sheets) > 1:
        raise RelageError(
            f"{file.name} has labels on the sheets {', '.join(sheets)[:200]}. Combine them into "
            "one. For data.labels, you can also select one with data.sheet=NAME."
        )
    if complete:
        return min(complete, key=lambda header: (header.row_index, -len(header.columns)))
    closest = max(
        ([name for name in header.columns if name] for header in candidates),
        key=lambda columns: (len(set(required) & set(columns)), len(columns)),
    )
    raise MissingColumnsError(file, [name for name in required if name not in closest], closest)
