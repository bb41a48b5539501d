"""Hiba and Keller's head, which is the BAR of the relative-age paper."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from relage.errors import RelageError
from relage.nets.heads.base import AgePrior, Estimate
from relage.nets.heads.bins import compute_residual_expectation
from relage.nets.heads.mean_variance import MeanVariance


class Attention(MeanVariance):
    """A transformer encoder over an image's views, then age bins with a residual regressor each.

    The loss is the estimate's mean squared error plus the mean-variance loss of the bins.

    Args:
        layers: The number of transformer layers.
        heads: The number of attention heads, a divisor of `width`.
        mean_weight: As in `MeanVariance`.
        variance_weight: As in `MeanVariance`.
    """

    def __init__(
        self,
        width: int,
        prior: AgePrior,
        layers: PositiveInt,
        heads: PositiveInt,
        mean_weight: NonNegativeFloat,
        variance_weight: NonNegativeFloat,
    ) -> None:
        super().__init__(width, prior, mean_weight, variance_weight)
        if width % heads:
            raise RelageError(
                f"head.heads must divide the last of bar.trunk.widths, {width}, got {heads}."
            )
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, heads, width, batch_first=True, norm_first=True)
                for _ in range(layers)
            ),
            nn.LayerNorm(width),
        )
        self.residuals = nn.Linear(width, len(self.centers))

    def pool(self, views: Tensor) -> Tensor:
        """Return the class token's output, `[batch, width]`."""
        tokens = torch.cat([self.class_token.expand(views.shape[0], -1, -1), views], dim=1)
        return self.layers(tokens)[:, 0]

    def forward(self, features: Tensor) -> Tensor:
        """Return logits and residuals, stacked as `[batch, 2, bin_count]`."""
        return torch.stack([self.logits(features), self.residuals(features)], dim=1)

    def loss(self, outputs: Tensor, ages: Tensor) -> Tensor:
        return F.mse_loss(self.estimate(outputs).mean, ages) + super().loss(outputs[:, 0], ages)

    def estimate(self, outputs: Tensor) -> Estimate:
        logits, residuals = outputs.unbind(1)
        mean = compute_residual_expectation(logits, residuals, self.centers)
        return Estimate(mean, super().estimate(logits).variance)
