"""Confidence intervals of proportions that remain valid near 0 and 1."""

import numpy as np
import pandas as pd
from scipy.stats import beta

from relage.evaluation.bootstrap import CONFIDENCE


def compute_proportion_ci(
    is_success: pd.Series, cluster_ids: pd.Series
) -> tuple[float, float, float]:
    """Return the proportion and its Clopper-Pearson bounds, with one trial per cluster."""
    if not len(is_success):
        return np.nan, np.nan, np.nan
    proportion, trial_count = float(is_success.mean()), cluster_ids.nunique()
    successes, failures = proportion * trial_count, (1 - proportion) * trial_count
    tail = (1 - CONFIDENCE) / 2
    low = beta.ppf(tail, successes, failures + 1) if successes else 0.0
    high = beta.ppf(1 - tail, successes + 1, failures) if failures else 1.0
    return proportion, float(low), float(high)
