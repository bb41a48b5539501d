"""A run's report. It contains no face, name or path, so that it can be shared."""

from collections import defaultdict

import numpy as np
import pandas as pd

from relage.age_labels import compute_errors, get_age_bounds, has_age_ranges
from relage.evaluation.folds import (
    compute_fold_weights,
    has_overlapping_folds,
    select_distinct_samples,
)
from relage.evaluation.metrics import (
    MAE,
    RANGE_ERROR,
    ErrorMetric,
    bootstrap_split_mean,
    compute_absolute_errors,
    drop_fold_metrics,
    get_round_columns,
)
from relage.nets.age_range import AgeRange, compute_age_range
from relage.reporting import charts
from relage.reporting.bias_section import build_bias_section
from relage.reporting.privacy import select_shareable_attributes
from relage.reporting.redaction import redact_path, redact_reasons
from relage.reporting.reference_sections import build_reference_sections
from relage.reporting.report import Chart, Report, Section, Summary, Table, summarize_suppression
from relage.reporting.run_description import describe_run
from relage.reporting.run_metrics import LEAKAGE_COUNTS, SPLIT_NAMES
from relage.reporting.uncertainty_sections import (
    build_age_check_section,
    build_uncertainty_section,
    describe_unsupported_legal_age,
)
from relage.runs.layout import GALLERY, RunRecord
from relage.runs.reader import Run

FOLD_COLUMNS = {
    "test/mae": "test MAE",
    "test/bar_mae": "BAR MAE",
    "test/rmse": "RMSE",
    "test/cs5": "CS5",
    "test/coverage": "coverage",
    "test/width": "width",
    "valid/mae": "valid MAE",
    "test/range_error": "test range error",
    "test/range_accuracy": "range accuracy",
    "valid/range_error": "valid range error",
}
HISTORY_CHARTS = {
    "train_loss": ("Training loss", "loss of each stage"),
    "valid_mae": ("Training", "validation {error}"),
}


def build_run_report(run: Run, metrics: dict[str, float]) -> Report:
    """Build the report of a run, given the result of `compute_run_metrics(run)`."""
    record = run.record
    build_results = _build_test_results if record.reports_test else _build_validation_results
    results_summary, sections = build_results(run, metrics)
    summary = [
        *(
            [("DEBUG RUN", f"The metrics are not a result ({record.debug}).")]
            if record.debug
            else []
        ),
        *results_summary,
        *(
            ("Splits", f"{metrics[name]:,} {text}.")
            for name, text in LEAKAGE_COUNTS.items()
            if metrics.get(name)
        ),
        ("Skipped", _summarize_skipped(run.skipped)),
        *(("Note", note) for note in dict.fromkeys(record.notes)),
        *describe_run(run),
    ]
    sections.append(_build_details_section(record, metrics))
    title = f"Age estimation on {redact_path('data.name', record.data)}"
    has_gallery = (run.directory / GALLERY).is_file()
    return Report(
        f"Debug run: {title}" if record.debug else title,
        summary,
        sections,
        gallery_directory=run.directory if has_gallery else None,
    )


def _build_validation_results(run: Run, metrics: dict[str, float]) -> tuple[Summary, list[Section]]:
    summary = [("Test", "Not reported, because report.test=false.")]
    if "valid/count" in metrics:  # an evaluation has no validation split
        summary.insert(0, ("Accuracy", _summarize_accuracy(metrics, "valid")))
    return summary, []


def _build_test_results(run: Run, metrics: dict[str, float]) -> tuple[Summary, list[Section]]:
    record, test = run.record, select_distinct_samples(run.test)
    train = run.splits.query("split == 'train' and fold == 0")
    attributes = select_shareable_attributes(run.splits, record.attributes)
    coverage_summary, uncertainty = build_uncertainty_section(test, record, metrics)
    bias_summary, bias = build_bias_section(test, train, attributes, record.min_group_faces)
    age_warning = describe_unsupported_legal_age(record.legal_age, _get_age_range(run))
    reference_summary, reference_sections = build_reference_sections(
        record.reference_results, _get_error_metric(metrics)
    )
    sections = [
        _build_accuracy_section(run, _get_error_metric(metrics), _plot_errors(test)),
        *([_build_fold_section(run.test, metrics)] if has_overlapping_folds(run.test) else []),
        *reference_sections,
        uncertainty,
        build_age_check_section(test, record.legal_age, age_warning),
        bias,
    ]
    summary = [
        ("Accuracy", _summarize_accuracy(metrics, "test")),
        ("Refinement", _summarize_refinement(record, metrics)),
        *reference_summary,
        ("Intervals", coverage_summary),
        *([("Age checks", age_warning)] if age_warning else []),
        ("Bias", bias_summary),
        *summarize_suppression(sections, len(record.attributes) - len(attributes)),
    ]
    return summary, sections


def _get_age_range(run: Run) -> AgeRange | None:
    """A format 1 run recorded no range, but the splits of a training run determine it."""
    first_fold = run.splits[run.splits["fold"] == 0]
    train, calibration = (
        get_age_bounds(first_fold[first_fold["split"] == split])
        for split in ("train", "calibration")
    )
    return run.record.age_range or (compute_age_range(train, calibration) if len(train) else None)


def _get_error_metric(metrics: dict[str, float]) -> ErrorMetric:
    return RANGE_ERROR if any(name.endswith(f"/{RANGE_ERROR.key}") for name in metrics) else MAE


def _format_interval(metrics: dict[str, float], name: str) -> str:
    if f"{name}_low" not in metrics:
        return ""
    return f" (95% interval {metrics[f'{name}_low']:.2f} to {metrics[f'{name}_high']:.2f})"


def _summarize_accuracy(metrics: dict[str, float], split: str) -> str:
    error = _get_error_metric(metrics)
    key = f"{split}/{error.key}"
    result = (
        f"{metrics[key]:.2f} years{_format_interval(metrics, key)} on "
        f"{metrics[f'{split}/count']:,} {SPLIT_NAMES[split]} samples"
    )
    if error is MAE:
        summary = f"MAE {result}; {metrics[f'{split}/cs5']:.0%} are within 5 years."
    else:
        summary = (
            f"Range error {result}. This is the distance from the estimate to the label's age "
            "range, a lower bound on the MAE."
        )
    if (accuracy := metrics.get(f"{split}/range_accuracy")) is not None:
        summary += f" {accuracy:.0%} of the ranges contain their estimate."
    if (exact_mae := metrics.get(f"{split}/exact_mae")) is not None:
        summary += f" The samples with an exact age have MAE {exact_mae:.2f}."
    if (fold_std := metrics.get(f"test/{error.key}_fold_std")) is not None:
        summary += (
            f" These are means over folds whose test sets overlap. The {error.label}'s standard "
            f"deviation over folds is {fold_std:.2f}."
        )
    return summary


def _summarize_refinement(record: RunRecord, metrics: dict[str, float]) -> str:
    trained_count = sum(fold.rounds_trained for fold in record.folds)
    used_count = sum(fold.rounds_kept for fold in record.folds)
    if not trained_count:
        return "No DAR round; the estimate is the BAR's."
    if not used_count:
        return "The DAR did not help on the validation split, so the estimate is the BAR's."
    key, label, gain_key = _get_error_metric(metrics)
    rejected = f"; the rest did not lower the validation {label}" * (used_count < trained_count)
    return (
        f"{used_count} of {trained_count} DAR rounds are used{rejected}. The BAR alone has {label} "
        f"{metrics[f'test/bar_{key}']:.2f}, so the DAR gains {metrics[f'test/{gain_key}']:.2f}"
        f"{_format_interval(metrics, f'test/{gain_key}')}, not counting the variance between seeds."
    )


def _summarize_skipped(skipped: pd.DataFrame) -> str:
    counts = redact_reasons(skipped["reason"]).value_counts()
    reasons = ", ".join(f"{count} × {reason}" for reason, count in counts.items())
    return f"{reasons}. They are listed in skipped.csv." if reasons else "No file."


def _build_accuracy_section(run: Run, error: ErrorMetric, figures: list[Chart]) -> Section:
    test, valid = run.test, run.predictions.query("split == 'valid'")
    rows, previous_errors = [], None
    for round_number, column in enumerate(["bar_estimate", *get_round_columns(test)]):
        errors = compute_absolute_errors(test, column)
        row = {
            "stage": f"DAR round {round_number}" if round_number else "BAR",
            f"valid {error.label}": _compute_mae(valid, column),
            f"test {error.label}": _compute_mae(test, column),
        }
        if previous_errors is not None:
            gain = bootstrap_split_mean(previous_errors - errors, test)
            improved = "yes" if gain.low > 0 else "no" if gain.high < 0 else "inconclusive"
            row |= {"gain": gain.mean, "low": gain.low, "high": gain.high, "improved": improved}
            used = [fold.rounds_kept >= round_number for fold in run.record.folds]
            row["used"] = "yes" if all(used) else f"in {sum(used)} folds" if any(used) else "no"
        rows.append(row)
        previous_errors = errors
    text = (
        f"The gain is the decrease in test {error.label} from the previous stage, with a paired "
        "95% confidence interval over subjects. It excludes the variance between seeds, so a "
        "claim about the method needs a sweep over seeds."
    )
    if test["widened"].notna().any():
        text += f" {test['widened'].mean():.0%} of the references came from a neighboring age."
    return Section("Accuracy", text, [Table("BAR and DAR rounds", pd.DataFrame(rows))], figures)


def _compute_mae(predictions: pd.DataFrame, column: str) -> float:
    if predictions.empty:
        return np.nan
    errors = compute_absolute_errors(predictions, column)
    return float(np.average(errors, weights=compute_fold_weights(predictions)))


def _plot_errors(test: pd.DataFrame) -> list[Chart]:
    errors = {"estimate": compute_errors(test)}
    if not test["estimate"].equals(test["bar_estimate"]):
        errors["BAR"] = compute_errors(test, "bar_estimate")
    if has_age_ranges(test):
        return [charts.plot_histograms("Signed error", "years outside the label's range", errors)]
    absolute_errors = {name: values.abs() for name, values in errors.items()}
    return [
        *charts.plot_density("Estimate against age", ("age", "estimate"), test, "age", "estimate"),
        charts.plot_histograms("Signed error", "estimate − age, years", errors),
        charts.plot_histograms("Absolute error", "years", absolute_errors),
    ]


def _build_fold_section(test: pd.DataFrame, metrics: dict[str, float]) -> Section:
    columns = {name: label for name, label in FOLD_COLUMNS.items() if name in metrics}
    subject_count = test["group"].nunique()
    rows = [
        {"fold": str(fold), "samples": len(members), "subjects": members["group"].nunique()}
        | {label: metrics.get(f"fold{fold}/{name}") for name, label in columns.items()}
        for fold, members in test.groupby("fold")
    ]
    by_fold = pd.DataFrame(rows)[list(columns.values())]
    totals = {"samples": metrics["test/count"], "subjects": subject_count}
    rows.append({"fold": "mean", **totals, **by_fold.mean()})
    rows.append({"fold": "standard deviation", **totals, **by_fold.std()})
    text = (
        "The folds' test sets overlap, so each metric is the mean over folds, and the last two "
        "rows count distinct samples. The sections below and the charts above use each sample "
        "once, with the prediction of the first fold that tests it."
    )
    return Section("Folds", text, [Table.from_groups("Metrics by fold", pd.DataFrame(rows))])


def _build_details_section(record: RunRecord, metrics: dict[str, float]) -> Section:
    by_split: dict[str, dict[str, float]] = defaultdict(dict)
    for key, value in drop_fold_metrics(metrics).items():
        if "/" in key:
            split, name = key.split("/")
            by_split[split][name] = value
    frame = pd.DataFrame(by_split).sort_index().sort_index(axis=1).reset_index(names="metric")
    table = Table("All metrics", frame, collapsed=record.reports_test)
    text = "Run on {devices} × {accelerator}, in {precision}.".format_map(record.hardware)
    figures = _plot_histories(record.folds[0].histories, _get_error_metric(metrics))
    return Section("Details", text, [table], figures)


def _plot_histories(
    histories: dict[str, list[dict[str, float]]], error: ErrorMetric
) -> list[Chart]:
    figures = []
    for metric, (title, y_label) in HISTORY_CHARTS.items():
        curves = {
            stage: (np.arange(1, len(epochs) + 1), [epoch.get(metric, np.nan) for epoch in epochs])
            for stage, epochs in histories.items()
            if any(metric in epoch for epoch in epochs)
        }
        if curves:
            axis_labels = "epoch", y_label.format(error=error.label)
            figures.append(charts.plot_lines(title, axis_labels, curves))
    return figures
