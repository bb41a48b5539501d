"""Scalar metrics of a prediction table, under the keys of `metrics.json`."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from torch import Tensor
from torchmetrics import (
    MeanAbsoluteError,
    MeanMetric,
    MeanSquaredError,
    MetricCollection,
    R2Score,
)

from relage.age_labels import ROUNDING_MARGIN, compute_errors, get_age_bounds, has_age_ranges
from relage.evaluation.bootstrap import BootstrapResult, bootstrap_mean
from relage.evaluation.calibration import (
    compute_predicted_std,
    compute_risk_coverage,
    compute_widths,
    is_covered,
    is_open_ended,
    is_overlapping,
)
from relage.evaluation.folds import (
    compute_fold_weights,
    has_overlapping_folds,
    select_distinct_samples,
)
from relage.nets.age_range import AgeRange
from relage.nets.censoring import compute_range_nll


class ErrorMetric(NamedTuple):
    """The names of the mean absolute error, and of its decrease by the DAR."""

    key: str
    label: str
    gain_key: str


MAE = ErrorMetric("mae", "MAE", "gain")
RANGE_ERROR = ErrorMetric("range_error", "range error", "range_gain")  # 0 within a label's range


class CumulativeScore(MeanMetric):
    """The fraction of samples whose absolute error is at most `years`."""

    def __init__(self, years: float) -> None:
        super().__init__()
        self.years = years

    def update(self, preds: Tensor, target: Tensor) -> None:  # type: ignore[override]
        super().update((preds - target).abs() <= self.years)


def select_error_metric(samples: pd.DataFrame) -> ErrorMetric:
    """Return `RANGE_ERROR` if any label is a range, since the MAE is unknown then."""
    return RANGE_ERROR if has_age_ranges(samples) else MAE


def compute_absolute_errors(predictions: pd.DataFrame, column: str = "estimate") -> pd.Series:
    """Return the distance from the estimates in `column` to each age or range, in years."""
    return compute_errors(predictions, column).abs()


def get_round_columns(predictions: pd.DataFrame) -> list[str]:
    """Return the names of the columns that hold each DAR round's estimate."""
    return list(predictions.filter(regex=r"^round\d+_estimate$"))


def bootstrap_split_mean(values: pd.Series, predictions: pd.DataFrame) -> BootstrapResult:
    """Return the mean of `values` over one split's `predictions`, averaging overlapping folds."""
    return bootstrap_mean(values, predictions["group"], compute_fold_weights(predictions))


def compute_metrics(
    predictions: pd.DataFrame, age_range: AgeRange | None = None
) -> dict[str, float]:
    """Return the metrics `valid/<name>` and `test/<name>`, omitting those that are undefined.

    A split's folds are pooled if they are disjoint, and averaged if they overlap. Overlapping test
    folds add `fold<n>/<split>/<name>`, and the standard deviation `<split>/<name>_fold_std`.
    `age_range` limits the width of open-ended intervals, as in `compute_widths`.
    If any label is a range, the metrics that compare with labels start with `range_` or `exact_`.
    """
    metrics: dict[str, float] = {}
    predictions = predictions.assign(width=compute_widths(predictions, age_range))
    error = select_error_metric(predictions)
    has_fold_keys = has_overlapping_folds(predictions[predictions["split"] == "test"])
    for split in ("valid", "test"):
        rows = predictions[predictions["split"] == split]
        if rows.empty:
            continue
        is_averaged = has_overlapping_folds(rows)
        by_fold = _compute_by_fold(rows, error) if is_averaged or has_fold_keys else pd.DataFrame()
        values = by_fold.mean().to_dict() if is_averaged else _compute_point_metrics(rows, error)
        values |= _compute_intervals(rows, error) | {"count": len(select_distinct_samples(rows))}
        metrics |= {f"{split}/{name}": value for name, value in values.items()}
        if has_fold_keys:
            stds = by_fold.drop(columns="count").std()
            metrics |= {f"{split}/{name}_fold_std": std for name, std in stds.items()}
            for fold, values in by_fold.to_dict("index").items():
                metrics |= {f"fold{fold}/{split}/{name}": value for name, value in values.items()}
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def drop_fold_metrics(metrics: dict[str, float]) -> dict[str, float]:
    """Return `metrics` without the `fold<n>/` keys."""
    return {name: value for name, value in metrics.items() if not name.startswith("fold")}


def _compute_by_fold(predictions: pd.DataFrame, error: ErrorMetric) -> pd.DataFrame:
    folds = predictions.groupby("fold")
    metrics = {fold: _compute_point_metrics(rows, error) for fold, rows in folds}
    return pd.DataFrame.from_dict(metrics, orient="index").assign(count=folds.size())


def _compute_point_metrics(predictions: pd.DataFrame, error: ErrorMetric) -> dict[str, float]:
    if error is MAE:
        metrics = _compute_accuracy(predictions) | _compute_uncertainty(predictions)
    else:
        metrics = _compute_range_metrics(predictions)
    metrics |= _compute_refinement(predictions, error) | _compute_dispersion(predictions)
    return {name: float(value) for name, value in metrics.items()}


def _compute_range_metrics(predictions: pd.DataFrame) -> dict[str, float]:
    errors, std = compute_absolute_errors(predictions), compute_predicted_std(predictions)
    is_range = predictions["age"].isna()
    arrays = predictions["estimate"].to_numpy(), std.to_numpy(), get_age_bounds(predictions)
    nlls = pd.Series(compute_range_nll(*map(torch.tensor, arrays)).numpy(), predictions.index)
    metrics = {
        "range_error": errors.mean(),
        "range_accuracy": (errors[is_range] <= ROUNDING_MARGIN).mean(),
        "range_nll": nlls[is_range].mean(),
        "range_coverage": is_covered(predictions).mean(),
        "range_overlap": is_overlapping(predictions).mean(),
        "range_aurc": compute_risk_coverage(predictions)["mae"].mean(),
        "range_error_correlation": _compute_rank_correlation(std, errors),
    }
    if len(exact := predictions[~is_range]):
        values = _compute_accuracy(exact) | _compute_uncertainty(exact) | {"count": len(exact)}
        metrics |= {f"exact_{name}": value for name, value in values.items()}
    return metrics


def _compute_intervals(predictions: pd.DataFrame, error: ErrorMetric) -> dict[str, float]:
    errors = compute_absolute_errors(predictions)
    mae = bootstrap_split_mean(errors, predictions)
    bounds = {f"{error.key}_low": mae.low, f"{error.key}_high": mae.high}
    if get_round_columns(predictions):
        gains = compute_absolute_errors(predictions, "bar_estimate") - errors
        gain = bootstrap_split_mean(gains, predictions)
        bounds |= {f"{error.gain_key}_low": gain.low, f"{error.gain_key}_high": gain.high}
    return bounds


def _compute_accuracy(predictions: pd.DataFrame) -> dict[str, float]:
    metrics = MetricCollection(
        {
            "mae": MeanAbsoluteError(),
            "rmse": MeanSquaredError(squared=False),
            "cs5": CumulativeScore(5),
            **({"r2": R2Score()} if len(predictions) > 1 else {}),
        },
        compute_groups=False,
    )
    metrics.update(
        *(torch.tensor(predictions[name].to_numpy(float)) for name in ("estimate", "age"))
    )
    return metrics.compute()


def _compute_refinement(predictions: pd.DataFrame, error: ErrorMetric) -> dict[str, float]:
    round_columns = get_round_columns(predictions)
    metrics = {
        column.replace("estimate", error.key): compute_absolute_errors(predictions, column).mean()
        for column in ["bar_estimate", *round_columns]
    }
    if round_columns:
        final_error = compute_absolute_errors(predictions).mean()
        metrics[error.gain_key] = metrics[f"bar_{error.key}"] - final_error
    return metrics | {"widened": predictions["widened"].mean()}


def _compute_dispersion(predictions: pd.DataFrame) -> dict[str, float]:
    metrics = {
        name: predictions[name].mean() for name in ("aleatoric_var", "epistemic_var", "width")
    }
    return metrics | {"open_fraction": is_open_ended(predictions).mean()}


def _compute_uncertainty(predictions: pd.DataFrame) -> dict[str, float]:
    errors, std = predictions["estimate"] - predictions["age"], compute_predicted_std(predictions)
    z = errors / std
    metrics = {
        "coverage": is_covered(predictions).mean(),
        "nll": -norm.logpdf(errors, scale=std).mean(),
        "crps": (std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)).mean(),
        "aurc": compute_risk_coverage(predictions)["mae"].mean(),
        "error_correlation": _compute_rank_correlation(std, errors.abs()),
    }
    if len(voted := predictions.dropna(subset="age_std")):
        # ChaLearn's ε-error. Where age_std is 0, any nonzero error counts as 1.
        vote_z = compute_absolute_errors(voted) / voted["age_std"].clip(lower=1e-9)
        metrics["epsilon_error"] = (1 - np.exp(-(vote_z**2) / 2)).mean()
        metrics["votes_var"] = (voted["age_std"] ** 2).mean()
        metrics["votes_correlation"] = _compute_rank_correlation(
            voted["aleatoric_var"], voted["age_std"]
        )
    return metrics


def _compute_rank_correlation(left: pd.Series, right: pd.Series) -> float:
    is_defined = min(left.nunique(), right.nunique()) > 1
    return left.corr(right, method="spearman") if is_defined else np.nan
