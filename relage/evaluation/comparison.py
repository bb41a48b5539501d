"""Paired comparison of two methods, with the variance of both the test set and the seed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import t as student

from relage.evaluation.bootstrap import CONFIDENCE, bootstrap_mean

MIN_SEED_COUNT = 3


class PairedDifference(NamedTuple):
    """A difference in MAE and its confidence interval, in years. Negative is better."""

    mean: float
    low: float
    high: float
    verdict: str


def compare_paired_errors(
    differences: np.ndarray, cluster_ids: ArrayLike, weights: np.ndarray | None = None
) -> PairedDifference:
    """Test whether the mean of paired differences in absolute error is zero.

    Args:
        differences: `[seeds, samples]`, in years.
        cluster_ids: `[samples]`, as in `bootstrap_mean`.
        weights: `[samples]`, or None for equal weights.
    """
    if not differences.any():
        return PairedDifference(0.0, 0.0, 0.0, "identical")
    bootstrap = bootstrap_mean(differences.mean(0), cluster_ids, weights)
    mean, seed_count = bootstrap.mean, len(differences)
    if seed_count < MIN_SEED_COUNT or bootstrap.cluster_count < 2:
        verdict = f"inconclusive (needs {MIN_SEED_COUNT} seeds)"
        return PairedDifference(mean, bootstrap.low, bootstrap.high, verdict)
    seed_variance = np.average(differences, axis=1, weights=weights).var(ddof=1) / seed_count
    variances = np.array([bootstrap.standard_error**2, seed_variance]).clip(min=1e-18)
    # The Welch-Satterthwaite equation for a sum of two variances.
    component_degrees = bootstrap.cluster_count - 1, seed_count - 1
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / component_degrees).sum()
    critical = student.ppf((1 + CONFIDENCE) / 2, degrees_of_freedom)
    half_width = float(critical * np.sqrt(variances.sum()))
    verdict = "better" if mean < -half_width else "worse" if mean > half_width else "inconclusive"
    return PairedDifference(mean, mean - half_width, mean + half_width, verdict)
