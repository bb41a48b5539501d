"""The aggregates of the reference protocols' trials, which a run's record stores."""

import numpy as np
import pandas as pd
from scipy.stats import t as student

from relage.evaluation.bootstrap import CONFIDENCE, bootstrap_mean
from relage.runs.layout import ReferenceResult
from relage.settings.job import ReferenceProtocolSettings

MISSING_REASONS = {
    "person": "no test subject has that many images at other exact ages",
    "population": "that many references would leave no subject to test",
}


def summarize_trials(
    trials: list[pd.DataFrame], settings: ReferenceProtocolSettings
) -> tuple[list[ReferenceResult], list[str]]:
    """Return a result per protocol, count and method, and a note for each count that has none."""
    results = []
    experiments = pd.concat(trials).groupby(["protocol", "reference_count"]) if trials else []
    for (protocol, count), rows in experiments:
        # A sample is repeated if the folds' test splits overlap.
        errors = rows.pivot_table("error", ["draw", "sample", "group"], "method")
        for method, scores in rows.groupby("method", sort=False):
            difference, margin = _estimate_mean((errors[method] - errors["references"]).dropna())
            values = scores[["error", "coverage", "width"]].mean().to_dict() | {"margin": margin}
            results.append(
                ReferenceResult(
                    protocol=protocol,
                    reference_count=count,
                    method=method,
                    sample_count=scores["sample"].nunique(),
                    subject_count=scores["group"].nunique(),
                    difference=difference,
                    **{name: value for name, value in values.items() if not np.isnan(value)},
                )
            )
    measured = {(result.protocol, result.reference_count) for result in results}
    notes = [
        f"references.{protocol} has no result for {count:,}: {reason}."
        for protocol, reason in MISSING_REASONS.items()
        for count in getattr(settings, protocol)
        if (protocol, count) not in measured
    ]
    return results, notes


def _estimate_mean(differences: pd.Series) -> tuple[float, float]:
    """Return the mean and its margin, which covers the choice of subjects and of references."""
    by_sample = differences.groupby(["sample", "group"]).agg(["mean", "size"]).reset_index()
    bootstrap = bootstrap_mean(by_sample["mean"], by_sample["group"], by_sample["size"].to_numpy())
    standard_error = np.hypot(bootstrap.standard_error, differences.groupby("draw").mean().sem())
    margin = standard_error * student.ppf((1 + CONFIDENCE) / 2, bootstrap.cluster_count - 1)
    return bootstrap.mean, margin
