"""The section of a run's report on error by subgroup."""

import pandas as pd

from relage.age_labels import has_age_ranges
from relage.evaluation.bias import TOO_SMALL, compute_bias_table
from relage.evaluation.metrics import select_error_metric
from relage.evaluation.subgroups import CROSSED_GROUPINGS
from relage.reporting import charts
from relage.reporting.report import Section, Table, join_truncated

MAX_SUMMARY_FINDINGS = 5
PLOTTED_GROUPINGS = (*CROSSED_GROUPINGS, "gender × ethnicity")
TEXT = (
    "A positive signed error is an overestimate. The 95% confidence intervals resample subjects. "
    "A finding is a signed error that differs from zero, or an absolute error above that of the "
    "other samples, after correction for the number of groups. Groups also differ in age, which "
    "the crossings with the age band control for."
)
RANGE_TEXT = (
    " An error here is the distance to the label's range, so wider ranges have smaller errors."
)


def build_bias_section(
    test: pd.DataFrame, train: pd.DataFrame, attributes: list[str], min_sample_count: int
) -> tuple[str, Section]:
    """Return the summary sentence and the section. The arguments are `compute_bias_table`'s."""
    bias = compute_bias_table(test, train, attributes, min_sample_count)
    label = select_error_metric(test).label
    bias = bias.rename(columns=lambda name: name.replace("MAE", label))
    tables, figures, findings, tested_count = [], [], [], 0
    for grouping, rows in bias.groupby("grouping", sort=False):
        table = Table.from_groups(
            f"Error by {grouping}", rows.drop(columns="grouping"), collapsed="×" in grouping
        )
        tables.append(table)
        tested = table.frame[table.frame["finding"] != TOO_SMALL]
        tested_count += len(tested)
        findings += [f"{grouping} {r.group}: {r.finding}" for r in tested.itertuples() if r.finding]
        if len(tested) and grouping in PLOTTED_GROUPINGS:
            signed = tested[["group", "signed error", "signed low", "signed high"]]
            mae = tested[["group", label, f"{label} low", f"{label} high"]]
            figures.append(charts.plot_intervals(f"Signed error by {grouping}", "years", signed, 0))
            title = f"{label[0].upper()}{label[1:]} by {grouping}"
            figures.append(charts.plot_intervals(title, "years", mae))
    figures += charts.plot_age_histograms("Age distribution", {"test": test, "train": train})

    if findings:
        summary = f"{join_truncated(findings, MAX_SUMMARY_FINDINGS)}."
    elif tested_count:
        summary = f"None found in the {tested_count} groups that are large enough to test."
    else:
        summary = "No group is large enough to test."
    text = TEXT + RANGE_TEXT * has_age_ranges(test)
    return summary, Section("Bias", text, tables, figures)
