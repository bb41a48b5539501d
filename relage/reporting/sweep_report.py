"""The report of a sweep, or of any comparison of runs."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from relage.csv_io import write_csv
from relage.evaluation.comparison import MIN_SEED_COUNT
from relage.evaluation.metrics import MAE, RANGE_ERROR, ErrorMetric
from relage.reporting import charts
from relage.reporting.cross_dataset import build_cross_dataset_section
from relage.reporting.report import Report, Section, Summary, Table, join_truncated
from relage.reporting.run_groups import RunGroup, group_runs
from relage.reporting.run_identity import REPEAT_KEY, find_changed_modules, get_seed
from relage.reporting.run_metrics import LEAKAGE_COUNTS, SPLIT_NAMES
from relage.reporting.setting_names import find_differing_keys
from relage.reporting.sweep_results import (
    BAR_COLUMNS,
    DEBUG_RUN,
    DIFFERENT_TEST_SET,
    REFERENCE_COLUMNS,
    aggregate_results,
    get_dar_curve,
    select_comparison_split,
)
from relage.runs.layout import RESULTS
from relage.runs.reader import Run

METRIC_LABELS = {
    "{split}/mae": "{split} MAE",
    "{split}/mae_fold_std": "std over folds",
    "{split}/bar_mae": "BAR",
    "{split}/round1_mae": "round 1",
    "{split}/round2_mae": "round 2",
    "valid/mae": "valid MAE",
    "{split}/range_error": "{split} range error",
    "{split}/range_accuracy": "range accuracy",
    "valid/range_error": "valid range error",
    "{split}/range_coverage": "range coverage",
    "{split}/coverage": "coverage",
    "{split}/width": "width",
    "epochs_to_converge": "epochs to converge",
}
DATA_SIZE_CHARTS = {
    "mae": ("MAE", "years"),
    "range_error": ("Range error", "years"),
    "rmse": ("RMSE", "years"),
    "r2": ("R²", "R²"),
    "aleatoric_var": ("Aleatoric uncertainty", "years²"),
    "epistemic_var": ("Epistemic uncertainty", "years²"),
}
# A failure's message can contain paths and labels, so the report shows only a fixed description.
FAILURE_CAUSES = {
    r"\bNaN\b|non-finite": "The loss turned NaN or infinite.",
    r"(?i)out of memory": "It ran out of memory.",
    r"(?i)disk is full": "The disk is full.",
    r"(?i)(stopped|killed) before": "It was stopped before it finished.",
}
COMPARISON_TEXT = (
    "Differences are in years of {} {}, paired by sample and seed; negative is better. The 95% "
    "confidence interval includes the variance over subjects and over seeds. With fewer than "
    f"{MIN_SEED_COUNT} seeds it includes only the former, and there is no verdict. Intervals are "
    "not corrected for the number of rows."
)
MAX_LISTED_COUNT = 4  # of names in a sentence
MAX_CURVE_COUNT = 8


def write_sweep_report(runs: list[Run], directory: Path) -> Report:
    """Write `results.csv` and the report on finished and failed `runs` into `directory`."""
    groups = group_runs(runs)
    results, split = aggregate_results(groups), select_comparison_split(groups)
    write_csv(results, directory / RESULTS)
    # A directory's name can identify a person, but a sweep's job numbers cannot.
    names = [run.directory.name for run in runs]
    has_job_numbers = all(name.isdigit() for name in names) and len(set(names)) == len(names)
    job_ids = dict(zip(runs, names if has_job_numbers else map(str, range(len(runs))), strict=True))
    sections = [
        build_cross_dataset_section(runs),
        _build_results_section(results, groups, split),
        _build_comparison_section(results, split),
        _build_data_size_section(results, groups, split),
        _build_identity_section(groups, job_ids),
        _build_failure_section(groups, job_ids),
    ]
    summary = [
        *_summarize_jobs(groups),
        *_summarize_results(results, split),
        *_summarize_extra_data(results),
        *_summarize_leakage(results),
    ]
    report = Report("Comparison of runs", summary, [section for section in sections if section])
    report.write(directory)
    return report


def _summarize_jobs(groups: list[RunGroup]) -> Summary:
    runs = [run for group in groups for run in group.runs]
    finished = [run for run in runs if run.is_finished]
    jobs = f"{len(finished)} finished, {len(runs) - len(finished)} failed."
    if duplicate_count := sum(len(group.duplicates) for group in groups):
        jobs += (
            f" Duplicates of a run's setting, seed and estimates, counted once: {duplicate_count}."
        )
    summary = [("Jobs", jobs)]
    if debug_count := sum(bool(run.record.debug) for run in finished):
        summary.insert(0, ("DEBUG RUNS", f"{debug_count}, which are not results and not compared."))
    if modules := find_changed_modules(finished):
        summary.append(("Code", f"It differs in {join_truncated(modules, MAX_LISTED_COUNT)}."))
    if any(REPEAT_KEY in group.name_values for group in groups):
        repeats = "Runs with the same setting and seed gave different estimates; see `repeat`."
        summary.append(("Warning", repeats))
    return summary


def _summarize_results(results: pd.DataFrame, split: str) -> Summary:
    references = results[results["verdict"] == "reference"]
    if references.empty or not (errors := _list_error_metrics(references, split)):
        return []
    reference, (key, label, _) = references.iloc[0], errors[0]
    value = _format_mean_and_std(reference, f"{split}/{key}")
    summary = [("Reference", f"{reference['setting']}: {SPLIT_NAMES[split]} {label} {value}.")]
    compared = results[
        ~results["verdict"].isin(["reference", DIFFERENT_TEST_SET, DEBUG_RUN, "failed"])
    ]
    for verdict, rows in compared.groupby("verdict"):
        summary.append(("Verdict", f"{verdict}: {_list_settings(rows)}."))
    if names := _list_settings(results[results["verdict"] == DIFFERENT_TEST_SET]):
        reason = f"their {SPLIT_NAMES[split]} samples or labels differ"
        summary.append(("Warning", f"Not compared, as {reason}: {names}."))
    if "dar_verdict" in results:
        counts = results["dar_verdict"].value_counts()
        verdicts = ", ".join(f"{verdict} in {count}" for verdict, count in counts.items())
        summary.append(("DAR", f"Against its BAR: {verdicts} of {counts.sum()} settings."))
    return summary


def _list_error_metrics(results: pd.DataFrame, split: str) -> list[ErrorMetric]:
    columns = results.dropna(axis=1, how="all")
    return [error for error in (MAE, RANGE_ERROR) if f"{split}/{error.key}" in columns]


def _name_error(results: pd.DataFrame, split: str) -> str:
    return " or ".join(error.label for error in _list_error_metrics(results, split))


def _summarize_extra_data(results: pd.DataFrame) -> Summary:
    if "extra_data_sets" not in results:
        return []
    return [
        ("Extra data", f"{_list_settings(rows)}: also trained on {names}.")
        for names, rows in results.groupby("extra_data_sets")
    ]


def _summarize_leakage(results: pd.DataFrame) -> Summary:
    summary = []
    for name, text in LEAKAGE_COUNTS.items():
        if name in results:
            for count, rows in results[results[name] > 0].groupby(name):
                summary.append(("Splits", f"{_list_settings(rows)}: {count:,.0f} {text}."))
    return summary


def _list_settings(results: pd.DataFrame) -> str:
    return join_truncated(list(results["setting"]), MAX_LISTED_COUNT)


def _format_mean_and_std(row: pd.Series, metric: str) -> str:
    if pd.isna(row[metric]):
        return "" if row["seeds"] else "failed"
    std = row[f"{metric}_std"]
    return f"{row[metric]:.3f}" + (f" ± {std:.3f}" if pd.notna(std) else "")


def _build_results_section(results: pd.DataFrame, groups: list[RunGroup], split: str) -> Section:
    frame = results[["setting", "seeds", "failed"]].copy()
    if "extra_data_sets" in results:
        frame["extra data"] = results["extra_data_sets"].fillna("")
    for metric, label in METRIC_LABELS.items():
        if (metric := metric.format(split=split)) in results:
            cells = results.apply(_format_mean_and_std, axis=1, metric=metric)
            frame[label.format(split=split)] = cells
    curves = {}
    for group in groups[:MAX_CURVE_COUNT]:
        seed_curves = [get_dar_curve(run) for run in group.by_seed.values()]
        if seed_curves and all(seed_curves):
            mean_curve = pd.DataFrame(seed_curves).mean()
            curves[group.name] = (np.arange(1, len(mean_curve) + 1), mean_curve)
    axis_labels = ("epoch of round 1", f"validation {_name_error(results, 'valid')}")
    figures = [charts.plot_lines("Convergence of the DAR", axis_labels, curves)] if curves else []
    text = "Each cell is the mean ± the standard deviation over seeds."
    return Section("Results", text, [Table("Settings", frame, numeric_frame=results)], figures)


def _build_comparison_section(results: pd.DataFrame, split: str) -> Section | None:
    tables, figures, error_name = [], [], _name_error(results, split)
    comparisons = {
        "Against the reference": REFERENCE_COLUMNS,
        "DAR against its own BAR": BAR_COLUMNS,
    }
    for title, columns in comparisons.items():
        if columns[0] in results:
            frame = results.dropna(subset=columns[0])[["setting", *columns]]
            frame.columns = pd.Index(["setting", "difference", "low", "high", "verdict"])
            tables.append(Table(title, frame))
            intervals = frame.drop(columns="verdict")
            figures.append(charts.plot_intervals(title, f"years of {error_name}", intervals, 0))
    text = COMPARISON_TEXT.format(SPLIT_NAMES[split], error_name)
    if split == "test":
        text += f" Select settings by the validation {error_name}, not by these."
    return Section("Paired differences", text, tables, figures) if tables else None


def _build_data_size_section(
    results: pd.DataFrame, groups: list[RunGroup], split: str
) -> Section | None:
    if "data.fraction" not in results or not _list_error_metrics(results, split):
        return None
    row_indices: dict[str, dict[float, int]] = defaultdict(dict)  # by curve and by percentage
    for index, group in enumerate(groups):
        name = " ".join(value for key, value in group.name_values.items() if key != "data.fraction")
        for run in () if group.is_debug else group.by_seed.values():
            row_indices[name][100 * run.record.fraction] = index
    figures = []
    for metric, (title, unit) in DATA_SIZE_CHARTS.items():
        if f"{split}/{metric}" not in results:
            continue
        series = {}
        for name, indices in row_indices.items():
            percentages = sorted(indices)
            rows = results.iloc[[indices[percentage] for percentage in percentages]]
            series[name] = (
                percentages,
                rows[f"{split}/{metric}"],
                rows[f"{split}/{metric}_std"].fillna(0),
            )
        labels = ("% of the training split", unit)
        figures.append(charts.plot_lines(f"{title} against data size", labels, series, log_x=True))
    text = (
        "Error bars are the standard deviation over seeds. Each job's gallery.html shows its "
        "samples of lowest and highest uncertainty, with their intervals."
    )
    return Section("Data size", text, charts=figures)


def _build_identity_section(groups: list[RunGroup], job_ids: dict[Run, str]) -> Section:
    keys = find_differing_keys([group.identity for group in groups])
    rows = [
        {"setting": group.name, "jobs": " ".join(job_ids[run] for run in group.runs)}
        | {key: group.identity.get(key) for key in keys}
        for group in groups
    ]
    tables = [Table("Jobs and differences", pd.DataFrame(rows), collapsed=True)]
    notes = dict.fromkeys(
        (group.name, note)
        for group in groups
        for run in group.by_seed.values()
        for note in run.record.notes
    )
    if notes:
        tables.append(Table("Notes", pd.DataFrame(list(notes), columns=["setting", "note"])))
    text = (
        "A setting is a resolved config, the data and the code that ran. The columns images, "
        "labels, splits and code hold hashes. Jobs have their numbers in the sweep, or are "
        "numbered from 0 in the order given."
    )
    return Section("Runs", text, tables)


def _build_failure_section(groups: list[RunGroup], job_ids: dict[Run, str]) -> Section | None:
    rows = [
        (job_ids[run], group.name, get_seed(run), _describe_failure(run.failure))
        for group in groups
        for run in group.failed
    ]
    table = Table("Failures", pd.DataFrame(rows, columns=["job", "setting", "seed", "cause"]))
    text = "A job's complete error message is in its failure.txt."
    return Section("Failed jobs", text, [table]) if rows else None


def _describe_failure(message: str) -> str:
    causes = (cause for pattern, cause in FAILURE_CAUSES.items() if re.search(pattern, message))
    return next(causes, "See failure.txt.")
