"""The cells of a delimited text file or an Excel workbook, as text."""

import csv
import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from relage.errors import RelageError, suggest_name, summarize_error

MAX_BYTES = 500 * 2**20
MAX_HEADER_ROW = 30
DELIMITERS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNICODE_ENCODINGS = ["utf_8", "utf_16"]


@dataclass(frozen=True)
class DelimitedText:
    """A text file, interpreted with one delimiter."""

    file: Path
    text: str
    delimiter: str

    def read_leading_rows(self) -> list[list[str]]:
        """Return the rows that may be the header. Tolerates that `delimiter` may be wrong."""
        lines = io.StringIO(self.text[:100_000], newline=None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        return list(islice(reader, MAX_HEADER_ROW))

    def iter_rows(self, header_index: int, column_count: int) -> Iterator[list[str]]:
        """Yield the rows below the header, and raise if a stray quote merges rows."""
        lines = io.StringIO(self.text, newline=None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        index = 0
        try:
            for cells in reader:
                if index >= header_index and self._contains_other_rows(cells, column_count):
                    raise csv.Error("a quoted cell contains what looks like further rows")
                if index > header_index:
                    yield cells
                index += 1
        except csv.Error as error:
            raise RelageError(
                f'{self.file.name}, row {index + 1}: a quote (") is not closed at the end of its '
                f"cell ({error}). Remove it, or save the table as .xlsx."
            ) from error

    def _contains_other_rows(self, cells: list[str], column_count: int) -> bool:
        """Two stray quotes form a valid multi-line cell, which only its shape reveals."""
        return any(
            len(cells) != column_count or cell.count(self.delimiter) >= column_count - 1
            for cell in cells
            if "\n" in cell
        )


@dataclass(frozen=True)
class Worksheet:
    """One sheet of a workbook."""

    name: str
    rows: list[list[str]]

    def read_leading_rows(self) -> list[list[str]]:
        """Return the rows that may be the header."""
        return self.rows[:MAX_HEADER_ROW]

    def iter_rows(self, header_index: int, column_count: int) -> Iterator[list[str]]:
        """Yield the rows below the header."""
        return islice(self.rows, header_index + 1, None)


type Grid = DelimitedText | Worksheet


def read_grids(file: Path, encoding: str | None, sheet: str | None) -> list[Grid]:
    """Return every interpretation of `file`: one per delimiter, or one per visible sheet.

    Args:
        file: A workbook if it has one of the `WORKBOOK_SUFFIXES`, and otherwise text.
        encoding: The encoding of text. None accepts UTF-8, and UTF-16 with a byte order mark.
        sheet: The name of the only sheet to read.
    """
    check_input_file(file)
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        return list(_read_worksheets(file, sheet))
    text = _read_text(file, encoding)
    return [DelimitedText(file, text, delimiter) for delimiter in DELIMITERS]


def check_input_file(file: Path) -> None:
    """Raise `RelageError` if the label file is missing or larger than `MAX_BYTES`."""
    if not file.is_file():
        raise RelageError(f"There is no file {file}.")
    _check_size(file, file.stat().st_size)


def _check_size(file: Path, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise RelageError(f"{file.name} is larger than the limit of {MAX_BYTES // 2**20} MB.")


def _read_text(file: Path, encoding: str | None) -> str:
    # Legacy encodings are never candidates: almost any bytes are valid in several of them.
    encodings = [encoding] if encoding else UNICODE_ENCODINGS
    match = charset_normalizer.from_path(file, cp_isolation=encodings, threshold=1).best()
    if match is None or "\0" in (text := str(match)):
        raise RelageError(
            f"{file.name} is not a text file in the encoding {encoding or 'UTF-8 or UTF-16'}. "
            "Save it as CSV UTF-8 or as .xlsx. For data.labels, you can also name its encoding, "
            "as in data.encoding=cp1252."
        )
    return text


def _read_worksheets(file: Path, sheet: str | None) -> list[Worksheet]:
    try:
        with zipfile.ZipFile(file) as archive:
            _check_size(file, sum(member.file_size for member in archive.infolist()))
        with CalamineWorkbook.from_path(file) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                suggestion = suggest_name(sheet, workbook.sheet_names)
                raise RelageError(f"data.sheet: {file.name} has no sheet '{sheet}'.{suggestion}")
            sheets = workbook.sheets_metadata
            visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
            return [_read_worksheet(workbook, name) for name in ([sheet] if sheet else visible)]
    except (zipfile.BadZipFile, CalamineError) as error:
        raise RelageError(
            f"{file.name} is not a readable Excel workbook ({summarize_error(error)}). "
            "Save it again as .xlsx, without a password."
        ) from error


def _read_worksheet(workbook: CalamineWorkbook, name: str) -> Worksheet:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[_format_cell(value) for value in row] for row in values]
    # A cell that is merged downward, such as a subject's, applies to each of its rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return Worksheet(name, rows)


def _format_cell(value: object) -> str:
    """Return the text that a CSV export has for the cell, with dates in ISO 8601."""
    match value:
        case bool():
            return str(value).upper()
        case float() if value.is_integer():
            return str(int(value))
        case CellError():
            return value.value
        case _:
            return str(value)
