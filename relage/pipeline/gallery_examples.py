"""Selection of the held-out samples that a run's gallery shows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from relage.cache.arrays import read_array_rows
from relage.data.labels import SplitLabels
from relage.evaluation.folds import select_distinct_samples
from relage.evaluation.label_errors import compute_label_error_scores
from relage.reporting.gallery import LABEL_ERROR_COUNT, LABEL_ERRORS, GalleryExample, Reference

EXAMPLES_PER_CATEGORY = 4


def select_gallery_examples(
    table: pd.DataFrame,
    rows: np.ndarray,
    crops: Path,
    scores: dict[str, np.ndarray],
    train: SplitLabels | None = None,
    round_number: int = 0,
    other_folds: Sequence[tuple[pd.DataFrame, np.ndarray]] = (),
) -> list[GalleryExample]:
    """Select test samples by error and by predicted variance, and the likeliest label errors.

    Args:
        table: The prediction table, `[samples]` rows.
        rows: `[samples]`, each sample's index in `crops`.
        crops: The `.npy` file of aligned faces.
        scores: The model's outputs by name, each `[samples, ...]`.
        train: The training split, which the reference indices in `scores` point into.
        round_number: The DAR round whose references are shown, or 0 for none.
        other_folds: The `table` and `rows` of each further fold, to search for label errors.
    """
    test = table.reset_index(drop=True).query("split == 'test'")
    by_error = (test["estimate"] - test["age"]).abs().sort_values().index
    by_variance = (test["aleatoric_var"] + test["epistemic_var"]).sort_values().index
    categories = {
        "Lowest error": by_error,
        "Median error": by_error[len(test) // 2 :],
        "Highest error": by_error[::-1],
        "Lowest uncertainty": by_variance,
        "Highest uncertainty": by_variance[::-1],
    }

    def read_references(index: int) -> list[Reference]:
        if train is None or round_number == 0:
            return []
        indices, weights, differences = (
            scores[f"round{round_number}_{name}"][index]
            for name in ("references", "weights", "differences")
        )
        pixels = read_array_rows(crops, train.rows[indices])
        return list(map(Reference, pixels, train.ages[indices], weights, differences, strict=True))

    examples = [
        GalleryExample(
            category,
            read_array_rows(crops, rows[[index]])[0],
            test.loc[index].to_dict(),
            read_references(index),
        )
        for category, indices in categories.items()
        for index in indices[:EXAMPLES_PER_CATEGORY]
    ]
    return examples + _select_label_errors([(table, rows), *other_folds], crops)


def _select_label_errors(
    folds: list[tuple[pd.DataFrame, np.ndarray]], crops: Path
) -> list[GalleryExample]:
    """Select among the test samples and among the others, since the gallery may omit the former."""
    table = pd.concat([predictions for predictions, _ in folds], ignore_index=True)
    rows = np.concatenate([fold_rows for _, fold_rows in folds])
    table["label_error_score"] = compute_label_error_scores(table)
    return [
        GalleryExample(
            LABEL_ERRORS, read_array_rows(crops, rows[[index]])[0], table.loc[index].to_dict(), []
        )
        for _, samples in table.groupby(table["split"] == "test")
        for index in select_distinct_samples(samples)["label_error_score"]
        .nlargest(LABEL_ERROR_COUNT)
        .index
    ]
