"""Softmax distributions over one-year bins, used by several heads and by the pair network.

`logits`, `probabilities` and `residuals` are `[..., bin_count]`, `centers` is `[bin_count]`, and
`targets` is `[...]`. Centers, residuals and targets are in years.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from relage.constants import MAX_AGE
from relage.nets.heads.base import AgePrior, Estimate, Head


def compute_moments(probabilities: Tensor, centers: Tensor) -> Estimate:
    """Return each distribution's mean and variance."""
    mean = (probabilities * centers).sum(-1)
    return Estimate(mean, (probabilities * (centers - mean[..., None]).square()).sum(-1))


def compute_cross_entropy(logits: Tensor, centers: Tensor, targets: Tensor) -> Tensor:
    """Return the mean cross-entropy, where a target's class is the bin nearest to it."""
    classes = (targets.round() - centers[0]).clamp(0, len(centers) - 1).long()
    return F.cross_entropy(logits.flatten(0, -2), classes.flatten())


class BinLosses(NamedTuple):
    """Scalar loss terms. The field names are also keys of `dar.loss`."""

    cross_entropy: Tensor
    mean: Tensor  # half the squared error of the distribution's mean
    variance: Tensor  # the distribution's variance


def compute_bin_losses(logits: Tensor, centers: Tensor, targets: Tensor) -> BinLosses:
    """Return the unweighted terms of the mean-variance loss (Pan et al., 2018)."""
    mean, variance = compute_moments(logits.softmax(-1), centers)
    return BinLosses(
        compute_cross_entropy(logits, centers, targets),
        (mean - targets).square().mean() / 2,
        variance.mean(),
    )


def compute_residual_expectation(logits: Tensor, residuals: Tensor, centers: Tensor) -> Tensor:
    """Return Σ_c softmax(logits)_c (center_c + residual_c), the relative-age paper's Eq. 4."""
    return (logits.softmax(-1) * (centers + residuals)).sum(-1)


class BinnedHead(Head):
    """Outputs a logit per year, `[batch, MAX_AGE + 1]`, and estimates the softmax's moments."""

    centers: Tensor

    def __init__(self, width: int, prior: AgePrior) -> None:
        super().__init__()
        self.register_buffer("centers", torch.arange(MAX_AGE + 1.0), persistent=False)
        self.logits = nn.Linear(width, len(self.centers))
        self.logits.bias.data = -(self.centers - prior.mean).abs() / prior.std  # a Laplace prior

    def forward(self, features: Tensor) -> Tensor:
        return self.logits(features)

    def estimate(self, outputs: Tensor) -> Estimate:
        return compute_moments(outputs.softmax(-1), self.centers)
