"""CSV files whose text cells a spreadsheet does not evaluate as formulas."""

import io
from pathlib import Path
from typing import IO

import pandas as pd

from relage.atomic_io import escape_formula
from relage.columns import is_numeric_column


def write_csv(table: pd.DataFrame, target: Path | IO[str], header: bool = True) -> None:
    """Write `table` without its index, and escape text that would start a formula."""
    escaped = table.rename(columns=escape_formula)
    for column in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[column] = escaped[column].map(escape_formula)
    escaped.to_csv(target, index=False, header=header, errors="surrogateescape")


def read_csv(path: Path) -> pd.DataFrame:
    """Read a table of samples that `write_csv` wrote. Labels such as 007 and NA stay text.

    Raises:
        ValueError: The file is truncated within a row, or malformed. Truncation exactly
            between two rows can only be detected by a caller that knows the row count.
    """
    content = path.read_bytes()
    if not content.endswith(b"\n"):
        raise ValueError(f"{path.name} is truncated: its last row has no line terminator")
    table = pd.read_csv(
        io.BytesIO(content),
        dtype=object,
        keep_default_na=False,
        na_values="",
        encoding_errors="surrogateescape",
    )
    for column in table:
        if is_numeric_column(column):
            table[column] = pd.to_numeric(table[column])
        else:
            table[column] = table[column].str.removeprefix("'")
    return table.rename(columns=lambda name: name.removeprefix("'"))
