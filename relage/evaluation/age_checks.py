"""Error rates of age verification rules that threshold the estimate or the interval."""

import pandas as pd

from relage.age_labels import get_age_bounds
from relage.evaluation.proportions import compute_proportion_ci

BUFFERS = (0, 2, 4, 7, 10, 12)  # years above the legal age; 18 + 7 is NIST's Challenge-25
COLUMNS = ["passes if", "error", "count", "of", "subjects", "rate %", "low %", "high %"]


def spans_legal_age(samples: pd.DataFrame, legal_age: int) -> pd.Series:
    """Return which labels are ranges with ages on both sides of `legal_age`."""
    lower, upper = get_age_bounds(samples).T
    return pd.Series((lower < legal_age) & (legal_age <= upper), samples.index)


def compute_age_checks(predictions: pd.DataFrame, legal_age: int) -> pd.DataFrame:
    """Return two rows per rule: underage samples that pass, and other samples that do not.

    Samples whose range spans `legal_age` are omitted.
    """
    predictions = predictions[~spans_legal_age(predictions, legal_age)]
    rules = {
        f"estimate ≥ {legal_age + buffer}": predictions["estimate"] >= legal_age + buffer
        for buffer in BUFFERS
    }
    if predictions["lower"].notna().all():
        rules[f"lower bound ≥ {legal_age}"] = predictions["lower"] >= legal_age
    is_underage = get_age_bounds(predictions)[:, 1] < legal_age
    rows = []
    for rule, passes in rules.items():
        errors = {
            "younger, passed": passes[is_underage],
            "older, challenged": ~passes[~is_underage],
        }
        for error_type, is_error in errors.items():
            cluster_ids = predictions["group"][is_error.index]
            counts = int(is_error.sum()), len(is_error), cluster_ids.nunique()
            percentages = (100 * rate for rate in compute_proportion_ci(is_error, cluster_ids))
            rows.append((rule, error_type, *counts, *percentages))
    return pd.DataFrame(rows, columns=COLUMNS)
