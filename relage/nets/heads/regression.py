"""Direct regression, which is the uncertainty paper's mean branch."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from relage.nets.heads.base import AgePrior, Estimate, Head, compute_regression_loss
from relage.settings.training import Distance

VARIANCE_MOMENTUM = 0.1


class Regression(Head):
    """A two-layer MLP that outputs a nonnegative age, `[batch]`.

    The variance is the same for all inputs: a moving average of the squared training error.

    Args:
        hidden: The dimension of the hidden layer.
        distance: Whether the loss is the mean squared or the mean absolute error.
    """

    prior: Tensor
    variance: Tensor

    def __init__(
        self, width: int, prior: AgePrior, hidden: PositiveInt, distance: Distance
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 1))
        self.distance = distance
        self.register_buffer("prior", torch.tensor(prior))
        self.register_buffer("variance", torch.tensor(prior.std**2))

    def forward(self, features: Tensor) -> Tensor:
        mean, std = self.prior  # the offset gives the output ReLU a gradient from the first step
        return (mean + std * self.layers(features)[:, 0]).relu()

    def loss(self, outputs: Tensor, ages: Tensor) -> Tensor:
        if self.training:
            self.variance.lerp_((outputs.detach() - ages).square().mean(), VARIANCE_MOMENTUM)
        return compute_regression_loss(outputs - ages, self.distance)

    def estimate(self, outputs: Tensor) -> Estimate:
        return Estimate(outputs, self.variance.expand_as(outputs))
