"""Prediction tables in which a sample is in the same split of several folds."""

import numpy as np
import pandas as pd


def has_overlapping_folds(predictions: pd.DataFrame) -> bool:
    """Return whether a sample has rows in several folds of one split's `predictions`."""
    return len(select_distinct_samples(predictions)) < len(predictions)


def select_distinct_samples(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each sample's row from the first fold that has it, given one split's rows."""
    folds = predictions["fold"]
    return predictions[folds == folds.groupby(predictions["path"]).transform("min")]


def compute_fold_weights(predictions: pd.DataFrame) -> np.ndarray:
    """Return row weights `[rows]` that give the mean of fold means if the folds overlap.

    Disjoint folds are pooled, so their weights are all 1.
    """
    if not has_overlapping_folds(predictions):
        return np.ones(len(predictions))
    return 1 / predictions.groupby("fold")["fold"].transform("size").to_numpy()
