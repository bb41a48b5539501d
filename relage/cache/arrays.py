"""Large `.npy` files, written one block of rows at a time.

Writing through a memory map would keep the written pages resident, and raise SIGBUS on a full disk.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from relage.hashing import hash_bytes


def create_array(path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> None:
    """Create a zero-filled array file."""
    np.lib.format.open_memmap(path, "w+", np.dtype(dtype), shape)


def write_array_rows(path: Path, start: int, rows: np.ndarray) -> None:
    """Write `rows` from row index `start` on, cast to the file's dtype."""
    with path.open("r+b") as file:
        np.lib.format.read_magic(file)
        _, _, dtype = np.lib.format.read_array_header_1_0(file)
        rows = np.ascontiguousarray(rows, dtype)
        file.seek(start * rows[0].nbytes, 1)
        file.write(rows.data)


def read_array_rows(path: Path, rows: slice | np.ndarray) -> np.ndarray:
    """Read the rows that a slice or an index array selects into memory."""
    return np.array(np.load(path, mmap_mode="r")[rows])


class ResumableArray:
    """An array file with a log of block digests, which shows a later attempt what is on disk."""

    def __init__(self, path: Path) -> None:
        self.path, self.log = path, path.with_suffix(".log")

    def create_file(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        """Create the array and an empty log."""
        create_array(self.path, shape, dtype)
        self.log.write_text("")

    def write_rows(self, start: int, rows: np.ndarray) -> None:
        """Write a block of rows from row index `start` on, and log its digest."""
        write_array_rows(self.path, start, rows)
        with self.log.open("a") as log:
            log.write(f"{start} {start + len(rows)} {hash_bytes(rows.tobytes())}\n")

    def find_valid_offsets(self) -> set[int]:
        """Return the first row index of each logged block whose digest matches the file."""
        offsets = set()
        for line in self.log.read_bytes().splitlines() if self.log.exists() else ():
            with suppress(OSError, EOFError, ValueError):  # a crash can truncate either file
                start, stop, digest = line.decode().split()
                rows = read_array_rows(self.path, slice(int(start), int(stop)))
                if hash_bytes(rows.tobytes()) == digest:
                    offsets.add(int(start))
        return offsets

    def finish_writing(self) -> None:
        """Delete the log, once every block is written."""
        self.log.unlink()
