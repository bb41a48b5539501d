"""Assignment of a machine's GPUs to jobs that run in parallel."""

import os
from functools import cache
from itertools import count

import torch

from relage.cache.storage import FileLocks, get_cache_directory


def assign_gpus(sweep_id: str, device_count: int) -> None:
    """Set `CUDA_VISIBLE_DEVICES` to the GPUs of this worker process's slot in a sweep.

    The worker holds its slot until it exits, because CUDA reads the variable only once.
    """
    if gpus := _list_visible_gpus():
        selected = select_slot_gpus(_acquire_slot(sweep_id), device_count, gpus)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(selected)


def select_slot_gpus(slot: int, device_count: int, gpus: list[str]) -> list[str]:
    """Return `device_count` of `gpus` for worker number `slot`, in round-robin order."""
    offsets = range(min(device_count, len(gpus)))
    return [gpus[(slot * device_count + offset) % len(gpus)] for offset in offsets]


@cache
def _list_visible_gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_count = torch.cuda.device_count()
    return visible.split(",")[:gpu_count] if visible else [str(index) for index in range(gpu_count)]


@cache
def _acquire_slot(sweep_id: str) -> int:
    locks = FileLocks(get_cache_directory())
    return next(
        slot
        for slot in count()
        if locks.acquire_lock(f"{sweep_id}:{slot}", "use", shared=False, wait=False)
    )
