import numpy as np
import pandas as pd
import pytest
import torch

from relage.constants import MAX_AGE
from relage.nets.age_range import compute_age_range, infer_age_range, restrict_age_range
from relage.nets.conformal import ConformalInterval, compute_min_calibration_size
from relage.pipeline.predictions import CalibrationSizeError, apply_interval, fit_interval
from relage.settings.job import IntervalSettings

SETTINGS = IntervalSettings(level=0.9, min_band_faces=30)


def make_predictions(ages, estimates, quality_factor=1.0):
    columns = {"age": ages, "estimate": estimates, "aleatoric_var": 3.0, "epistemic_var": 1.0}
    return pd.DataFrame(columns).assign(quality_factor=quality_factor, split="calibration")


def make_bounds(ages):
    return ages[:, None].expand(-1, 2)


def compute_bounds(interval, estimates):
    estimates = torch.tensor(estimates, dtype=torch.float32)
    return interval(estimates, torch.ones_like(estimates), estimates)


@pytest.mark.parametrize("level", [0.8, 0.9])
def test_coverage_holds_overall_and_in_a_biased_band(level):
    """The scale is miscalibrated, and ages above 60 are underestimated."""
    torch.manual_seed(0)
    is_covered, is_old = [], []
    for _ in range(60):
        ages = 80 * torch.rand(1000)
        scales = 1 + torch.rand(1000)
        estimates = ages + 3 * scales * torch.randn(1000) - 6 * (ages > 60)
        interval = ConformalInterval()
        interval.calibrate(make_bounds(ages[:500]), estimates[:500], scales[:500], level, 20)
        lower, upper = interval(estimates[500:], scales[500:], estimates[500:])
        is_covered.append((lower <= ages[500:]) & (ages[500:] <= upper))
        is_old.append(ages[500:] > 60)
    is_covered, is_old = torch.cat(is_covered).float(), torch.cat(is_old)
    assert level - 0.005 < is_covered.mean() < level + 0.05  # a band may add a standard error
    assert is_covered[is_old].mean() > level - 0.015


@pytest.mark.parametrize("sample_count", [10, 30])
def test_coverage_holds_with_few_calibration_samples(sample_count):
    torch.manual_seed(0)
    coverages = []
    for _ in range(400):
        ages = 70 * torch.rand(300)
        estimates, scales = ages + (1 + ages / 10) * torch.randn(300), torch.ones(300)
        interval, known = ConformalInterval(), slice(sample_count)
        interval.calibrate(make_bounds(ages[known]), estimates[known], scales[known], 0.9, 30)
        lower, upper = interval(estimates, scales, estimates)
        coverages.append(((lower <= ages) & (ages <= upper))[sample_count:].float().mean())
    assert 0.89 < np.mean(coverages) < 0.93


def test_band_quantile_rises_within_its_standard_error():
    """One large error among 30 is above the band's quantile, but within its standard error."""
    ages, widths = torch.tensor([15.0] * 30 + [35.0] * 270), []
    for band_errors in ([0.5] * 30, [0.5] * 29 + [3.0]):
        interval, errors = ConformalInterval(), torch.tensor(band_errors + [2.0] * 270)
        interval.calibrate(make_bounds(ages), ages + errors, torch.ones(300), 0.9, 30)
        lower, upper = compute_bounds(interval, [15.5, 35.5])
        widths.append((upper - lower).tolist())
    assert widths[0] == pytest.approx([1, 4], abs=0.05)
    assert widths[1][0] > 2


def test_interval_follows_the_error_within_a_band():
    ages = torch.arange(13.0).repeat(200)
    interval, signs = ConformalInterval(), torch.tensor([1.0, -1.0]).repeat(1300)
    interval.calibrate(
        make_bounds(ages), ages + signs * (0.2 + ages / 6), torch.ones(2600), 0.9, 30
    )
    lower, upper = compute_bounds(interval, [2, 10])
    assert (upper - lower)[0] < 0.5 * (upper - lower)[1]


def test_interval_around_another_center_includes_the_estimate():
    interval = ConformalInterval()
    interval.quantiles.fill_(2)
    lower, upper = interval(torch.tensor([31.0, 35.0]), torch.ones(2), torch.tensor([30.0, 30.0]))
    assert (lower.tolist(), upper.tolist()) == ([28, 28], [32, 35])


def test_min_calibration_size():
    assert [compute_min_calibration_size(level) for level in (0.8, 0.9, 0.95)] == [4, 9, 19]


@pytest.mark.parametrize(
    ("train_ages", "calibration_ages", "expected"),
    [
        (np.repeat(range(21, 81), 20), np.repeat(range(1, 91), 5), (21, 80)),
        (np.repeat(range(1, 91), 20), np.repeat(range(30, 61), 5), (30, 60)),
        ([*np.repeat(range(21, 81), 20), 12, 15, 90], [], (21, 80)),
        (np.repeat([*range(1, 6), *range(25, 81)], 20), [], (25, 80)),
    ],
    ids=["train_limits", "calibration_limits", "outliers", "gap"],
)
def test_age_range_needs_enough_samples_in_both_splits(train_ages, calibration_ages, expected):
    assert compute_age_range(np.array(train_ages), np.array(calibration_ages)) == expected


def test_recalibration_cannot_extend_the_age_range():
    assert restrict_age_range((21, 80), np.arange(5.0, 61)) == (21, 60)


@pytest.mark.parametrize(
    ("age_range", "estimate", "expected"),
    [
        ((15, 100), 26, (0, 32)),
        ((15, 100), 28, (22, 34)),
        ((21, 100), 70, (0, 76)),
        ((1, 17), 2, (0, MAX_AGE)),
        ((1, 80), 72, (66, MAX_AGE)),
        ((1, 80), 60, (54, 66)),
        ((1, 80), 9, (3, 15)),
    ],
)
def test_bound_opens_only_near_an_unsupported_age(age_range, estimate, expected):
    interval = ConformalInterval(age_range)
    interval.quantiles.fill_(6)
    assert torch.cat(compute_bounds(interval, [estimate])).tolist() == list(expected)


@pytest.mark.parametrize(
    ("band_quantiles", "expected"),
    [([2, 2, 2, 3, 4, 5, 6], (20, MAX_AGE)), ([1, 2, 2, 2, 2, 2, 2], (0, 20)), ([2] * 7, None)],
)
def test_age_range_is_inferred_from_merged_bands_of_format_1(band_quantiles, expected):
    assert infer_age_range(np.array(band_quantiles)) == expected


def test_calibration_absorbs_a_common_quality_factor_and_keeps_its_input():
    ages = np.full(100, 35.0)
    predictions = make_predictions(ages, ages + 2, quality_factor=1.5)
    predictions.loc[0, ["split", "quality_factor"]] = "test", 3.0
    original = predictions.copy()
    result = apply_interval(predictions, fit_interval(predictions[1:], SETTINGS, (0, 100)))
    assert (result["upper"] - result["lower"])[:2].tolist() == pytest.approx([8, 4])
    pd.testing.assert_frame_equal(predictions, original)


def test_small_calibration_split_gives_no_interval():
    with pytest.raises(CalibrationSizeError, match="needs 9"):
        fit_interval(make_predictions([30] * 8, [31] * 8), SETTINGS, (0, 100))
