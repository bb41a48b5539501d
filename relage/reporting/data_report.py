"""The report of `relage check`."""

import numpy as np
import pandas as pd

from relage.age_labels import compute_nominal_ages, has_age_ranges
from relage.constants import SPLITS
from relage.data.audit import find_sparse_ages
from relage.evaluation.subgroups import build_subgroups
from relage.reporting import charts
from relage.reporting.privacy import select_shareable_attributes
from relage.reporting.redaction import redact_path, redact_reasons
from relage.reporting.report import Report, Section, Table, summarize_suppression
from relage.runs.layout import PROBLEMS
from relage.settings.job import CheckSettings


def build_data_report(
    samples: pd.DataFrame, attributes: list[str], problems: pd.DataFrame, settings: CheckSettings
) -> Report:
    """Build the report on a data set's composition and problems.

    Args:
        samples: The manifest's table, with each sample's `split`.
        attributes: The attribute columns of `samples`.
        problems: The result of `find_problems`, which is only counted.
        settings: The settings of the `check` job.
    """
    pool, rounded_ages = settings.retrieval.pool, compute_nominal_ages(samples).round().astype(int)
    sparse_ages = find_sparse_ages(samples, pool).rename("training samples").to_frame()
    sparse_ages = sparse_ages.join(
        samples["group"].groupby(rounded_ages).nunique().rename("subjects")
    )
    splits = samples["split"].where(samples["split"].isin(SPLITS))
    splits = splits.astype(pd.CategoricalDtype(SPLITS))
    shareable_attributes = select_shareable_attributes(samples, attributes)

    by_split = Table.from_groups("Ages by split", _describe_ages(samples, splits).reset_index())
    tables = [by_split]
    for grouping, labels in build_subgroups(samples, shareable_attributes).items():
        if "×" not in grouping:
            split_sizes = pd.crosstab(labels, splits).rename(columns=str)
            frame = _describe_ages(samples, labels).join(split_sizes).rename_axis("group")
            tables.append(Table.from_groups(f"Ages by {grouping}", frame.reset_index()))
    tables.append(Table.from_groups("Sparse ages", sparse_ages.reset_index(), collapsed=True))
    text = (
        "The quartiles give each subject the same weight. "
        f"An age is sparse if it has fewer than retrieval.pool={pool} training samples. "
        "Its references then also come from the nearest ages."
    )
    if has_age_ranges(samples):
        text += " For both, a label that is an age range counts as its midpoint."
    figures = charts.plot_age_histograms("Ages", dict(list(samples.groupby(splits, observed=True))))
    sections = [Section("Ages", text, tables, figures)]

    subject_count = samples["subject"].nunique()
    subjects = f"of {subject_count:,} subjects" if subject_count else "with no subject labels"
    sparse_counts = f"{len(sparse_ages)} of {rounded_ages.nunique()} ages"
    summary = [
        ("Samples", f"{len(samples):,} usable, {subjects}."),
        *_summarize_ranges(samples),
        *_summarize_splits(splits, by_split.frame),
        *(
            ("Problem", _summarize_problem(str(name), rows))
            for name, rows in problems.groupby(redact_reasons(problems["problem"]), sort=False)
        ),
        ("Files", f"Each is listed in {PROBLEMS}." if len(problems) else "No problem found."),
        ("Retrieval", f"{sparse_counts} have fewer than {pool} training samples."),
        *summarize_suppression(sections, len(attributes) - len(shareable_attributes)),
    ]
    return Report(f"The data set {redact_path('data.name', settings.data.name)}", summary, sections)


def _describe_ages(samples: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """Return the counts and the age quartiles by label.

    A minimum or maximum would be one person's age. So would a quartile that one person's many
    samples dominate, which equal weights per subject prevent.
    """
    rows, samples = {}, samples.assign(age=compute_nominal_ages(samples))
    for label, members in samples.groupby(labels, observed=True):
        weights = 1 / members.groupby("group")["age"].transform("size").to_numpy()
        ages = np.quantile(
            members["age"], [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf"
        )
        rows[label] = (len(members), members["group"].nunique(), *ages)
    columns = ["samples", "subjects", "lower quartile", "median", "upper quartile"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis(labels.name)


def _summarize_ranges(samples: pd.DataFrame) -> list[tuple[str, str]]:
    range_count = samples["age"].isna().sum()
    text = f"{range_count:,} are age ranges, whose midpoints enter the medians and quartiles."
    return [("Labels", text)] if range_count else []


def _summarize_splits(splits: pd.Series, by_split: pd.DataFrame) -> list[tuple[str, str]]:
    ages = {
        row["split"]: ", median age {median:g}, quartiles {lower quartile:g} and "
        "{upper quartile:g}".format_map(row)
        for row in by_split.to_dict("records")
    }
    return [
        (str(split).title(), f"{count:,} samples{ages.get(split, '')}.")
        for split, count in splits.value_counts(sort=False).items()
        if count
    ]


def _summarize_problem(problem: str, rows: pd.DataFrame) -> str:
    sets = f", in {rows['set'].nunique():,} sets" if rows["set"].notna().any() else ""
    return f"{problem}: {len(rows):,} files{sets}."
