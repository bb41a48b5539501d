"""The content of a run's `metrics.json`."""

import pandas as pd

from relage.evaluation.metrics import compute_metrics
from relage.runs.reader import Run

SPLIT_NAMES = {"valid": "validation", "test": "test"}
# `RunRecord` fields, with the text that follows each count in a report.
LEAKAGE_COUNTS = {
    "lineage_excluded_count": (
        "samples were excluded from test and calibration, because they or their subjects shaped "
        "the model or an ancestor"
    ),
    "overlap_excluded_count": (
        "samples were excluded, because a held-out split has their duplicate or their subject"
    ),
    "shared_subject_count": "subjects are in several splits, which makes the metrics optimistic",
}


def select_reported_predictions(run: Run) -> pd.DataFrame:
    """Return `run.predictions`, without the test rows if the run has `report.test=false`."""
    return run.predictions if run.record.reports_test else run.predictions.query("split != 'test'")


def compute_run_metrics(run: Run) -> dict[str, float]:
    """Return the metrics of the reported predictions, and the leakage counts of `run.record`.

    A format 1 run recorded no counts, so it has no such keys. A debug run has `debug`, which is 1.
    """
    counts = run.record.model_dump(include=set(LEAKAGE_COUNTS), exclude_unset=True)
    flags = {"debug": 1} if run.record.debug else {}
    return (
        flags
        | compute_metrics(select_reported_predictions(run), run.record.age_range)
        | counts
        | _list_reference_metrics(run)
    )


def _list_reference_metrics(run: Run) -> dict[str, float]:
    """Return keys such as `references/person5_error`, without the controls."""
    return {
        f"references/{result.protocol}{result.reference_count}_{name}": value
        for result in run.record.reference_results
        for name, value in result.model_dump(include={"error", "coverage", "width"}).items()
        if run.record.reports_test and result.method == "references" and value is not None
    }
