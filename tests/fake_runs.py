"""Run directories with generated predictions, for tests of reports that need no training."""

import json

import numpy as np
import pandas as pd
from omegaconf import OmegaConf

from relage.csv_io import write_csv
from relage.runs.reader import Run

CONFIG = {
    "seed": 0,
    "data": {"name": "csv", "labels": "/home/alice/labels.csv", "fraction": 1.0},
    "backbone": {"name": "resnet18", "custom": None, "partners": []},
    "head": {"_target_": "relage.nets.heads.dldl.LabelDistribution", "sigma": 2.0},
    "bar": {"members": 1, "lr": 0.001},
    "dar": {"rounds": 1},
    "wandb": {"mode": "offline"},
}
FORMAT_1_RECORD = {
    "format_version": 1,
    "data": "csv",
    "hardware": {"devices": 1, "accelerator": "cpu", "precision": "fp32"},
    "attributes": [],
    "level": 0.9,
    "legal_age": 18,
    "min_group_faces": 30,
    "fraction": 1.0,
    "folds": [{}],
}
RECORD = FORMAT_1_RECORD | {
    "format_version": 2,
    "version": "0.2.0",
    "code_digests": {"relage.nets.heads.dldl": "a"},
}


def make_predictions(subject_count=60, samples_per_subject=2, error_std=3.0, seed=0, **columns):
    """Return test rows of subjects aged 20 to 39, whose intervals all cover the age."""
    subjects = np.repeat(np.arange(subject_count), samples_per_subject)
    ages = 20.0 + subjects % 20
    estimates = ages + np.random.default_rng(seed).normal(0, error_std, len(ages))
    defaults = {
        "path": [f"/home/alice/images/{index}.png" for index in range(len(ages))],
        "split": "test",
        "fold": 0,
        "age": ages,
        "age_std": np.nan,
        "subject": [f"s{subject}" for subject in subjects],
        "group": subjects,
        "fingerprint": [f"{index:064x}" for index in range(len(ages))],
        "estimate": estimates,
        "bar_estimate": estimates,
        "lower": ages - 5,
        "upper": ages + 5,
        "aleatoric_var": 8.0,
        "epistemic_var": 1.0,
        "widened": np.nan,
    }
    return pd.DataFrame(defaults | columns)


def write_failed_run(directory, overrides, message=None, config=None):
    directory.mkdir(parents=True)
    (directory / "job.json").write_text(json.dumps({"overrides": overrides}))
    if message:
        (directory / "failure.txt").write_text(message)
    if config is not None:
        OmegaConf.save(OmegaConf.merge(CONFIG, config), directory / "config.yaml")
    return Run(directory)


def write_fake_run(
    directory, predictions=None, *, config=None, overrides=None, record=RECORD, skipped=()
):
    """Write a finished run. `config` is merged into `CONFIG`."""
    predictions = make_predictions() if predictions is None else predictions
    write_failed_run(directory, overrides or {}, config=config or {})
    (directory / "run.json").write_text(json.dumps(record))
    (directory / "metrics.json").write_text("{}")
    write_csv(predictions.query("split != 'train'"), directory / "predictions.csv")
    write_csv(predictions, directory / "splits.csv")
    write_csv(pd.DataFrame(list(skipped), columns=["path", "reason"]), directory / "skipped.csv")
    return Run(directory)


def get_report_text(report):
    """Return all text of a report, with its chart labels, without rendering the charts."""
    texts = [report.title, *(sentence for _, sentence in report.summary)]
    texts += [section.text for section in report.sections]
    texts += [table.title + table.frame.to_csv() for table in report.tables]
    for chart in report.charts:
        texts += [chart.title, *(t.get_text() for t in chart.figure.axes[0].get_yticklabels())]
    return "\n".join(texts)


def get_table(report, title):
    (table,) = (table for table in report.tables if table.title == title)
    return table.frame
