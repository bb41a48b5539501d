"""`relage cache`."""

import argparse
import time
from contextlib import suppress
from datetime import datetime

from relage.cache.storage import CacheEntry, get_cache_directory, list_entries, remove_unless_in_use

BYTES_PER_GIGABYTE, SECONDS_PER_DAY = 10**9, 24 * 3600


def main(arguments: list[str]) -> None:
    """List the cache's entries, or prune them."""
    parser = argparse.ArgumentParser(
        "relage cache",
        description="List or prune the cache. Entries that a running job uses are never removed.",
    )
    parser.add_argument(
        "--older-than",
        type=parse_nonnegative_float,
        metavar="DAYS",
        help="remove entries that have not been used for this many days",
    )
    parser.add_argument(
        "--max-size",
        type=parse_nonnegative_float,
        metavar="GB",
        help="remove the least recently used entries until the cache is at most this size",
    )
    options = parser.parse_args(arguments)
    root = get_cache_directory()
    entries = list_entries(root)
    if options.older_than is None and options.max_size is None:
        for entry in entries:
            last_use = f"{datetime.fromtimestamp(entry.last_use):%Y-%m-%d %H:%M}"
            print(f"{entry.size / 10**6:10,.1f} MB  {last_use}  {entry.directory.name}")
    else:
        entries = _prune_entries(entries, options.older_than, options.max_size)
    print(f"{len(entries)} entries, {_sum_gigabytes(entries):.2f} GB, in {root}")


def parse_nonnegative_float(text: str) -> float:
    """Parse a command-line value that must be a number of at least 0."""
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number of at least 0, got '{text}'")


def _prune_entries(
    entries: list[CacheEntry], max_days: float | None, max_gigabytes: float | None
) -> list[CacheEntry]:
    """Remove entries in the given order, and return the remaining ones."""
    remaining, removed, in_use_count = [], [], 0
    total_bytes = sum(entry.size for entry in entries)
    for entry in entries:
        idle_days = (time.time() - entry.last_use) / SECONDS_PER_DAY
        is_expired = max_days is not None and idle_days > max_days
        is_too_large = (
            max_gigabytes is not None and total_bytes > max_gigabytes * BYTES_PER_GIGABYTE
        )
        if not (is_expired or is_too_large):
            remaining.append(entry)
        elif remove_unless_in_use(get_cache_directory(), entry):
            removed.append(entry)
            total_bytes -= entry.size
        else:
            remaining.append(entry)
            in_use_count += 1
    print(
        f"Removed {len(removed)} entries, {_sum_gigabytes(removed):.2f} GB; "
        f"{in_use_count} are in use."
    )
    return remaining


def _sum_gigabytes(entries: list[CacheEntry]) -> float:
    return sum(entry.size for entry in entries) / BYTES_PER_GIGABYTE
