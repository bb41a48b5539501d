"""The cluster bootstrap, for samples of one subject that are not independent."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

RESAMPLE_COUNT = 2000
CHUNK_COUNT = 20  # bounds the memory of the resampled indices
CONFIDENCE = 0.95


class BootstrapResult(NamedTuple):
    """A mean and its `CONFIDENCE` interval, which is NaN with fewer than two clusters."""

    mean: float
    low: float
    high: float
    standard_error: float
    cluster_count: int


def bootstrap_mean(
    values: ArrayLike, cluster_ids: ArrayLike, weights: np.ndarray | None = None
) -> BootstrapResult:
    """Return the mean of `values`, with a percentile interval from resampling whole clusters.

    Args:
        values: `[samples]`.
        cluster_ids: `[samples]`, equal for the samples of one subject or duplicate image.
        weights: `[samples]`, or None for equal weights.
    """
    indices, clusters = pd.factorize(np.asarray(cluster_ids))
    weights = np.ones(len(indices)) if weights is None else weights
    totals = np.bincount(indices, weights * np.asarray(values, float))
    sizes, cluster_count = np.bincount(indices, weights), len(clusters)
    mean = float(totals.sum() / sizes.sum())
    if cluster_count < 2:
        return BootstrapResult(mean, np.nan, np.nan, np.nan, cluster_count)
    rng, shape = np.random.default_rng(0), (RESAMPLE_COUNT // CHUNK_COUNT, cluster_count)
    chunks = (rng.integers(cluster_count, size=shape) for _ in range(CHUNK_COUNT))
    means = np.concatenate([totals[chunk].sum(1) / sizes[chunk].sum(1) for chunk in chunks])
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return BootstrapResult(mean, float(low), float(high), float(means.std(ddof=1)), cluster_count)
