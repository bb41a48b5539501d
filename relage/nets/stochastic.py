"""Monte Carlo uncertainty methods, which make layers of a regressor's trunk stochastic.

Activations are `[T, batch, dim]`. In training T is 1 and every call samples new noise. After
training, `sample_noise` fixes T noise tensors, which are saved with the model. A layer in eval
mode then computes all T samples at once, deterministically and independently of the batch.
"""

import math
from abc import ABC, abstractmethod

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from relage.errors import RelageError
from relage.nets.dropout import apply_dropout, sample_keep_mask
from relage.settings.base import Fraction


class StochasticLayer(nn.Module, ABC):
    """A layer with a `noise` buffer, which is None until `sample_noise` is called."""

    noise: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("noise", None)

    @abstractmethod
    def sample_noise(self, sample_count: int) -> None:
        """Set `noise` to a tensor of shape `[sample_count, ...]`."""


class SampledDropout(StochasticLayer):
    """Drops each of `feature_dim` activations with probability `rate`."""

    def __init__(self, feature_dim: int, rate: float) -> None:
        super().__init__()
        self.feature_dim, self.rate = feature_dim, rate

    def sample_noise(self, sample_count: int) -> None:
        self.noise = torch.rand(sample_count, 1, self.feature_dim) >= self.rate

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training or self.noise is None:
            return apply_dropout(inputs, self.rate, self.training)
        return inputs * self.noise / (1 - self.rate)


class DropConnectLinear(StochasticLayer):
    """Drops each weight of the bias-free layer `linear` with probability `rate`."""

    def __init__(self, linear: nn.Linear, rate: float) -> None:
        super().__init__()
        self.weight, self.rate = linear.weight, rate

    def sample_noise(self, sample_count: int) -> None:
        self.noise = torch.rand(sample_count, *self.weight.shape) >= self.rate

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training or self.noise is None:
            return F.linear(inputs, apply_dropout(self.weight, self.rate, self.training))
        return inputs @ (self.weight * self.noise).mT / (1 - self.rate)


class FlipoutLinear(StochasticLayer):
    """A linear layer with a factorized Gaussian posterior over its weights (Wen et al., 2018).

    In training, random signs decorrelate one weight perturbation across the batch.

    Args:
        linear: A bias-free layer, whose weight becomes the posterior's mean.
        prior_std: The standard deviation of the zero-mean Gaussian prior.
        initial_std: The posterior's initial standard deviation.
    """

    def __init__(self, linear: nn.Linear, prior_std: float, initial_std: float) -> None:
        super().__init__()
        self.weight, self.prior_std = linear.weight, prior_std
        self.log_std = nn.Parameter(torch.full_like(self.weight, math.log(initial_std)))

    def sample_noise(self, sample_count: int) -> None:
        self.noise = torch.randn(sample_count, *self.weight.shape).half()

    def forward(self, inputs: Tensor) -> Tensor:
        if self.noise is not None and not self.training:
            return inputs @ (self.weight + self.log_std.exp() * self.noise).mT
        outputs = F.linear(inputs, self.weight)
        if not self.training:
            return outputs
        perturbation = self.log_std.exp() * torch.randn_like(self.weight)
        output_noise = F.linear(inputs * _sample_signs(inputs), perturbation)
        return outputs + output_noise * _sample_signs(outputs)

    def compute_kl(self) -> Tensor:
        """Return KL(N(weight, std²) ‖ N(0, prior_std²)), summed over the weights."""
        second_moment = (2 * self.log_std).exp() + self.weight.square()
        log_ratio = math.log(self.prior_std) - self.log_std
        return (log_ratio + second_moment / (2 * self.prior_std**2) - 0.5).sum()


def _sample_signs(like: Tensor) -> Tensor:
    return sample_keep_mask(like, 0.5).to(like.dtype).mul_(2).sub_(1)


class UncertaintyMethod(ABC):
    """The base class of `uncertainty.method` targets."""

    @abstractmethod
    def replace_layer(self, layer: nn.Module, trunk_dim: int) -> nn.Module:
        """Return a `StochasticLayer` to replace `layer`, or `layer` itself.

        Args:
            layer: One layer of the trunk.
            trunk_dim: The trunk's output dimension.
        """


class Dropout(UncertaintyMethod):
    """MC-Dropout on the trunk's output, at the rate `bar.trunk.dropout`."""

    def replace_layer(self, layer: nn.Module, trunk_dim: int) -> nn.Module:
        if not isinstance(layer, nn.Dropout):
            return layer
        if layer.p == 0:
            raise RelageError(
                "uncertainty=dropout needs bar.trunk.dropout above 0. Increase it, or use "
                "uncertainty=none."
            )
        return SampledDropout(trunk_dim, layer.p)


class DropConnect(UncertaintyMethod):
    """MC-DropConnect on the trunk's linear layers; `rate` is a weight's drop probability."""

    def __init__(self, rate: Fraction) -> None:
        self.rate = rate

    def replace_layer(self, layer: nn.Module, trunk_dim: int) -> nn.Module:
        return DropConnectLinear(layer, self.rate) if isinstance(layer, nn.Linear) else layer


class Flipout(UncertaintyMethod):
    """Flipout on the trunk's linear layers. `FlipoutLinear` describes the arguments."""

    def __init__(self, prior_std: PositiveFloat, initial_std: PositiveFloat) -> None:
        self.prior_std, self.initial_std = prior_std, initial_std

    def replace_layer(self, layer: nn.Module, trunk_dim: int) -> nn.Module:
        if not isinstance(layer, nn.Linear):
            return layer
        return FlipoutLinear(layer, self.prior_std, self.initial_std)
