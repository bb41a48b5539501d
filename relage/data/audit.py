"""The problems of a data set that `relage check` lists."""

import pandas as pd

from relage.age_labels import compute_nominal_ages, get_age_bounds
from relage.columns import list_range_columns
from relage.data.records import SkippedFile
from relage.data.splits import UNUSED


def find_problems(samples: pd.DataFrame, skipped: list[SkippedFile]) -> pd.DataFrame:
    """Return one row per file and problem. Rows with an equal `set` are duplicates or one subject.

    Args:
        samples: The manifest's samples, with the assigned `split` and the labels' `given_split`.
        skipped: The files that are not in `samples`.
    """
    # A sample that training would exclude still counts in the split that its label gives.
    splits = samples["split"].mask(samples["split"] == UNUSED, samples["given_split"])
    samples = samples.assign(split=splits)

    def has_several(column: str, key: str) -> pd.Series:
        return samples.groupby(key)[column].transform("nunique") > 1

    bounds = pd.DataFrame(get_age_bounds(samples), samples.index).groupby(samples["duplicate_id"])
    has_disjoint_labels = bounds[0].transform("max") > bounds[1].transform("min")
    label_columns = ["path", "age", *list_range_columns(samples), "split"]
    # For each problem, the affected samples and the column that defines their sets.
    problems = {
        "no face found; the usual framing is used": (samples["detected"] == 0, None),
        "several faces; the most prominent is used": (samples["detected"] > 1, None),
        "crop not centered on a face; the full image is used": (samples["used_full_image"], None),
        "duplicates": (samples["duplicate_id"].duplicated(keep=False), "duplicate_id"),
        "duplicates with conflicting ages": (has_disjoint_labels, "duplicate_id"),
        "duplicates with conflicting subjects": (
            has_several("subject", "duplicate_id"),
            "duplicate_id",
        ),
        "duplicates across splits": (has_several("split", "duplicate_id"), "duplicate_id"),
        "subjects across splits": (has_several("split", "subject"), "subject"),
    }
    tables = [
        samples[label_columns]
        .assign(problem=problem, set=samples[key] if key else None)
        .loc[is_affected]
        .sort_values(["set", "path"])
        for problem, (is_affected, key) in problems.items()
    ]
    unusable = pd.DataFrame(skipped, columns=["path", "problem"])
    columns = ["problem", "set", *label_columns]
    return pd.concat([unusable, *tables], ignore_index=True)[columns]


def find_sparse_ages(samples: pd.DataFrame, pool: int) -> pd.Series:
    """Return the training sample count of each integer age that has fewer than `pool`."""
    ages = compute_nominal_ages(samples).round().astype(int)
    counts = (samples["split"] == "train").groupby(ages).sum()
    return counts[counts < pool]
