"""Content hashes, and seed derivation."""

import hashlib
from pathlib import Path
from typing import Any, cast

import xxhash


def hash_bytes(data: bytes) -> str:
    """Return the 128-bit XXH3 digest of `data` as 32 hexadecimal digits."""
    return xxhash.xxh3_128_hexdigest(data)


def hash_file(path: Path) -> str:
    """Return `hash_bytes` of the file's content, which is read in blocks."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).hexdigest()


def derive_seed(*parts: int | str) -> int:
    """Return a 63-bit seed for `parts`, such as (seed, stage, epoch), equal in all processes."""
    return xxhash.xxh3_64_intdigest(repr(parts).encode()) >> 1
