"""The table of `relage predict --references`: images of many people, some with a known age."""

from collections import defaultdict
from pathlib import Path

from relage.data.readers.label_file import read_subject, resolve_path
from relage.data.spreadsheet import read_table_rows
from relage.errors import RelageError


def read_person_table(file: Path) -> dict[str, list[tuple[str, float]]]:
    """Map the path of each row without an age to the paths and ages of its subject's other rows."""
    references: dict[str, list[tuple[str, float]]] = defaultdict(list)
    subjects: dict[str, str] = {}
    for row in read_table_rows(file.expanduser().absolute(), ["path", "subject", "age"]):
        path, age = resolve_path(row, "path"), row.parse_optional_years("age")
        if not (subject := read_subject(row, "subject")):
            raise row.make_error("subject is empty.")
        if age is not None:
            references[subject].append((path, age))
        elif subjects.setdefault(path, subject) != subject:
            raise row.make_error("an earlier row has this image with another subject.")
    if not subjects:
        raise RelageError(f"{file.name} has no image to estimate. Add rows with an empty age.")
    return {path: references[subject] for path, subject in subjects.items()}
