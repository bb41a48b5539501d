"""Parsing of a label table's ages, which may be ranges."""

import re

from relage.constants import MAX_AGE
from relage.data.records import AgeLabel
from relage.data.spreadsheet import NUMBER, Row, normalize_text

_YEARS = r"(\d{1,3}(?:\.\d+)?)"
CLOSED_RANGE = re.compile(rf"[(\[]?{_YEARS} ?(?:[-–—−~]|to|(?<=\d),(?= |\d+[)\]])) ?{_YEARS}[)\]]?")
LOWER_BOUND = re.compile(
    rf"(?:more than|over|above|>=?|≥) ?{_YEARS}|{_YEARS} ?(?:\+|(?:and|or) (?:over|older))"
)
UPPER_BOUND = re.compile(r"(?:less than|under|below|<) ?([1-9]\d?)")
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])\w*\.?"
DATE = re.compile(
    rf"\d+[-./ ]+{_MONTH}.*|{_MONTH}[-./ ]+\d+.*|\d+([-./])\d+\1\d+.*|\d+[月年].*"
    r"|[345]\d{4}"  # a spreadsheet's serial number of a day
)


def parse_age(row: Row, column: str) -> AgeLabel:
    """Return the cell as an exact age, or as the inclusive bounds of a range such as 20-29."""
    text = normalize_text(row.cells[column]).casefold()
    if DATE.fullmatch(text):
        raise row.make_error(
            f"{column} is {row.cells[column][:40]!r}, a date. A spreadsheet turns ranges such as "
            "3-9 and 10-19 into dates. Use the original file, or format the column as text and "
            "enter the ranges again."
        )
    if match := CLOSED_RANGE.fullmatch(text):
        return _make_label(row, float(match[1]), float(match[2]))
    if match := LOWER_BOUND.fullmatch(text):  # FairFace's "more than 70" follows its 60-69
        return _make_label(row, float(match[1] or match[2]), MAX_AGE)
    if match := UPPER_BOUND.fullmatch(text):
        return _make_label(row, 0, float(match[1]) - 1)
    if not NUMBER.fullmatch(text):
        raise row.make_error(
            f"{column} is {normalize_text(row.cells[column])[:40]!r}, not a number from 0 to "
            f"{MAX_AGE} or a range such as 20-29 or 60+."
        )
    return row.parse_years(column)


def parse_age_bounds(row: Row, min_column: str, max_column: str) -> AgeLabel:
    """Return the range in two cells, one of which may be empty for an open end."""
    lower, upper = row.parse_optional_years(min_column), row.parse_optional_years(max_column)
    if lower is None and upper is None:
        raise row.make_error(f"{min_column} and {max_column} are both empty.")
    return _make_label(row, lower or 0, MAX_AGE if upper is None else upper)


def _make_label(row: Row, lower: float, upper: float) -> AgeLabel:
    if not lower <= upper <= MAX_AGE:
        raise row.make_error(
            f"the age range {lower:g} to {upper:g} must ascend, and end at {MAX_AGE} or below."
        )
    return lower if lower == upper else (lower, upper)
