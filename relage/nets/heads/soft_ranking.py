"""Soft-ranking label encoding (Zeng et al., 2020)."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from relage.nets.heads.base import AgePrior
from relage.nets.heads.ordinal import OrdinalHead


class SoftRanking(OrdinalHead):
    """One binary classifier per threshold, with the soft target Φ((age − threshold) / sigma).

    Args:
        sigma: The standard deviation of the Gaussian around the label, in years.
    """

    def __init__(self, width: int, prior: AgePrior, sigma: PositiveFloat) -> None:
        super().__init__(prior)
        self.scores = nn.Linear(width, len(self.thresholds), bias=False)
        self.sigma = sigma

    def forward(self, features: Tensor) -> Tensor:
        return self.gain * self.scores(features) + self.biases

    def loss(self, outputs: Tensor, ages: Tensor) -> Tensor:
        targets = torch.special.ndtr((ages[:, None] - self.thresholds) / self.sigma)
        return F.binary_cross_entropy_with_logits(outputs, targets, reduction="sum") / len(ages)
