"""Saving a state dict."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor


def save_weights(state: Mapping[str, Tensor], path: Path) -> None:
    """Write contiguous copies, since safetensors rejects channels-last and tied tensors."""
    save_file({key: tensor.cpu().contiguous().clone() for key, tensor in state.items()}, path)
