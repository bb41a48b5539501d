"""The report of a hyperparameter search. It reads validation metrics only."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from relage.csv_io import write_csv
from relage.evaluation.metrics import drop_fold_metrics
from relage.reporting import charts
from relage.reporting.parameter_importance import compute_importances
from relage.reporting.redaction import redact_path
from relage.reporting.report import Chart, Report, Section, Summary, Table
from relage.runs.layout import OBJECTIVES, RESULTS, TrialRecord
from relage.runs.reader import Run

REPEAT_TOPIC = "Repeat"
SIGNIFICANCE_LEVEL = 0.05
LOG_SCALE_RATIO = 10  # the minimum ratio of the largest value to the smallest on a log axis
# These make a job a trial, and do not affect its model.
SEARCH_ARGUMENTS = ("sweep=optuna", "launcher=local")
SEARCH_KEYS = ("report.test", "overwrite")
TRIALS_TEXT = (
    "The best trial's validation score is optimistic, because it was selected on that split. Its "
    "command reports the test split, which the search did not use. The error message of a failed "
    "trial is in its failure.txt."
)
IMPORTANCE_TEXT = (
    "Importance is the fraction of the variance in the trials' ranks that one parameter explains "
    "alone (adjusted R²). It ignores interactions, and holds only within the searched ranges. The "
    "p-values are a rough guide, since later trials depend on earlier ones."
)


@dataclass(frozen=True)
class SearchReport(Report):
    """A report whose terminal output has the best trial's command with its local paths."""

    local_command: str = ""
    best_objective: float | None = None

    def print_summary(self, directory: Path) -> None:
        summary = [
            (topic, self.local_command if topic == REPEAT_TOPIC else text)
            for topic, text in self.summary
        ]
        Report(self.title, summary, self.sections).print_summary(directory)


def is_search(runs: list[Run]) -> bool:
    """Return whether `runs`, the jobs of one sweep, are the trials of a search."""
    return all(run.sweep_job and run.sweep_job.trial for run in runs)


def write_search_report(runs: list[Run], directory: Path) -> SearchReport:
    """Write `results.csv`, with a row per trial, and the report into `directory`."""
    trials = [run.sweep_job.trial for run in runs if run.sweep_job and run.sweep_job.trial]
    parameters = pd.DataFrame(map(_redact_parameters, trials)).apply(_parse_numbers)
    states = pd.Series(map(_get_state, runs), name="state")
    metrics = pd.DataFrame(map(_select_validation_metrics, runs))
    results = pd.concat([states, parameters, metrics], axis=1).rename_axis("trial")
    write_csv(results.reset_index(), directory / RESULTS)

    objective = _select_objective(results)
    counts = ", ".join(f"{count} {state}" for state, count in states.value_counts().items())
    summary = [("Trials", f"{counts}. Test scores are hidden during a search.")]
    sections = [_build_trial_section(states, parameters, objective)]
    local_command, best_objective = "", None
    if objective.empty:
        summary.append(("Best", "None: failed trials and debug runs are not ranked."))
    else:
        best, best_objective = int(objective.idxmin()), float(objective.min())
        importances = compute_importances(parameters.loc[objective.index], objective)
        local_command = format_repeat_command(trials[best], redact=False)
        summary += [
            _summarize_best_trial(best, objective),
            *_summarize_importances(importances),
            (REPEAT_TOPIC, format_repeat_command(trials[best], redact=True)),
        ]
        sections.append(_build_parameter_section(importances, parameters, objective))
    report = SearchReport("Hyperparameter search", summary, sections, local_command, best_objective)
    report.write(directory)
    return report


def format_repeat_command(trial: TrialRecord, *, redact: bool) -> str:
    """Return the shell command that runs `trial` as one job, with its test scores.

    Args:
        trial: The trial's record.
        redact: Whether to replace paths with hashes and to omit W&B's names and notes.
    """
    arguments = []
    for argument in sorted(trial.arguments, key=lambda a: _get_key(a) in trial.parameters):
        name, _, value = argument.partition("=")
        key = _get_key(argument)
        if argument in SEARCH_ARGUMENTS or key in SEARCH_KEYS:
            continue
        if redact and key.partition(".")[0] == "wandb" and key != "wandb.mode":
            continue
        if redact and (shown := redact_path(key, text := value.strip("'\""))) != text:
            argument = f"{name}={shown}"
        arguments.append(argument)
    if any(argument.startswith(("sweep=", "launcher=")) for argument in arguments):
        arguments.append("hydra.mode=RUN")  # their files can set options, and start a sweep
    return shlex.join(["relage", "train", *arguments, "report.test=true"])


def _get_key(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def _get_state(run: Run) -> str:
    if run.is_finished:
        return "debug" if run.record.debug else "finished"
    return "failed" if run.sweep_job and run.sweep_job.failure else "unfinished"


def _select_validation_metrics(run: Run) -> dict[str, float]:
    metrics = drop_fold_metrics(run.metrics) if run.is_finished else {}
    return {name: value for name, value in metrics.items() if name.startswith("valid/")}


def _select_objective(results: pd.DataFrame) -> pd.Series:
    """Return the objective of each ranked trial, in a series named with its label."""
    for key, label in OBJECTIVES.items():
        if key in results:
            return results[key][results["state"] == "finished"].dropna().rename(label)
    return pd.Series(name="objective", dtype=float)


def _redact_parameters(trial: TrialRecord) -> dict[str, str]:
    return {key: redact_path(key, value) for key, value in trial.parameters.items()}


def _parse_numbers(values: pd.Series) -> pd.Series:
    with suppress(ValueError):
        return values.map(float)
    return values


def _summarize_best_trial(best: int, objective: pd.Series) -> tuple[str, str]:
    median = objective.median()
    return "Best", f"Trial {best}: {objective.name} {objective[best]:.3f} (median {median:.3f})."


def _summarize_importances(importances: pd.DataFrame) -> Summary:
    if importances.empty:
        return [("Importance", "There are too few distinct trials to estimate it.")]
    rows = importances[importances["p_value"] < SIGNIFICANCE_LEVEL].itertuples()
    names = ", ".join(f"{row.parameter} ({row.importance:.0%})" for row in rows)
    return [("Importance", f"{names or 'No parameter has a clear effect'}.")]


def _build_trial_section(
    states: pd.Series, parameters: pd.DataFrame, objective: pd.Series
) -> Section:
    scores = objective.reindex(states.index)
    values = pd.concat([states, scores, parameters], axis=1).rename_axis("trial")
    values = values.sort_values(str(scores.name), kind="stable").reset_index()
    # The default of two decimals would show a learning rate as 0.00.
    frame = values.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell, "ignore")
    figures = []
    if not objective.empty:
        series = {"lowest so far": (objective.index, objective.cummin())}
        figures.append(charts.plot_lines("Search progress", ("trial", str(objective.name)), series))
    table = Table("Trials", frame, numeric_frame=values)
    return Section("Trials", TRIALS_TEXT, [table], figures)


def _build_parameter_section(
    importances: pd.DataFrame, parameters: pd.DataFrame, objective: pd.Series
) -> Section:
    tables = [] if importances.empty else [Table("Parameter importance", importances)]
    figures = [
        _plot_parameter(name, parameters[name][objective.index].dropna(), objective)
        for name in importances["parameter"]
    ]
    return Section("Parameters", IMPORTANCE_TEXT, tables, figures)


def _plot_parameter(name: str, values: pd.Series, objective: pd.Series) -> Chart:
    is_positive = pd.api.types.is_numeric_dtype(values) and values.min() > 0
    # Samples of a log scale are denser at the low end, unlike those of a linear one.
    log_x = is_positive and values.max() > LOG_SCALE_RATIO * values.min() and values.skew() > 0.5
    series = {"trials": (values, objective[values.index])}
    chart = charts.plot_lines(f"Trials by {name}", (name, str(objective.name)), series)
    axes = chart.figure.axes[0]
    axes.lines[0].set(linestyle="none", marker="o", markersize=4)
    if log_x:
        axes.set_xscale("log")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    return chart
