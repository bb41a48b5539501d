"""Conformal intervals, calibrated for each age band.

An age y is plausible if |y − estimate| ≤ q(y) × scale, and the interval spans all plausible ages.
q(y) is the typical scaled error near y, times a conformal quantile from the samples of y's band.
Coverage then holds within each band, so it survives a test set that is older or younger. A small
band can underestimate its quantile, which so moves toward the overall one by up to its rank's
standard error.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from relage.constants import BAND_STARTS, MAX_AGE
from relage.nets.age_range import AgeRange, extend_unsupported_bounds

MIN_SCALE = 0.1  # years
QUANTILE_STANDARD_ERRORS = 1.0
VARIANCE_PER_YEAR = 0.5  # years² per year of the estimate
SMOOTHING_BANDWIDTH = 0.5  # in units of `warp_ages`: 2 years at age 2, and 8 years at age 60
PRIOR_SAMPLE_COUNT = 15  # the weight of the overall error in the typical error near an age


def compute_min_calibration_size(level: float) -> int:
    """Return the sample count below which the conformal quantile at `level` is infinite."""
    return math.ceil(round(level / (1 - level), 9))


def warp_ages(ages: Tensor) -> Tensor:
    """Map years to a scale on which the errors have a similar size at all ages."""
    return (ages + 2).sqrt()


def compute_error_scale(aleatoric_var: Tensor, estimates: Tensor, quality_factor: Tensor) -> Tensor:
    """Return a face's expected error up to a factor, in years.

    The learned variance is noisy, so a term that grows with age steadies it. The epistemic variance
    is left out: an ensemble's is larger than that of the single members that calibrate it.
    """
    variances = aleatoric_var + VARIANCE_PER_YEAR * estimates
    return quality_factor * variances.sqrt().clamp(min=MIN_SCALE)


def select_worst_case_ages(bounds: Tensor, estimates: Tensor) -> tuple[Tensor, Tensor]:
    """Return sample indices and ages that calibrate an interval for any true age in `bounds`.

    A label yields one age for each band that it overlaps: the farthest from the estimate. An
    open-ended range yields only its start, because an upper bound that reaches the oldest labels
    becomes `MAX_AGE`.

    Args:
        bounds: The labels' inclusive bounds, [samples, 2], which are equal for an exact age.
        estimates: [samples], in years.
    """
    edges = bounds.new_tensor([*BAND_STARTS, math.inf])
    lower, upper = bounds[:, :1], bounds[:, 1:]
    upper = upper.where(upper < MAX_AGE, lower)
    overlaps = (lower < edges[1:]) & (upper >= edges[:-1])
    lower = lower.maximum(edges[:-1])
    upper = upper.where(upper < edges[1:], edges[1:] - 1).maximum(lower)
    farthest = lower.where(estimates[:, None] > (lower + upper) / 2, upper)
    return overlaps.nonzero()[:, 0], farthest[overlaps]


class ConformalInterval(nn.Module):
    """Maps estimates and error scales to interval bounds.

    Args:
        age_range: The supported ages. A bound near one of its limits becomes 0 or `MAX_AGE`.
            With None, no bound does.
    """

    edges: Tensor
    quantiles: Tensor

    def __init__(self, age_range: AgeRange | None = None) -> None:
        super().__init__()
        self.age_range = age_range
        self.register_buffer("edges", torch.arange(MAX_AGE + 1.0))
        self.register_buffer("quantiles", torch.zeros(MAX_AGE))  # q for each year of age

    def calibrate(
        self, bounds: Tensor, estimates: Tensor, scales: Tensor, level: float, min_band_size: int
    ) -> None:
        """Fit q to samples that the model was not trained on.

        Args:
            bounds: The labels' inclusive bounds, [samples, 2], in years.
            estimates: The model's estimates, [samples], in years.
            scales: From `compute_error_scale`, [samples].
            level: The target coverage, between 0 and 1.
            min_band_size: A band with fewer samples is merged with an adjacent band.
        """
        indices, ages = select_worst_case_ages(bounds, estimates)
        errors, years = (ages - estimates[indices]).abs() / scales[indices], ages.long()
        typical_errors, scores = _normalize_by_age(errors, years.clamp(max=MAX_AGE - 1))
        band_edges = [*BAND_STARTS, MAX_AGE]
        bands = torch.bucketize(years, torch.tensor(BAND_STARTS[1:]), right=True)
        counts = bands.bincount(minlength=len(BAND_STARTS)).tolist()
        min_count = max(min_band_size, compute_min_calibration_size(level))
        for start, stop in _merge_small_bands(counts, min_count):
            band_scores = scores[(bands >= start) & (bands < stop)]
            quantile = _compute_quantile(scores, level).clamp(
                _compute_quantile(band_scores, level),
                _compute_quantile(band_scores, level, QUANTILE_STANDARD_ERRORS),
            )
            span = slice(band_edges[start], band_edges[stop])
            self.quantiles[span] = quantile * typical_errors[span]

    def forward(self, estimates: Tensor, scales: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lower and upper bounds. All tensors are [batch], in years.

        Args:
            estimates: The final estimates, which the bounds include.
            centers: The kind of estimate that was calibrated.
        """
        centers, half_widths = centers[:, None], scales[:, None] * self.quantiles
        year_lower = torch.maximum(centers - half_widths, self.edges[:-1])
        year_upper = torch.minimum(centers + half_widths, self.edges[1:])
        is_plausible = year_lower <= year_upper
        lower = year_lower.where(is_plausible, centers).amin(1).minimum(estimates)
        upper = year_upper.where(is_plausible, centers).amax(1).maximum(estimates)
        if self.age_range is None:
            return lower, upper
        return extend_unsupported_bounds(lower, upper, self.age_range)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        """Format 1 stores one quantile per band, which is repeated for each of its years."""
        if (edges := state.get(f"{prefix}edges")) is not None and len(edges) < len(self.edges):
            key = f"{prefix}quantiles"
            state |= {
                key: state[key].repeat_interleave(edges.diff().long()),
                f"{prefix}edges": self.edges,
            }
        super()._load_from_state_dict(state, prefix, *arguments)


def _normalize_by_age(errors: Tensor, years: Tensor) -> tuple[Tensor, Tensor]:
    """Return the typical error at each year of age, and `errors` in units of it.

    Each unit is a leave-one-out mean, so that a score is comparable with a new sample's.
    """
    positions = warp_ages(torch.arange(float(MAX_AGE)))
    kernel = (-0.5 * ((positions[:, None] - positions) / SMOOTHING_BANDWIDTH).square()).exp()
    prior_total = PRIOR_SAMPLE_COUNT * errors.mean().clamp(min=1e-6)
    totals = kernel @ years.bincount(errors, MAX_AGE) + prior_total
    counts = kernel @ years.bincount(minlength=MAX_AGE).float() + PRIOR_SAMPLE_COUNT
    return totals / counts, errors * (counts[years] - 1) / (totals[years] - errors)


def _compute_quantile(scores: Tensor, level: float, standard_errors: float = 0.0) -> Tensor:
    count = len(scores)
    rank = (count + 1) * level + standard_errors * math.sqrt(count * level * (1 - level))
    return scores.sort().values[min(math.ceil(round(rank, 9)), count) - 1]


def _merge_small_bands(counts: list[int], min_count: int) -> list[tuple[int, int]]:
    """Return (start, stop) indices of merged bands of `min_count` samples, the oldest first."""
    spans, stop = [], len(counts)
    for start in reversed(range(len(counts))):
        if start == 0 or min(sum(counts[start:stop]), sum(counts[:start])) >= min_count:
            spans.append((start, stop))
            stop = start
    return spans
