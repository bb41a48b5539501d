"""The batches that tasks receive. Ages are in years."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from relage.transfers import upload_tensor


@dataclass(kw_only=True)
class References:
    """The R references of each query in a batch."""

    initial_ages: Tensor  # [batch]: â
    indices: Tensor  # [batch, R], into the training split
    ages: Tensor  # [batch, R]
    inputs: Tensor | None  # [batch × R, 1, ...]; None if the task reads a bank of features


@dataclass(kw_only=True)
class Batch:
    """One rank's shard of a global batch."""

    inputs: Tensor  # [batch, views, ...]: features, prefix outputs, or pixels from 0 to 255
    ages: Tensor  # [batch]; for a range, its midpoint until a task calls `impute_ages`
    age_stds: Tensor  # [batch]
    subjects: Tensor  # [batch]
    # Both are [batch, 2], or None if the split has no age range. The second has no open ends.
    age_bounds: Tensor | None = None
    plausible_bounds: Tensor | None = None
    # The label table's other columns, as in `SplitLabels`; each is [batch].
    attributes: dict[str, Tensor] = field(default_factory=dict)
    numeric_attributes: dict[str, Tensor] = field(default_factory=dict)
    references: References | None = None
    loss_weight: float = 1.0  # makes DDP's mean over unequal shards the mean over samples
    is_training: bool = False  # whether pixels are augmented

    def upload_to_device(self, device: torch.device) -> Batch:
        """Return the batch on `device`, without waiting for the copies."""
        return _upload_value(self, device)


def _upload_value(value: Any, device: torch.device) -> Any:
    if isinstance(value, Batch | References):
        return type(value)(**_upload_value(vars(value), device))
    if isinstance(value, dict):
        return {name: _upload_value(item, device) for name, item in value.items()}
    return upload_tensor(value, device) if isinstance(value, Tensor) else value
