"""User-facing errors and their messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# torch, safetensors and the distributed launcher wrap these failures in generic exception types,
# so they are recognized by their text.
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
GPU_OUT_OF_MEMORY = re.compile(r"CUDA (error: )?out of memory|cudaMalloc|_STATUS_ALLOC_FAILED")
HOST_OUT_OF_MEMORY = re.compile(
    r"MemoryError|DefaultCPUAllocator|Cannot allocate memory|bad_alloc|Insufficient memory"
)
MEMORY_HINT = (
    "Lower bar.phases.all.batch_size, dar.schedule.batch_size, trainer.inference_batch_size, "
    "backbone.tune or, in a sweep, hydra.launcher.n_jobs."
)


class RelageError(Exception):
    """Invalid input, configuration or environment. The CLI prints it without a traceback."""


def suggest_name(name: str, valid: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the closest name in `valid`, or "" if none is close."""
    closest = get_close_matches(name, list(valid), n=1, cutoff=0.5)
    return f" Did you mean '{closest[0]}'?" if closest else ""


def summarize_error(error: BaseException) -> str:
    """Return the first line of the error's message, or its type's name if it has none."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def format_user_error(error: BaseException) -> str | None:
    """Return a short message if the user can fix the cause of `error`, or None for a bug."""
    text = " ".join(f"{type(cause).__name__}: {cause}" for cause in (error, error.__context__))
    if DISK_FULL.search(text):
        return (
            "The disk is full. Free some space (`relage cache --max-size 5` prunes the cache), "
            "or move the cache with RELAGE_CACHE, and rerun the command."
        )
    if GPU_OUT_OF_MEMORY.search(text):
        return f"The GPU ran out of memory. {MEMORY_HINT} To predict, lower --batch-size."
    if HOST_OUT_OF_MEMORY.search(text):
        return f"The host ran out of memory. {MEMORY_HINT}"
    return str(error) if isinstance(error, RelageError | OSError) else None
