"""Age labels in a table of samples: exact ages, or ranges.

A sample with a range has NaN as its `age`, and its inclusive bounds in `RANGE_COLUMNS`. A range
without an upper bound ends at `MAX_AGE`. Arrays of bounds are `[samples, 2]`, in years.
"""

import numpy as np
import pandas as pd

from relage.columns import RANGE_COLUMNS
from relage.constants import MAX_AGE

ROUNDING_MARGIN = 0.5  # years; a range's bounds are rounded ages
# Training assumes that a label such as 60+ ends at this age, or this many years after its start.
PLAUSIBLE_MAX_AGE, MIN_PLAUSIBLE_WIDTH = 90, 15


def has_age_ranges(samples: pd.DataFrame) -> bool:
    """Return whether any sample's label is a range."""
    return bool(samples["age"].isna().any())


def get_age_bounds(samples: pd.DataFrame) -> np.ndarray:
    """Return each label's bounds, which are equal for an exact age."""
    ages = samples[["age", "age"]].to_numpy(float)
    if not has_age_ranges(samples):
        return ages
    return np.where(np.isnan(ages), samples[list(RANGE_COLUMNS)].to_numpy(float), ages)


def compute_plausible_bounds(bounds: np.ndarray) -> np.ndarray:
    """Return `bounds` without the extreme ages that an open-ended range allows."""
    lower, upper = bounds.T
    limits = np.maximum(lower + MIN_PLAUSIBLE_WIDTH, PLAUSIBLE_MAX_AGE)
    return np.stack([lower, np.where(upper >= MAX_AGE, np.minimum(upper, limits), upper)], axis=1)


def compute_nominal_ages(samples: pd.DataFrame) -> pd.Series:
    """Return each exact age or range midpoint. It orders samples, and is no target of a metric."""
    return pd.Series(compute_plausible_bounds(get_age_bounds(samples)).mean(1), samples.index)


def compute_errors(predictions: pd.DataFrame, column: str = "estimate") -> pd.Series:
    """Return the estimates in `column` minus the nearest age that each label allows."""
    return predictions[column] - predictions[column].to_numpy().clip(*get_age_bounds(predictions).T)


def format_age_range(lower: float, upper: float) -> str:
    """Return a range as text, such as 20–29 or 60+."""
    return f"{lower:g}+" if upper >= MAX_AGE else f"{lower:g}–{upper:g}"
