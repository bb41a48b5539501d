"""The ages that a model supports, and intervals that exclude no age outside that range."""

import math
from typing import TYPE_CHECKING

import numpy as np

from relage.constants import BAND_STARTS, MAX_AGE

if TYPE_CHECKING:
    from torch import Tensor

AgeRange = tuple[float, float]  # the lowest and highest supported age, in years

# Each limit needs this fraction of a split at or beyond it, or the split's maximum count below.
TAIL_FRACTION = 0.01
MAX_TRAIN_TAIL_COUNT, MAX_CALIBRATION_TAIL_COUNT = 10, 3
MAX_TRAIN_GAP = 12  # years without a training sample; labels may be the midpoints of decades
ADULT_AGE, LIFESPAN = 18, 100  # years
# Fractions of the unsupported years beyond a limit. Passing a minor is the more costly error.
LOWER_MARGIN_FRACTION, UPPER_MARGIN_FRACTION = 0.4, 0.25


def compute_age_range(train_ages: np.ndarray, calibration_ages: np.ndarray) -> AgeRange:
    """Return the range with enough training and calibration samples.

    Labels are ages in years, `[samples]`, or the bounds of ranges, `[samples, 2]`. A range counts
    only up to its inner bound, since its samples may all have that age.

    Args:
        train_ages: Labels. A gap above `MAX_TRAIN_GAP` divides them into segments, of
            which only the largest counts.
        calibration_ages: Labels; empty for a model without an interval.
    """
    bounds = _convert_to_bounds(train_ages)
    bounds = bounds[bounds[:, 0].argsort()]
    gaps = bounds[1:, 0] - np.maximum.accumulate(bounds[:-1, 1])
    segments = np.split(bounds, np.flatnonzero(gaps > MAX_TRAIN_GAP) + 1)
    train_range = _trim_tails(max(segments, key=len), MAX_TRAIN_TAIL_COUNT)
    return restrict_age_range(train_range, calibration_ages)


def restrict_age_range(age_range: AgeRange | None, calibration_ages: np.ndarray) -> AgeRange:
    """Return the part of `age_range` with enough calibration samples. None means all ages."""
    lowest, highest = age_range or (0.0, float(MAX_AGE))
    limits = _trim_tails(_convert_to_bounds(calibration_ages), MAX_CALIBRATION_TAIL_COUNT)
    lower, upper = np.clip(limits, lowest, highest).tolist()
    return lower, upper


def infer_age_range(band_quantiles: np.ndarray) -> AgeRange | None:
    """Estimate the range from an interval's quantiles alone, or return None if they do not tell.

    An age band without calibration samples is merged with an adjacent band and has its quantile.
    So among the equal quantiles at either end, only the innermost band is known to have samples.
    """
    changes = np.flatnonzero(np.diff(band_quantiles))
    if not len(changes):
        return None
    edges = (*BAND_STARTS, MAX_AGE)
    return float(edges[changes[0]]), float(edges[changes[-1] + 2])


def extend_unsupported_bounds(
    lower: Tensor, upper: Tensor, age_range: AgeRange
) -> tuple[Tensor, Tensor]:
    """Set bounds near or beyond a limit of `age_range` to 0 or `MAX_AGE`.

    A model maps an unsupported age into its range, and the farther the age is outside, the
    farther inside it can land. So the margin grows with the unsupported years beyond the limit.
    A model without minors in its range gives no lower bound at all, since no margin can ensure
    that it never passes one. Without adults, the upper margin already covers every bound.
    """
    lowest, highest = age_range
    lower_threshold = lowest + LOWER_MARGIN_FRACTION * lowest if lowest < ADULT_AGE else math.inf
    upper_threshold = highest - UPPER_MARGIN_FRACTION * max(LIFESPAN - highest, 0)
    return (
        lower.masked_fill(lower < lower_threshold, 0),
        upper.masked_fill(upper > upper_threshold, MAX_AGE),
    )


def _convert_to_bounds(labels: np.ndarray) -> np.ndarray:
    return labels if labels.ndim == 2 else np.stack([labels, labels], axis=1)


def _trim_tails(bounds: np.ndarray, max_tail_count: int) -> AgeRange:
    if not len(bounds):
        return 0.0, float(MAX_AGE)
    tail_count = min(math.ceil(TAIL_FRACTION * len(bounds)), max_tail_count)
    lower_bounds, upper_bounds = np.sort(bounds, axis=0).T
    lowest = float(upper_bounds[tail_count - 1])
    return lowest, max(lowest, float(lower_bounds[-tail_count]))
