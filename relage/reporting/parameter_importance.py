"""How much each parameter of a search explains of its objective."""

import numpy as np
import pandas as pd
from scipy import stats

MIN_RESIDUAL_DEGREES = 3  # of freedom; with fewer, any parameter fits the trials


def compute_importances(parameters: pd.DataFrame, objective: pd.Series) -> pd.DataFrame:
    """Regress the objective's rank on each parameter alone.

    Ranks keep one diverged trial from dominating, and make a log scale irrelevant. The model is a
    parabola in a numeric parameter's rank, or one mean for each value of any other parameter.

    Args:
        parameters: One row per trial and one column per parameter.
        objective: The objective of each trial.

    Returns:
        The columns `parameter`, `importance` (the adjusted R², at least 0) and `p_value` (of the
        F-test), in descending importance. A parameter with too few trials has no row.
    """
    rows = []
    for name, column in parameters.items():
        values = column.dropna()
        ranks = objective[values.index].rank().to_numpy()
        if values.nunique() < 2 or np.ptp(ranks) == 0:
            continue
        is_numeric = pd.api.types.is_numeric_dtype(values)
        design = np.vander(values.rank(pct=True), 3) if is_numeric else pd.get_dummies(values)
        design = np.asarray(design, float)
        coefficients, _, term_count, _ = np.linalg.lstsq(design, ranks)
        model_degrees, residual_degrees = term_count - 1, len(ranks) - term_count
        if residual_degrees < MIN_RESIDUAL_DEGREES:
            continue
        unexplained = min(1.0, np.var(ranks - design @ coefficients) / np.var(ranks))
        importance = max(0.0, 1 - unexplained * (len(ranks) - 1) / residual_degrees)
        # Without an effect, 1 - R² has this beta distribution, which is equivalent to the F-test.
        p_value = stats.beta.cdf(unexplained, residual_degrees / 2, model_degrees / 2)
        rows.append((name, importance, p_value))
    table = pd.DataFrame(rows, columns=["parameter", "importance", "p_value"])
    return table.sort_values(["importance", "p_value"], ascending=[False, True], ignore_index=True)
