"""Control of autocast inside a network."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend autocast: bf16 spaces ages near 50 a quarter of a year apart."""
    if torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
