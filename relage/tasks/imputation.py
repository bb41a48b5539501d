"""Learning from labels that are age ranges, which are interval-censored ages.

The gradient of log P(age in range) is the expected gradient of log p(age) under the predicted
distribution, truncated to the range. So any loss on exact ages learns from ranges if its targets
are sampled from that distribution, which is stochastic expectation-maximization.
"""

import torch
from torch import Tensor

from relage.constants import MAX_AGE
from relage.data.batch import Batch

MIN_STD = 2.0  # years; with less, an overconfident head would only confirm its estimates


def impute_ages(batch: Batch, means: Tensor, stds: Tensor) -> None:
    """Set `batch.ages` to an age within each range, given the estimates `means` and their `stds`.

    In training, it is sampled. Otherwise it is the nearest to the estimate, so that the absolute
    error is the distance to the range.
    """
    if batch.age_bounds is None or batch.plausible_bounds is None:
        return
    means, stds = means.detach().float(), stds.detach().float()
    if batch.is_training:
        batch.ages = sample_truncated_ages(means, stds.clamp(min=MIN_STD), batch.plausible_bounds)
    else:
        batch.ages = means.clamp(*batch.age_bounds.T)


def sample_truncated_ages(means: Tensor, stds: Tensor, bounds: Tensor) -> Tensor:
    """Sample `[batch]` ages from Gaussians over whole years, within `bounds`, `[batch, 2]`."""
    years = torch.arange(MAX_AGE + 1.0, device=means.device)
    is_inside = (years >= bounds[:, :1].floor()) & (years <= bounds[:, 1:].ceil())
    logits = -((years - means[:, None]) / stds[:, None]).square() / 2
    # The Gumbel-max trick. `multinomial` would raise on NaN, before the loss can be reported.
    noisy_logits = logits - torch.empty_like(logits).exponential_().log()
    return years[noisy_logits.where(is_inside, -torch.inf).argmax(1)].clamp(*bounds.T)
