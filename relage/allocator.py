"""Process-wide tuning of the memory allocator."""

import atexit
import ctypes
import gc
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@cache
def configure_allocator() -> None:
    """Make glibc reuse freed tensors: the page faults of new mappings take a third of a CPU step.

    This affects the whole process, so commands call it and the library does not.
    """
    gc.freeze()  # imported modules are permanent, so collections need not traverse them
    atexit.register(gc.unfreeze)  # or Triton's bindings would print them as leaks
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def trim_heap() -> None:
    """Return free heap memory to the system, before work that allocates other sizes."""
    if platform.libc_ver()[0] == "glibc":
        gc.collect()  # a Trainer's cycles hold its data
        ctypes.CDLL(None).malloc_trim(0)
