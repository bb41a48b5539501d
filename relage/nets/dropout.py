"""Dropout with fast mask sampling. On a CPU, `torch.nn.Dropout` is a third of a head's training."""

import torch
from torch import Tensor, nn


def sample_keep_mask(like: Tensor, drop_rate: float) -> Tensor:
    """Return a boolean mask shaped as `like`, false with probability `drop_rate`.

    On a CPU, each random 64-bit integer provides four samples, with a resolution of 2⁻¹⁶.
    """
    if not like.is_cpu or torch.compiler.is_compiling():
        return torch.rand_like(like, dtype=torch.float32) >= drop_rate
    words = like.new_empty((like.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    samples = words.view(torch.int16)[: like.numel()].view(like.shape)
    return samples >= min(round(drop_rate * 2**16) - 2**15, 2**15 - 1)


def apply_dropout(inputs: Tensor, rate: float, training: bool) -> Tensor:
    """In training, zero each element with probability `rate` and scale the rest by 1/(1 − rate)."""
    if not (training and rate):
        return inputs
    if not inputs.is_cpu:  # one kernel
        return nn.functional.dropout(inputs, rate)
    return inputs * sample_keep_mask(inputs, rate).to(inputs.dtype).div_(1 - rate)


class FastDropout(nn.Dropout):
    """A drop-in replacement for `nn.Dropout` that uses `apply_dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_dropout(input, self.p, self.training)
