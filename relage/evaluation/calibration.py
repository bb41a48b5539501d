"""Calibration of the prediction intervals and of the predicted variances."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from relage.age_labels import compute_errors, get_age_bounds
from relage.constants import MAX_AGE
from relage.evaluation.bands import assign_age_bands
from relage.evaluation.proportions import compute_proportion_ci
from relage.nets.age_range import AgeRange


def compute_predicted_std(predictions: pd.DataFrame) -> pd.Series:
    """Return the standard deviation of the total predicted variance, in years."""
    return np.sqrt(predictions["aleatoric_var"] + predictions["epistemic_var"]).clip(lower=1e-3)


def is_covered(predictions: pd.DataFrame) -> pd.Series:
    """Return 1 where the interval contains the whole label, 0 where not, and NaN without one."""
    lower, upper = get_age_bounds(predictions).T
    is_inside = (predictions["lower"] <= lower) & (predictions["upper"] >= upper)
    return is_inside.astype(float).where(predictions["lower"].notna())


def is_overlapping(predictions: pd.DataFrame) -> pd.Series:
    """Like `is_covered`, but one age in common with the label's range suffices."""
    lower, upper = get_age_bounds(predictions).T
    has_common_age = (predictions["lower"] <= upper) & (predictions["upper"] >= lower)
    return has_common_age.astype(float).where(predictions["lower"].notna())


def compute_widths(predictions: pd.DataFrame, age_range: AgeRange | None) -> pd.Series:
    """Return each interval's width in years. An open end counts up to the end of `age_range`."""
    lower, upper, estimates = predictions["lower"], predictions["upper"], predictions["estimate"]
    if age_range:
        lower = lower.mask(lower <= 0, estimates.clip(upper=age_range[0]))
        upper = upper.mask(upper >= MAX_AGE, estimates.clip(lower=age_range[1]))
    return upper - lower


def is_open_ended(predictions: pd.DataFrame) -> pd.Series:
    """Return 1 where a bound is 0 or `MAX_AGE`, 0 where neither is, and NaN without an interval."""
    is_open = (predictions["lower"] <= 0) | (predictions["upper"] >= MAX_AGE)
    return is_open.astype(float).where(predictions["lower"].notna())


def compute_coverage_by_band(predictions: pd.DataFrame, age_range: AgeRange | None) -> pd.DataFrame:
    """Return the coverage and the mean interval width in years, with a row per age band."""
    predictions = predictions[predictions["lower"].notna()]
    rows = []
    for band, members in predictions.groupby(assign_age_bands(predictions), observed=True):
        coverage = compute_proportion_ci(is_covered(members), members["group"])
        counts = len(members), members["group"].nunique()
        width = compute_widths(members, age_range).mean()
        rows.append((band, *counts, *(100 * fraction for fraction in coverage), width))
    columns = ["age band", "samples", "subjects", "coverage %", "low %", "high %", "mean width"]
    return pd.DataFrame(rows, columns=columns)


def compute_calibration_curve(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the coverage of Gaussian intervals at each level, before conformal calibration."""
    levels = np.linspace(0, 0.99, 34)
    errors = (predictions["estimate"] - predictions["age"]).abs()
    z_scores = (errors / compute_predicted_std(predictions)).to_numpy()
    coverage = (z_scores[:, None] <= norm.ppf((1 + levels) / 2)).mean(0)
    return pd.DataFrame({"level": levels, "coverage": coverage})


def compute_risk_coverage(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the MAE of each fraction of the samples, taken in order of increasing variance."""
    errors = compute_errors(predictions).abs().to_numpy()
    counts = np.arange(1, len(predictions) + 1)
    order = np.argsort(compute_predicted_std(predictions).to_numpy(), kind="stable")
    return pd.DataFrame({"fraction": counts / len(errors), "mae": errors[order].cumsum() / counts})


def compute_error_by_uncertainty(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the predicted standard deviation and the RMSE in each decile of the former."""
    std, errors = compute_predicted_std(predictions), predictions["estimate"] - predictions["age"]
    deciles = 10 * (std.rank(method="first") - 1) // len(std)
    return np.sqrt(pd.DataFrame({"std": std**2, "rmse": errors**2}).groupby(deciles).mean())
