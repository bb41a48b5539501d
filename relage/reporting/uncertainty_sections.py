"""The sections of a run's report on intervals, variances and age checks."""

import numpy as np
import pandas as pd

from relage.age_labels import has_age_ranges
from relage.evaluation import calibration
from relage.evaluation.age_checks import compute_age_checks, spans_legal_age
from relage.evaluation.metrics import select_error_metric
from relage.nets.age_range import AgeRange
from relage.reporting import charts
from relage.reporting.report import Chart, Section, Table
from relage.runs.layout import RunRecord


def build_uncertainty_section(
    test: pd.DataFrame, record: RunRecord, metrics: dict[str, float]
) -> tuple[str, Section]:
    """Return the summary sentence and the section, given one row per `test` sample."""
    summary, tables, figures = "None.", [], []
    if "test/width" in metrics:
        level = 100 * record.level
        summary = (
            f"{level:g}% intervals {_describe_coverage(metrics)} of the test samples, "
            f"at a mean width of {metrics['test/width']:.1f} years."
        )
        if record.age_range and (open_fraction := metrics["test/open_fraction"]):
            summary += (
                f" {open_fraction:.0%} have an open end, which the width counts only within the "
                "model's age range."
            )
        table = Table.from_groups(
            "Coverage by age band", calibration.compute_coverage_by_band(test, record.age_range)
        )
        tables.append(table)
        if len(bands := table.frame):
            minimum = bands.loc[bands["coverage %"].idxmin()]
            summary += (
                f" Of the age bands shown, coverage is worst at ages {minimum['age band']}: "
                f"{minimum['coverage %']:.1f}% of {minimum['samples']:,} samples."
            )
            intervals = bands[["age band", "coverage %", "low %", "high %"]]
            figures.append(charts.plot_intervals("Coverage", "% of samples", intervals, level))
    text = (
        f"The mean aleatoric variance is {metrics['test/aleatoric_var']:.1f} years², and the mean "
        f"epistemic variance is {metrics['test/epistemic_var']:.2f} years². Both are the BAR's."
    )
    if record.spread_source:
        text += f" The aleatoric variance comes from {record.spread_source}."
    if has_age_ranges(test):
        text += (
            " A sample counts as covered if the interval contains its whole age range, so the "
            "coverage of the true ages is at least as high."
        )
    if "test/votes_var" in metrics:
        text += f" The mean variance of the votes is {metrics['test/votes_var']:.1f} years²."
    return summary, Section("Uncertainty", text, tables, figures + _plot_variances(test))


def build_age_check_section(test: pd.DataFrame, legal_age: int, warning: str | None) -> Section:
    """Return the error rates of age checks at `legal_age`, preceded by `warning`."""
    text = (
        f"For a legal age of {legal_age}, the table gives the younger samples that each "
        "rule passes and the older samples that it challenges, with 95% confidence intervals. "
        "Younger and older refer to this data set's labels, which may be apparent ages."
    )
    if omitted_count := spans_legal_age(test, legal_age).sum():
        text += (
            f" It omits {omitted_count:,} samples whose age range spans the legal age. These are "
            "the hardest cases, so the rates are optimistic."
        )
    table = Table.from_groups("Mistakes by rule", compute_age_checks(test, legal_age))
    return Section("Age checks", f"{warning} {text}" if warning else text, [table])


def describe_unsupported_legal_age(legal_age: int, age_range: AgeRange | None) -> str | None:
    """Return a warning if `age_range` is known and lacks the ages on one side of `legal_age`.

    The warning omits the limits, each of which can be one person's age.
    """
    if age_range is None or age_range[0] < legal_age <= age_range[1]:
        return None
    consequence = (
        "younger samples, so it overestimates minors, and the rules on the estimate are unsafe"
        if legal_age <= age_range[0]
        else "older samples, so it underestimates adults and cannot verify them"
    )
    return (
        f"The legal age of {legal_age} is outside the model's age range. "
        f"The model had too few {consequence}."
    )


def _describe_coverage(metrics: dict[str, float]) -> str:
    if "test/coverage" in metrics:
        return f"cover {metrics['test/coverage']:.1%}"
    return (
        f"contain the whole age range of {metrics['test/range_coverage']:.1%} and overlap that of "
        f"{metrics['test/range_overlap']:.1%}"
    )


def _plot_variances(test: pd.DataFrame) -> list[Chart]:
    risk = calibration.compute_risk_coverage(test)
    risk_chart = charts.plot_lines(
        "Risk and coverage",
        ("fraction of samples, lowest variance first", f"{select_error_metric(test).label}, years"),
        {"": (risk["fraction"], risk["mae"])},
    )
    if has_age_ranges(test):  # the other charts need exact errors
        return [risk_chart]
    curve = calibration.compute_calibration_curve(test)
    deciles = calibration.compute_error_by_uncertainty(test)
    voted = test.assign(aleatoric_std=np.sqrt(test["aleatoric_var"])).dropna(subset="age_std")
    return [
        charts.plot_lines(
            "Calibration of the variances alone",
            ("level of a Gaussian interval", "coverage"),
            {"": (curve["level"], curve["coverage"])},
            diagonal=True,
        ),
        charts.plot_lines(
            "Error against uncertainty",
            ("predicted standard deviation, years", "RMSE, years"),
            {"": (deciles["std"], deciles["rmse"])},
            diagonal=True,
        ),
        risk_chart,
        *charts.plot_density(
            "Predicted and annotated standard deviation",
            ("of the votes, years", "predicted, years"),
            voted,
            "age_std",
            "aleatoric_std",
        ),
    ]
