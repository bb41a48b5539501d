"""The prediction table: one row per sample, with the same columns for every method."""

import numpy as np
import pandas as pd
import torch

from relage.age_labels import get_age_bounds
from relage.columns import LABEL_COLUMNS, LEADING_COLUMNS, is_estimate_column, list_range_columns
from relage.errors import RelageError
from relage.nets.age_range import AgeRange
from relage.nets.conformal import (
    ConformalInterval,
    compute_error_scale,
    compute_min_calibration_size,
)
from relage.settings.job import IntervalSettings


def build_prediction_table(
    samples: pd.DataFrame, attributes: list[str], scores: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Join the labels and `attributes` of `samples` with the model's outputs in `scores`."""
    outputs = [name for name in scores if is_estimate_column(name)]
    labels = [*list_range_columns(samples), *LABEL_COLUMNS, *attributes]
    predictions = samples[labels].assign(**{name: scores[name].astype(float) for name in outputs})
    trailing_columns = [name for name in [*outputs, *labels] if name not in LEADING_COLUMNS]
    return predictions[[*LEADING_COLUMNS, *trailing_columns]]


def fill_nearest_ages(predictions: pd.DataFrame) -> pd.DataFrame:
    """Set the `age` of each range to that nearest to the estimate, to rank samples by error."""
    ages = predictions["estimate"].to_numpy().clip(*get_age_bounds(predictions).T)
    return predictions.assign(age=ages)


def select_ages(samples: pd.DataFrame, split: str) -> np.ndarray:
    """Return the bounds of one split's age labels, `[samples, 2]`."""
    return get_age_bounds(samples[samples["split"] == split])


class CalibrationSizeError(RelageError):
    """There are too few samples for an interval at the configured level."""


def fit_interval(
    calibration_rows: pd.DataFrame,
    settings: IntervalSettings,
    age_range: AgeRange,
    center: str = "estimate",
) -> ConformalInterval:
    """Calibrate on the errors of column `center`, for samples that did not train the model."""
    if len(calibration_rows) < (min_count := compute_min_calibration_size(settings.level)):
        raise CalibrationSizeError(
            f"There are no intervals: there are {len(calibration_rows)} samples to calibrate on, "
            f"and a level of {100 * settings.level:g}% needs {min_count}."
        )
    _, scales, centers = _select_interval_inputs(calibration_rows, center)
    bounds = torch.tensor(get_age_bounds(calibration_rows), dtype=torch.float32)
    interval = ConformalInterval(age_range)
    interval.calibrate(bounds, centers, scales, settings.level, settings.min_band_faces)
    return interval


def apply_interval(
    predictions: pd.DataFrame, interval: ConformalInterval, center: str = "estimate"
) -> pd.DataFrame:
    """Return `predictions` with the `lower` and `upper` of `interval`."""
    lower, upper = interval(*_select_interval_inputs(predictions, center))
    return predictions.assign(lower=lower.double().numpy(), upper=upper.double().numpy())


def _select_interval_inputs(
    predictions: pd.DataFrame, center: str
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    columns = ["estimate", center, "aleatoric_var", "quality_factor"]
    estimates, centers, variances, factors = torch.tensor(
        predictions[columns].to_numpy(np.float32).T
    )
    return estimates, compute_error_scale(variances, centers, factors), centers
