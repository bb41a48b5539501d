"""The baseline age regressor, or BAR: a trunk, an age head and a standard deviation branch."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from relage.instantiate import instantiate_subclass
from relage.nets.dropout import FastDropout
from relage.nets.heads.base import AgePrior, Estimate, Head
from relage.nets.stochastic import StochasticLayer, UncertaintyMethod
from relage.settings.model import RegressorSpec

STD_SCALE = 6.0  # years per unit of the standard deviation branch's output
MIN_STD = 0.05  # years


class RegressorOutput(NamedTuple):
    """The first axis has T × batch rows, sample-major. T is 1 in training."""

    head: Tensor  # the head's raw outputs, for its loss
    mean: Tensor  # μ, in years
    std: Tensor  # σ, in years


class LastDimBatchNorm(nn.Module):
    """Batch normalization of `[..., feature_dim]`, with statistics over all leading axes."""

    def __init__(self, feature_dim: int, affine: bool = True) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(feature_dim, affine=affine)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(inputs.flatten(0, -2)).view(inputs.shape)


class Regressor(nn.Module):
    """Estimates an age μ and its standard deviation σ from backbone features.

    Args:
        spec: The architecture. Without `spec.uncertainty` there is no standard deviation branch,
            and σ is that of the head's predictive distribution.
        feature_dim: The dimension of the backbone's features.
        prior: Statistics of the training ages, which initialize the head.
    """

    def __init__(self, spec: RegressorSpec, feature_dim: int, prior: AgePrior) -> None:
        super().__init__()
        self.spec = spec
        trunk_dim = spec.trunk.widths[-1]
        self.standardise = nn.Sequential(
            LastDimBatchNorm(feature_dim, affine=False), FastDropout(spec.trunk.input_dropout)
        )
        layers: list[nn.Module] = []
        for in_dim, out_dim in pairwise((feature_dim, *spec.trunk.widths)):
            layers += [
                nn.Linear(in_dim, out_dim, bias=False),
                LastDimBatchNorm(out_dim),
                nn.LeakyReLU(),
            ]
        layers.append(FastDropout(spec.trunk.dropout))
        self.head = instantiate_subclass(Head, spec.head, trunk_dim, prior)
        uncertainty = spec.uncertainty
        self.spread = _make_std_branch(trunk_dim, uncertainty.spread_width) if uncertainty else None
        if uncertainty and uncertainty.method:
            method = instantiate_subclass(UncertaintyMethod, uncertainty.method)
            layers = [method.replace_layer(layer, trunk_dim) for layer in layers]
        self.trunk = nn.Sequential(*layers)

    def sample_noise(self) -> None:
        """Fix the noise of the T Monte Carlo samples. Until then, eval mode is noise-free."""
        for layer in self.trunk:
            if isinstance(layer, StochasticLayer) and self.spec.uncertainty:
                layer.sample_noise(self.spec.uncertainty.samples)

    def forward(self, features: Tensor) -> RegressorOutput:
        """Estimate ages from `[batch, views, feature_dim]`."""
        view_count = features.shape[1]
        hidden = self.trunk(self.standardise(features.flatten(0, 1))[None])
        pooled = self.head.pool(hidden.reshape(-1, view_count, hidden.shape[-1]))
        outputs = self.head(pooled)
        mean, variance = self.head.estimate(outputs)
        if self.spread is None:
            return RegressorOutput(outputs, mean, variance.detach().sqrt())
        return RegressorOutput(outputs, mean, MIN_STD + STD_SCALE * self.spread(pooled)[:, 0])

    def sample(self, features: Tensor) -> Estimate:
        """Return μ and σ² of each Monte Carlo sample, both `[T, batch]`."""
        _, mean, std = self(features)
        batch_size = features.shape[0]
        return Estimate(mean.reshape(-1, batch_size), std.square().reshape(-1, batch_size))


def _make_std_branch(input_dim: int, hidden_dim: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, 1), nn.Softplus()
    )


class VarianceDecomposition(NamedTuple):
    """Moments over the Monte Carlo samples, each `[batch]`."""

    mean: Tensor  # E[μ], in years
    aleatoric_var: Tensor  # E[σ²], in years²
    epistemic_var: Tensor  # Var[μ], in years²


def decompose_variance(samples: list[Estimate]) -> VarianceDecomposition:
    """Apply the law of total variance (the uncertainty paper's Eq. 1).

    Args:
        samples: The result of `Regressor.sample` for each ensemble member. All are pooled.
    """
    means = torch.cat([member.mean for member in samples])
    variances = torch.cat([member.variance for member in samples])
    return VarianceDecomposition(means.mean(0), variances.mean(0), means.var(0, correction=0))
