"""The cache on disk: its directory, locks and entries. This module does not import torch."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

from relage.atomic_io import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE, TEMP_NAME
from relage.hashing import derive_seed, hash_file

STAGES = "stages"
ENTRY_RECORD = "entry.json"
PARTIAL_SUFFIX = ".partial"
ENTRY_NAME = re.compile(rf".+-[0-9a-f]{{32}}(?P<partial>{re.escape(PARTIAL_SUFFIX)})?")
# A larger file is hashed again only if its size or mtime changed: a face store can be gigabytes.
ALWAYS_VERIFY_BYTES = 256 * 2**20

LockPurpose = Literal["build", "use"]


def get_cache_directory() -> Path:
    """Return `$RELAGE_CACHE`, or relage's directory in the user's cache directory."""
    configured = os.environ.get("RELAGE_CACHE")
    return Path(configured).expanduser().resolve() if configured else user_cache_path("relage")


class FileLocks:
    """Byte-range locks on one file. The kernel releases them when their process exits."""

    def __init__(self, root: Path) -> None:
        self._descriptor = _open_lock_file(root)

    def acquire_lock(self, entry: str, purpose: LockPurpose, *, shared: bool, wait: bool) -> bool:
        """Lock `entry` for `purpose`. Return False if it is locked and `wait` is false."""
        mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        try:
            fcntl.lockf(self._descriptor, mode, 1, derive_seed(entry, purpose))
        except BlockingIOError, PermissionError:
            return False
        return True

    def release_lock(self, entry: str, purpose: LockPurpose) -> None:
        """Release this process's lock, if it holds one."""
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, derive_seed(entry, purpose))

    @contextmanager
    def release_on_exit(self, entry: str, purpose: LockPurpose) -> Iterator[None]:
        """Release an acquired lock when the block exits."""
        try:
            yield
        finally:
            self.release_lock(entry, purpose)


@cache
def _open_lock_file(root: Path) -> int:
    # Never closed, because closing any descriptor of a file releases all of the process's locks.
    root.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    return os.open(root / "locks", os.O_RDWR | os.O_CREAT, PRIVATE_FILE_MODE)


def commit_entry(temp_path: Path, entry: Path) -> dict[str, str]:
    """Record and return each file's digest, and rename `temp_path` atomically to `entry`."""
    for file in temp_path.glob(TEMP_NAME.format("*")):  # left by a job that was killed in a write
        file.unlink()
    files = [file for file in temp_path.iterdir() if file.name != ENTRY_RECORD]
    digests = {file.name: hash_file(file) for file in files}
    record = {
        file.name: {"digest": digests[file.name], "stamp": _get_stamp(file)} for file in files
    }
    (temp_path / ENTRY_RECORD).write_text(json.dumps(record))
    temp_path.rename(entry)
    return digests


def verify_entry(entry: Path) -> dict[str, str] | None:
    """Return each file's digest, or None if the entry is missing or damaged."""
    try:
        record = json.loads((entry / ENTRY_RECORD).read_bytes())
        for name, expected in record.items():
            size, _ = stamp = _get_stamp(entry / name)
            is_trusted = size > ALWAYS_VERIFY_BYTES and stamp == expected["stamp"]
            if not is_trusted and hash_file(entry / name) != expected["digest"]:
                return None
        os.utime(entry)  # the directory's mtime records the last use
        return {name: expected["digest"] for name, expected in record.items()} or None
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return None


def _get_stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


@dataclass(frozen=True)
class CacheEntry:
    """A complete or partial stage result."""

    directory: Path
    size: int  # bytes
    last_use: float  # Unix time


def list_entries(root: Path) -> list[CacheEntry]:
    """Return relage's complete and partial entries, least recently used first."""
    entries = []
    for directory in filter(_is_entry, (root / STAGES).glob("*")):
        with suppress(FileNotFoundError, NotADirectoryError):  # a running job just renamed it
            size = sum(file.stat().st_size for file in directory.iterdir())
            entries.append(CacheEntry(directory, size, directory.stat().st_mtime))
    return sorted(entries, key=lambda entry: entry.last_use)


def _is_entry(directory: Path) -> bool:
    """Return whether relage created `directory`: the cache may be inside a user's directory."""
    match = ENTRY_NAME.fullmatch(directory.name)
    if not match or directory.is_symlink():
        return False
    return bool(match["partial"]) or (directory / ENTRY_RECORD).is_file()


def remove_unless_in_use(root: Path, entry: CacheEntry) -> bool:
    """Delete `entry` unless a running job uses it, and return whether it was deleted."""
    locks, name = FileLocks(root), entry.directory.name.removesuffix(PARTIAL_SUFFIX)
    if not locks.acquire_lock(name, "use", shared=False, wait=False):
        return False
    with locks.release_on_exit(name, "use"):
        shutil.rmtree(entry.directory, ignore_errors=True)
    return True
