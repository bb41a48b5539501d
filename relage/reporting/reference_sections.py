"""The sections of a run's report on the error against the number of references."""

import pandas as pd

from relage.evaluation.metrics import ErrorMetric
from relage.reporting import charts
from relage.reporting.report import Section, Table
from relage.runs.layout import ReferenceResult

DESCRIPTIONS = {
    "person": (
        "References of the same person",
        "Each query gets images of its subject at other ages, as with `relage predict "
        "--reference`. Queries whose subject has too few are omitted.",
    ),
    "population": (
        "References of the population",
        "The model is adapted to images from a random half of the subjects, as with `relage "
        "adapt`, and is scored on the other half. The new head trains on those images alone.",
    ),
}
DIFFERENCE_TEXT = (
    "A control's difference is its error minus that with references, paired, with the margin of a "
    "95% confidence interval over subjects and draws."
)


def build_reference_sections(
    results: list[ReferenceResult], error: ErrorMetric
) -> tuple[list[tuple[str, str]], list[Section]]:
    """Return the summary sentences and a section for each protocol that has results."""
    summary, sections = [], []
    for protocol, (title, text) in DESCRIPTIONS.items():
        if not (rows := [_make_row(each, error) for each in results if each.protocol == protocol]):
            continue
        table, figures = Table.from_groups(title, pd.DataFrame(rows)), []
        if len(frame := table.frame):
            errors = frame.pivot_table(error.label, "references", "method", sort=False)
            changes = 100 * (errors["references"] / errors["none"] - 1)
            parts = (f"{change:+.1f}% with {count:,}" for count, change in changes.items())
            summary.append(
                ("References", f"{title} change the {error.label} by {', '.join(parts)}.")
            )
            for column, unit in ((error.label, ", years"), ("coverage %", "")):
                series = {
                    str(method): (members["references"], members[column])
                    for method, members in frame.dropna(subset=column).groupby("method", sort=False)
                }
                name = f"{title}: {column.removesuffix(' %')}"
                axis_labels, is_log = ("references", column + unit), protocol == "population"
                figures += (
                    [charts.plot_lines(name, axis_labels, series, log_x=is_log)] if series else []
                )
        sections.append(Section(title, f"{text} {DIFFERENCE_TEXT}", [table], figures))
    return summary, sections


def _make_row(result: ReferenceResult, error: ErrorMetric) -> dict[str, object]:
    is_control, nan = result.method != "references", float("nan")
    return {
        "references": result.reference_count,
        "method": result.method,
        "samples": result.sample_count,
        "subjects": result.subject_count,
        error.label: result.error,
        "difference": result.difference if is_control else nan,
        "margin": result.margin if is_control and result.margin is not None else nan,
        "coverage %": nan if result.coverage is None else 100 * result.coverage,
        "mean width": nan if result.width is None else result.width,
    }
