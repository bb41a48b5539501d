"""The table of a comparison that shows evaluations of models on several data sets."""

from collections import defaultdict

import pandas as pd

from relage.evaluation.metrics import MAE, RANGE_ERROR
from relage.reporting.redaction import redact_path
from relage.reporting.report import Section, Table
from relage.reporting.run_identity import get_config_values, read_config
from relage.reporting.run_metrics import compute_run_metrics
from relage.runs.reader import Run

type Options = tuple[tuple[str, str], ...]  # config keys and their redacted values

TITLE = "Models by data set"
TEXT = (
    "Each cell has the MAE in years, or the range error if the labels are age ranges, and the "
    "number of test samples. A model is not scored on the samples that shaped it, so cells of one "
    "column with different counts are not comparable. split=test scores only the test splits. "
    "Models are numbered from 0 in the order given."
)


def build_cross_dataset_section(runs: list[Run]) -> Section | None:
    """Return a row per model and a column per data set, if `runs` evaluate on several of these."""
    rows: dict[Options, dict[Options, Run]] = defaultdict(dict)
    for run in runs:
        if "run" in read_config(run):
            values = get_config_values(run).items()
            data = tuple(item for item in values if item[0].startswith(("data.", "split")))
            cells = rows[tuple(item for item in values if item not in data)]
            if data not in cells or run.is_finished:
                cells[data] = run
    columns = _name_columns(list(dict.fromkeys(data for cells in rows.values() for data in cells)))
    if len(columns) < 2:
        return None
    table = [
        {"model": f"{number}: {_describe_options(model, list(rows)) or dict(model)['run']}"}
        | {"trained on": _describe_training_data(list(cells.values()))}
        | {name: _format_cell(cells.get(data)) for data, name in columns.items()}
        for number, (model, cells) in enumerate(rows.items())
    ]
    return Section("Across data sets", TEXT, [Table(TITLE, pd.DataFrame(table))])


def _name_columns(datasets: list[Options]) -> dict[Options, str]:
    """Name each data set, with the options that distinguish it from others of its name."""
    names = {data: dict(data)["data.name"] for data in datasets}
    return {
        data: f"{name} {_describe_options(data, [d for d in names if names[d] == name])}".strip()
        for data, name in names.items()
    }


def _describe_options(options: Options, alternatives: list[Options]) -> str:
    differing = (item for item in options if any(item not in other for other in alternatives))
    return " ".join(f"{key}={value}" for key, value in differing)


def _describe_training_data(runs: list[Run]) -> str:
    names = next((run.record.training_data for run in runs if run.is_finished), [])
    return " + ".join(redact_path("data.name", name) for name in names) or "unknown"


def _format_cell(run: Run | None) -> str:
    if run is None or not run.is_finished:
        return "failed" if run else ""
    metrics = compute_run_metrics(run)
    for error, prefix in ((MAE, ""), (RANGE_ERROR, f"{RANGE_ERROR.label} ")):
        if (value := metrics.get(f"test/{error.key}")) is not None:
            flag = ", debug run" if run.record.debug else ""
            return f"{prefix}{value:.2f} (n={metrics['test/count']}{flag})"
    return "not reported"
