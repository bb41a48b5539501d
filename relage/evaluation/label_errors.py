"""Ranking of held-out samples by how likely their label is wrong."""

import pandas as pd

from relage.evaluation.calibration import compute_predicted_std
from relage.evaluation.metrics import compute_absolute_errors


def compute_label_error_scores(predictions: pd.DataFrame) -> pd.Series:
    """Return each absolute error in units of its predicted standard deviation.

    Ranking by the error alone would list mostly old and hard faces, whose labels are correct.
    """
    return compute_absolute_errors(predictions) / compute_predicted_std(predictions)
