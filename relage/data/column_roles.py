"""Decides which column of a user's label table holds the subject, the split and so on."""

import re
import shlex
from difflib import get_close_matches

from relage.console import console
from relage.data.spreadsheet import Row
from relage.errors import RelageError

REQUIRED_ROLES, OPTIONAL_ROLES = ("path", "age"), ("subject", "age_std", "split")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "dev": "valid",
    "calibration": "calibration",
    "test": "test",
    "testing": "test",
}

# The patterns match a column name without its punctuation, so person_id is personid.
_PERSON = "subject|subj|person|people|identity|individual|participant|celebrity|celeb|speaker"
_PERSON_CATEGORY = "patient|user|customer|client|employee|student|member|child|actor|player"
_IDENTIFIER = "ids?|uu?id|identifier|idx|index|name|label|no|nr|num|number|code|key"
_STD = "std|sd|stdev|stddev|sigma|standarddeviation"
USUAL_NAMES = {
    "path": "(file|image|img|photo|picture)s?(file)?(name|path)?",
    "age": "(real|true|apparent)?ages?(in)?(years|yrs|avg|mean|range|group)?|years",
    "age_min": "(min|minimum|low|lower)age|age(min|minimum|low|lower|from)",
    "age_max": "(max|maximum|high|upper)age|age(max|maximum|high|upper|to)",
    "subject": f"(id)?({_PERSON})s?({_IDENTIFIER})?|({_PERSON_CATEGORY})({_IDENTIFIER})|idnum",
    "age_std": f"(apparent)?age({_STD})|({_STD})age",
    "split": "(data|dataset|traintest)?(split|partition)s?(name|type)?",
}
# A column with such a name may have the role, so the user must decide.
AMBIGUOUS_NAMES = {
    "subject": f"[psu]?id|uuid|identifier|(face|class)id|(full|first|last|sur)?names?|who"
    f"|{_PERSON_CATEGORY}",
    "age_std": _STD,
    "split": f"is({'|'.join(SPLIT_NAMES)})",
}


def detect_column(role: str, rows: list[Row], columns: list[str]) -> str | None:
    """Return the column that has an optional `role`, or None. Raise if that is ambiguous.

    Args:
        role: One of `OPTIONAL_ROLES`.
        rows: The table's rows.
        columns: The normalized names of the columns that have no role yet.
    """
    values = {name: [text for row in rows if (text := row.get_text(name))] for name in columns}
    if values.get(role):
        return role
    usual = [name for name in columns if _is_usual(role, name, values[name])]
    if len(usual) == 1:
        console.print(f"Using {format_override(role, usual[0])}.")
        return usual[0]
    if candidates := usual or [name for name in columns if _is_ambiguous(role, name, values[name])]:
        names = " or ".join(f"'{name[:40]}'" for name in candidates[:4])
        raise RelageError(
            f"The column {names} of {rows[0].file.name} may be the {role}. Select it, as in "
            f"{format_override(role, candidates[0])}, or pass data.columns.{role}=false if the "
            f"table has no {role} column."
        )
    return role if role in columns else None


def find_usual_column(role: str, columns: list[str]) -> str | None:
    """Return the first of `columns` that has a usual name for `role`."""
    return next((name for name in columns if _matches_pattern(USUAL_NAMES[role], name)), None)


def suggest_column(role: str, expected_name: str, columns: list[str]) -> str:
    """Return the override that most likely maps `role`, whose column `expected_name` is absent."""
    similar = get_close_matches(expected_name, columns, n=1)
    return format_override(role, find_usual_column(role, columns) or [*similar, "NAME"][0])


def format_override(role: str, column: str) -> str:
    """Return the override that maps `role` to `column`, quoted for the shell."""
    return shlex.quote(f"data.columns.{role}={column}")


def _is_usual(role: str, name: str, values: list[str]) -> bool:
    if role == "split":  # recognizable by its values, under any name
        distinct = {value.casefold() for value in values}
        if len(distinct & SPLIT_NAMES.keys()) > 1:
            return True
    return bool(values) and _matches_pattern(USUAL_NAMES[role], name)


def _is_ambiguous(role: str, name: str, values: list[str]) -> bool:
    # Values that never repeat identify rows, and could not keep a subject in one split.
    if role == "subject" and len({value.casefold() for value in values}) == len(values):
        return False
    return bool(values) and _matches_pattern(AMBIGUOUS_NAMES[role], name)


def _matches_pattern(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, re.sub(r"[\W_]", "", name)) is not None
