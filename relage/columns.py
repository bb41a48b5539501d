"""Column names of the prediction table (`predictions.csv`), which `splits.csv` also uses."""

import re
from collections.abc import Container

LEADING_COLUMNS = ("path", "split", "age", "estimate", "bar_estimate", "lower", "upper")
LABEL_COLUMNS = ("path", "split", "age", "age_std", "subject", "group", "fold")
RANGE_COLUMNS = ("age_min", "age_max")  # present only if some labels are age ranges

_ESTIMATE_COLUMN = re.compile(
    r"(\w+_)?estimate|lower|upper|(aleatoric|epistemic)_var|quality_factor"
)
_OTHER_NUMERIC_COLUMNS = {"age", "age_std", "fold", "group", "widened", *RANGE_COLUMNS}


def list_range_columns(columns: Container[str]) -> list[str]:
    """Return the `RANGE_COLUMNS` that a table has."""
    return [name for name in RANGE_COLUMNS if name in columns]


def is_estimate_column(name: str) -> bool:
    """Return whether the column is a model output, such as an age or a variance."""
    return _ESTIMATE_COLUMN.fullmatch(name) is not None


def is_numeric_column(name: str) -> bool:
    """Return whether the column holds numbers. All other columns hold text."""
    return name in _OTHER_NUMERIC_COLUMNS or is_estimate_column(name)
