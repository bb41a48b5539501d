"""Copies between the host and a GPU, during which the GPU keeps computing."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import torch
from torch import Tensor


def upload_tensor(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue a copy to `device`. From memory that is not pinned, it would block the host."""
    if device.type == "cuda" and tensor.is_cpu:
        with torch.cuda.device(device):  # or a new thread would initialize the first GPU
            tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def get_free_memory(device: torch.device) -> int:
    """Return the bytes that a GPU can still allocate, or 0 for another device."""
    if device.type != "cuda":
        return 0
    torch.cuda.empty_cache()  # an earlier stage's blocks would count as used
    return torch.cuda.mem_get_info(device)[0]


def download_ahead(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield each tensor on the host, after the computation of the next one has been queued."""
    downloads = chain(map(_start_download, tensors), [None])
    for download, _ in pairwise(downloads):
        assert download is not None
        copy, finished = download
        if finished:
            finished.synchronize()
        yield copy


def _start_download(tensor: Tensor) -> tuple[Tensor, torch.Event | None]:
    copy = tensor.to("cpu", non_blocking=True)
    return copy, torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
