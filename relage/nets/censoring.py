"""The Gaussian likelihood of an age that is only known to be in a range."""

import torch
from torch import Tensor

from relage.age_labels import ROUNDING_MARGIN


def compute_range_nll(means: Tensor, stds: Tensor, bounds: Tensor) -> Tensor:
    """Return −log P(age rounds into `bounds`) under each Gaussian, `[batch]`."""
    lower = (bounds[:, 0] - ROUNDING_MARGIN - means) / stds
    upper = (bounds[:, 1] + ROUNDING_MARGIN - means) / stds
    is_right_tail = lower + upper > 0  # mirrored, since log Φ is accurate only in the left tail
    log_lower = torch.special.log_ndtr(torch.where(is_right_tail, -upper, lower))
    log_upper = torch.special.log_ndtr(torch.where(is_right_tail, -lower, upper))
    return -log_upper - (-(log_lower - log_upper).expm1()).log()
