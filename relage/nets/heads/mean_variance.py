"""The mean-variance loss (Pan et al., 2018)."""

from pydantic import NonNegativeFloat
from torch import Tensor

from relage.nets.heads.base import AgePrior
from relage.nets.heads.bins import BinnedHead, compute_bin_losses


class MeanVariance(BinnedHead):
    """Adds two penalties on the softmax's moments to the cross-entropy.

    Args:
        mean_weight: The weight of half the squared error of the mean.
        variance_weight: The weight of the variance.
    """

    def __init__(
        self,
        width: int,
        prior: AgePrior,
        mean_weight: NonNegativeFloat,
        variance_weight: NonNegativeFloat,
    ) -> None:
        super().__init__(width, prior)
        self.mean_weight, self.variance_weight = mean_weight, variance_weight

    def loss(self, outputs: Tensor, ages: Tensor) -> Tensor:
        cross_entropy, mean, variance = compute_bin_losses(outputs, self.centers, ages)
        return cross_entropy + self.mean_weight * mean + self.variance_weight * variance
