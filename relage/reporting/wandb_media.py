"""Conversion of a run's results to W&B's tables, images and artifacts."""

import io
from typing import Any

import pandas as pd
import wandb
from PIL import Image

from relage.columns import is_estimate_column, list_range_columns
from relage.reporting.privacy import select_shareable_attributes
from relage.reporting.report import Report
from relage.reporting.run_metrics import select_reported_predictions
from relage.runs.layout import list_model_files
from relage.runs.reader import Run


def log_report(wandb_run: wandb.Run, report: Report) -> None:
    """Log the charts and tables of `report`."""
    media: dict[str, Any] = {
        f"figures/{chart.name}": wandb.Image(Image.open(io.BytesIO(chart.png)))
        for chart in report.charts
    }
    for table in report.tables:
        frame = table.frame if table.numeric_frame is None else table.numeric_frame
        media |= _bind_table(wandb_run, f"tables/{table.name}", frame)
    wandb_run.log(media)


def log_predictions(wandb_run: wandb.Run, run: Run) -> None:
    """Log a row per sample, identified only by its `row` in `predictions.csv`."""
    predictions = select_reported_predictions(run)
    estimates = [column for column in predictions if is_estimate_column(str(column))]
    attributes = select_shareable_attributes(run.splits, run.record.attributes)
    labels = ["age", *list_range_columns(predictions), "age_std"]
    frame = predictions[["split", "fold", *labels, *estimates, *attributes]]
    frame = frame.assign(error=frame["estimate"] - frame["age"])
    frame.insert(0, "row", frame.index, allow_duplicates=True)
    wandb_run.log(_bind_table(wandb_run, "predictions", frame))


def log_model(wandb_run: wandb.Run, run: Run) -> None:
    """Log the saved model as an artifact, whose manifest has the absolute path of each file."""
    artifact = wandb.Artifact(f"model-{wandb_run.id}", "model")
    for file in list_model_files(run.directory):
        # Otherwise W&B duplicates the weights in its staging and cache directories.
        artifact.add_file(str(file), policy="immutable", skip_cache=True)
    wandb_run.log_artifact(artifact)


def _bind_table(wandb_run: wandb.Run, key: str, frame: pd.DataFrame) -> dict[str, wandb.Table]:
    """Store `frame` as a file of the run, and return the argument of `wandb_run.log`.

    `log` would add an unbound table to an artifact, and upload a manifest with the path of the
    artifact's staging directory, which is in the user's home directory.
    """
    wandb.Table.MAX_ROWS = wandb.Table.MAX_ARTIFACT_ROWS  # the limit for a run's file is lower
    frame = frame.head(wandb.Table.MAX_ROWS)
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    table = wandb.Table(columns=list(frame), data=rows, allow_mixed_types=True)
    table.bind_to_run(wandb_run, key, "summary")
    return {key: table}
