"""The table of `results.csv`, with a row per setting."""

import numpy as np
import pandas as pd

from relage.age_labels import get_age_bounds
from relage.evaluation.comparison import compare_paired_errors
from relage.evaluation.folds import compute_fold_weights
from relage.evaluation.metrics import compute_absolute_errors, drop_fold_metrics, get_round_columns
from relage.reporting.run_description import describe_extra_data
from relage.reporting.run_groups import RunGroup
from relage.reporting.run_metrics import compute_run_metrics
from relage.runs.reader import Run

DIFFERENT_TEST_SET, DEBUG_RUN = "different test set", "debug run"
CONVERGENCE_TOLERANCE = 0.01
REFERENCE_COLUMNS = ("difference", "difference_low", "difference_high", "verdict")
BAR_COLUMNS = ("dar_minus_bar", "dar_minus_bar_low", "dar_minus_bar_high", "dar_verdict")


def aggregate_results(groups: list[RunGroup]) -> pd.DataFrame:
    """Return each metric's mean and standard deviation over seeds, and the paired differences.

    The reference is the first group with a finished run that is no debug run. The differences
    are those of `select_comparison_split(groups)`.
    """
    split = select_comparison_split(groups)
    reference = next((group for group in groups if group.by_seed and not group.is_debug), None)
    name_keys = dict.fromkeys(key for group in groups for key in group.name_values)
    rows = []
    for group in groups:
        runs = list(group.by_seed.values())
        row: dict[str, object] = {"setting": group.name, **name_keys, **group.name_values}
        row |= {
            "seeds": len(runs),
            "failed": len(group.failed),
            "duplicates": len(group.duplicates),
        }
        if reference and runs and not group.is_debug:
            row |= _compare_with_reference(group, reference, split) | _compare_with_bar(runs, split)
        else:
            row["verdict"] = DEBUG_RUN if runs else "failed"
        if runs and (extra_data := describe_extra_data(runs[0])):
            row["extra_data_sets"] = extra_data
        if runs:
            metrics = pd.DataFrame(map(_collect_metrics, runs))
            for name in metrics.columns[~metrics.columns.str.endswith(("_low", "_high"))]:
                row |= {name: metrics[name].mean(), f"{name}_std": metrics[name].std()}
        rows.append(row)
    return pd.DataFrame(rows)


def select_comparison_split(groups: list[RunGroup]) -> str:
    """Return `test`, or `valid` if any finished run has `report.test=false`."""
    runs = [run for group in groups for run in group.by_seed.values()]
    return "test" if all(run.record.reports_test for run in runs) else "valid"


def get_dar_curve(run: Run) -> list[float]:
    """Return the validation MAE after each epoch of the first fold's first DAR round."""
    return [epoch["valid_mae"] for epoch in run.record.folds[0].histories.get("dar1", [])]


def _collect_metrics(run: Run) -> dict[str, float]:
    """Recompute the metrics: the `metrics.json` of format 1 pooled overlapping folds."""
    metrics = drop_fold_metrics(compute_run_metrics(run))
    if len(curve := np.array(get_dar_curve(run))):
        has_converged = curve <= curve.min() * (1 + CONVERGENCE_TOLERANCE)
        metrics["epochs_to_converge"] = 1.0 + has_converged.argmax()
    return metrics


def _compare_with_reference(group: RunGroup, reference: RunGroup, split: str) -> dict[str, object]:
    if group is reference:
        return {"verdict": "reference"}
    runs, reference_runs = group.by_seed, reference.by_seed
    pairs = [(runs[seed], reference_runs[seed]) for seed in runs if seed in reference_runs]
    # Without a common seed, runs are paired in order.
    pairs = pairs or list(zip(runs.values(), reference_runs.values(), strict=False))
    tables = [_sort_samples(run, split) for pair in pairs for run in pair]
    if not _have_same_samples(tables):
        return {"verdict": DIFFERENT_TEST_SET}
    errors = np.array([compute_absolute_errors(table) for table in tables])
    return _compare_errors(errors[::2] - errors[1::2], tables[0], REFERENCE_COLUMNS)


def _compare_with_bar(runs: list[Run], split: str) -> dict[str, object]:
    tables = [_sort_samples(run, split) for run in runs]
    if not (any(map(get_round_columns, tables)) and _have_same_samples(tables)):
        return {}
    differences = [
        compute_absolute_errors(table) - compute_absolute_errors(table, "bar_estimate")
        for table in tables
    ]
    return _compare_errors(np.array(differences), tables[0], BAR_COLUMNS)


def _compare_errors(
    differences: np.ndarray, table: pd.DataFrame, columns: tuple[str, ...]
) -> dict[str, object]:
    result = compare_paired_errors(differences, table["group"], table["weight"].to_numpy())
    return dict(zip(columns, result, strict=True))


def _sort_samples(run: Run, split: str) -> pd.DataFrame:
    """Sort by fingerprint, so that runs pair up even if their data was at different paths."""
    fingerprints = run.splits.drop_duplicates("path").set_index("path")["fingerprint"]
    rows = run.predictions[run.predictions["split"] == split]
    rows = rows.assign(
        fingerprint=rows["path"].map(fingerprints), weight=compute_fold_weights(rows)
    )
    rows[["label_min", "label_max"]] = get_age_bounds(rows)
    return rows.sort_values(["fingerprint", "label_min", "label_max", "fold"], ignore_index=True)


def _have_same_samples(tables: list[pd.DataFrame]) -> bool:
    samples = [table[["fingerprint", "label_min", "label_max", "weight"]] for table in tables]
    return not samples[0].empty and all(other.equals(samples[0]) for other in samples)
