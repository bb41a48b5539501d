"""Distributions of the baseline's residual ε = estimate − true age, in years (Eq. 1)."""

from abc import ABC, abstractmethod

import numpy as np
from pydantic import NonNegativeInt
from scipy.special import softmax
from scipy.stats import gaussian_kde


class ErrorDistribution(ABC):
    """The base class of `errors.distribution` targets, constructed as `cls(errors, **options)`.

    `errors` holds the baseline's residuals, `[samples]`, out of fold or on the validation split.
    """

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` independent samples of ε."""


class KernelDensity(ErrorDistribution):
    """A Gaussian KDE with Silverman's bandwidth, truncated to ±`limit` on a 0.1-year grid."""

    def __init__(self, errors: np.ndarray, limit: NonNegativeInt) -> None:
        self.grid = np.linspace(-limit, limit, 20 * limit + 1)
        if np.ptp(errors) < 1e-6:  # the bandwidth would be 0, so use a point mass
            self.probabilities = softmax(-1e6 * np.abs(self.grid - errors[0]))
        else:
            self.probabilities = softmax(gaussian_kde(errors, "silverman").logpdf(self.grid))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.grid, count, p=self.probabilities)


class Uniform(ErrorDistribution):
    """The discrete uniform distribution from −`limit` to `limit`. It ignores `errors`."""

    def __init__(self, errors: np.ndarray, limit: NonNegativeInt) -> None:
        self.limit = limit

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(-self.limit, self.limit, count, endpoint=True)
