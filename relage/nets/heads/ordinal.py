"""The base class of ordinal regression heads."""

import torch
from torch import Tensor

from relage.constants import MAX_AGE
from relage.nets.heads.base import AgePrior, Estimate, Head

YEARS_PER_LOGIT = 2.0


class OrdinalHead(Head):
    """Outputs the logit of P(age > k + ½) for each k below `MAX_AGE`, as `[batch, MAX_AGE]`."""

    thresholds: Tensor
    gain: Tensor

    def __init__(self, prior: AgePrior) -> None:
        super().__init__()
        self.register_buffer("thresholds", torch.arange(MAX_AGE) + 0.5, persistent=False)
        # Learning the logits' scale and the order of the biases from zero takes thousands of steps.
        self.register_buffer("gain", torch.tensor(prior.std / YEARS_PER_LOGIT))
        self.biases = torch.nn.Parameter((prior.mean - self.thresholds) / YEARS_PER_LOGIT)

    def estimate(self, outputs: Tensor) -> Estimate:
        """Return the moments of the distribution whose survival function is `sigmoid(outputs)`."""
        survival = outputs.sigmoid()
        mean = survival.sum(-1)
        second_moment = (2 * self.thresholds * survival).sum(-1)
        return Estimate(mean, (second_moment - mean.square()).clamp(min=0))
