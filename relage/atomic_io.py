"""Atomic file writes, file permissions and CSV formula escaping."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

PRIVATE_FILE_MODE, PRIVATE_DIRECTORY_MODE = 0o600, 0o700
TEMP_NAME = ".relage-{}.tmp"
# Text that already starts with an apostrophe gets one too, so that escaping is reversible.
FORMULA_PREFIX = re.compile(r"^(?=[=+\-@\t\r'])")


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a CSV cell that a spreadsheet would evaluate as a formula."""
    return FORMULA_PREFIX.sub("'", cell) if isinstance(cell, str) else cell


@contextmanager
def atomic_write(target: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a unique temporary path, and rename it atomically to `target` on success.

    Args:
        target: The file to create or replace. Missing parent directories are created.
        private: Whether only the file's owner may read it.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temp_path = target.with_name(TEMP_NAME.format(uuid4().hex))
    try:
        if private:
            temp_path.touch(PRIVATE_FILE_MODE)
        yield temp_path
        temp_path.replace(target)
    finally:
        temp_path.unlink(missing_ok=True)


def make_private_directory(directory: Path) -> None:
    """Create `directory` if it is missing, and restrict access to its owner."""
    directory.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    if directory.stat().st_mode & 0o077:
        directory.chmod(PRIVATE_DIRECTORY_MODE)
