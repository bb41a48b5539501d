"""The interface of an age head: a forward pass, a loss, and an estimate with a variance."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from relage.settings.training import Distance


class AgePrior(NamedTuple):
    """The mean and standard deviation of the training ages, in years."""

    mean: float = 30.0
    std: float = 15.0


class Estimate(NamedTuple):
    """The first two moments of a predicted age distribution."""

    mean: Tensor  # [batch], in years
    variance: Tensor  # [batch], in years²


class Head(nn.Module, ABC):
    """The base class of `head` targets, which are constructed as `Head(width, prior, **options)`.

    `width` is the trunk's output dimension, and `options` are the other keys of the config.
    `prior` is an `AgePrior` for initialization. A saved model is rebuilt with the default prior, so
    a head that needs its values later must store them in a buffer.

    Attributes:
        attributes: The label columns that the loss needs, such as `("gender",)`. `loss` receives
            each as a keyword argument: an int64 tensor `[batch]` with the index of the sample's
            value among the sorted distinct training values, or -1 if it is missing or unseen.
    """

    attributes: tuple[str, ...] = ()

    def check_class_count(self, attribute: str, count: int) -> None:
        """Raise `RelageError` before training if one of `attributes` has too many values."""

    def pool(self, views: Tensor) -> Tensor:
        """Reduce `[batch, views, width]` to `[batch, width]`."""
        return views.mean(1)

    @abstractmethod
    def forward(self, features: Tensor) -> Tensor:
        """Map `[batch, width]` to the outputs, `[batch, ...]`, that `loss` and `estimate` take."""

    @abstractmethod
    def loss(self, outputs: Tensor, ages: Tensor) -> Tensor:
        """Return the batch's mean loss as a scalar.

        `ages` is `[batch]`, in years. For a label that is a range, it holds an age that was sampled
        within the range, from a Gaussian around the result of `estimate`.
        """

    @abstractmethod
    def estimate(self, outputs: Tensor) -> Estimate:
        """Return the predicted age and its variance."""


def compute_regression_loss(errors: Tensor, distance: Distance) -> Tensor:
    """Return the mean squared, absolute or Huber loss of `errors`. Huber's δ is one year."""
    if distance == "huber":
        return F.huber_loss(errors, torch.zeros_like(errors))
    return (errors.square() if distance == "squared" else errors.abs()).mean()
