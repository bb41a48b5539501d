"""A parallel `map` with bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MAX_THREAD_COUNT = 8


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    thread_count: int | None = None,
    items_per_thread: int = 4,
) -> Iterator[Result]:
    """Like `map`, in a pool that prefetches `items_per_thread`. By default, a thread per core."""
    thread_count = thread_count or min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=items_per_thread * thread_count)
