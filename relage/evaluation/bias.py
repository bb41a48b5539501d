"""Error by subgroup (Table IX), with significance tests corrected for multiple comparisons."""

import numpy as np
import pandas as pd
from scipy.stats import t as student

from relage.age_labels import compute_errors
from relage.evaluation.bootstrap import CONFIDENCE, bootstrap_mean
from relage.evaluation.subgroups import build_subgroups

MIN_SUBJECT_COUNT = 8
TOO_SMALL = "too small to test"


def compute_bias_table(
    test: pd.DataFrame, train: pd.DataFrame, attributes: list[str], min_sample_count: int
) -> pd.DataFrame:
    """Return a row per grouping and subgroup. A positive signed error is an overestimate.

    Args:
        test: The prediction table's test rows, one per sample.
        train: The training samples, which are only counted.
        attributes: The columns to group by, in addition to the age band.
        min_sample_count: Subgroups with fewer test samples, or with fewer than
            `MIN_SUBJECT_COUNT` subjects, get the finding `TOO_SMALL`.
    """
    samples = pd.concat([test, train], ignore_index=True)
    is_test = pd.Series(np.arange(len(samples)) < len(test))
    rows = []
    for grouping, labels in build_subgroups(samples, attributes).items():
        for subgroup, members in samples[is_test].groupby(labels, observed=True):
            row = {
                "grouping": grouping,
                "group": subgroup,
                "training samples": int((~is_test & (labels == subgroup)).sum()),
                "samples": len(members),
                "subjects": members["group"].nunique(),
            }
            rows.append(row | _compute_errors(members, samples[is_test & (labels != subgroup)]))
    table = pd.DataFrame(rows)
    is_testable = (table["samples"] >= min_sample_count) & (table["subjects"] >= MIN_SUBJECT_COUNT)
    findings = _test_significance(table, test_count=2 * int(is_testable.sum()))
    table["finding"] = findings.where(is_testable, TOO_SMALL)
    return table.drop(columns=["signed t", "excess t"])


def _compute_errors(members: pd.DataFrame, complement: pd.DataFrame) -> dict[str, float]:
    errors = compute_errors(members)
    signed = bootstrap_mean(errors, members["group"])
    mae = bootstrap_mean(errors.abs(), members["group"])
    complement_errors = compute_errors(complement).abs()
    excess = mae.mean - complement_errors.mean()
    excess_standard_error = np.hypot(
        mae.standard_error, _compute_standard_error(complement_errors, complement["group"])
    )
    return {
        "signed error": signed.mean,
        "signed low": signed.low,
        "signed high": signed.high,
        "error std": errors.std(),
        "MAE": mae.mean,
        "MAE low": mae.low,
        "MAE high": mae.high,
        "signed t": signed.mean / max(signed.standard_error, 1e-9),
        "excess t": excess / max(excess_standard_error, 1e-9),
    }


def _compute_standard_error(values: pd.Series, cluster_ids: pd.Series) -> float:
    """The cluster-robust formula: a bootstrap of every subgroup's complement takes minutes."""
    if cluster_ids.nunique() < 2:
        return np.nan
    return float(np.linalg.norm((values - values.mean()).groupby(cluster_ids).sum()) / len(values))


def _test_significance(table: pd.DataFrame, test_count: int) -> pd.Series:
    """Student's t-test over subjects, with the Bonferroni correction for `test_count` tests."""
    subject_counts = table["subjects"].clip(lower=2)
    critical = student.isf((1 - CONFIDENCE) / 2 / max(test_count, 1), subject_counts - 1)
    # The bootstrap underestimates the standard error by this factor.
    critical = critical * np.sqrt(subject_counts / (subject_counts - 1))
    is_significant = pd.DataFrame(
        {
            "overestimated": table["signed t"] > critical,
            "underestimated": table["signed t"] < -critical,
            "larger errors": table["excess t"] > critical,
        }
    )
    return is_significant.apply(lambda row: ", ".join(row.index[row]), axis=1)
