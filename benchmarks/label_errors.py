"""Plant label errors in a run's held-out samples, and count those that the gallery would list.

python benchmarks/label_errors.py RUN
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from relage.evaluation.label_errors import compute_label_error_scores
from relage.evaluation.metrics import compute_absolute_errors
from relage.reporting.gallery import LABEL_ERROR_COUNT
from relage.runs.reader import Run

TRIAL_COUNT, SHIFT_YEARS = 200, 10
SCORES = {"gallery score": compute_label_error_scores, "absolute error": compute_absolute_errors}


def main(run_directory: Path) -> None:
    predictions, rng = Run(run_directory).predictions, np.random.default_rng(0)
    ages, rows = predictions["age"].to_numpy(), []
    for _ in range(TRIAL_COUNT):
        is_planted = rng.permutation(len(ages)) < LABEL_ERROR_COUNT
        signs = np.where(ages < SHIFT_YEARS, 1, rng.choice([-1, 1], len(ages)))
        wrong_ages = {
            "another sample's age": rng.permutation(ages),
            "shifted age": ages + SHIFT_YEARS * signs,
        }
        for kind, values in wrong_ages.items():
            planted = predictions.assign(age=np.where(is_planted, values, ages))
            listed = {
                name: score(planted).nlargest(LABEL_ERROR_COUNT).index
                for name, score in SCORES.items()
            }
            rows.append({"error": kind} | {name: is_planted[listed[name]].sum() for name in listed})
    print(f"Listed, of {LABEL_ERROR_COUNT} errors planted in {len(ages)} samples:")
    print(pd.DataFrame(rows).groupby("error").mean().round(1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
