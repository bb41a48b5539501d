"""Helpers that run relage in a test, and the small recipe that most tests use."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from relage.cli import main
from relage.csv_io import read_csv
from relage.data.datamodule import FaceDataModule
from relage.data.labels import SplitLabels
from relage.data.views import CachedViews
from relage.hardware import Hardware
from relage.tasks.optimization import OptimizationConfig
from relage.training.trainer import FitOptions, fit_task

ROOT = Path(__file__).parents[1]
SAMPLE_COUNT = 240
SMALL = [
    "experiment=demo",
    "bar.phases.all.epochs=3",
    "dar.schedule.epochs=2",
    "trainer.accelerator=cpu",
    "trainer.precision=fp32",
    "wandb.mode=disabled",
    "report.charts=false",  # they would take a fifth of the suite's time
]
SYNTHETIC = [*SMALL, f"data.faces={SAMPLE_COUNT}"]
ESTIMATES = ["estimate", "bar_estimate", "lower", "upper", "aleatoric_var", "epistemic_var"]
REAL_DATA = Path(os.environ.get("RELAGE_DATA", "absent"))
needs_real_faces = pytest.mark.skipif(
    not (REAL_DATA / "fgnet").is_dir(), reason="RELAGE_DATA holds no data sets"
)


def run_command(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def run_training(directory, *overrides):
    run_command("train", *overrides, f"hydra.run.dir={directory}")
    return directory


def make_csv_overrides(file):
    return [*SMALL, "data=csv", f"data.labels={file}", "data.align=false"]


def start_process(*arguments, **options):
    """Start the command as the leader of a new process group."""
    command = [sys.executable, "-m", "relage", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    return subprocess.Popen(command, start_new_session=True, **pipes, **options)


def wait_for_exit(process, status=0):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == status, output
    assert "nanobind: leaked" not in output
    return output


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def read_code_blocks(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    return blocks


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def read_predictions(run, split=None):
    predictions = read_csv(run / "predictions.csv")
    return predictions[predictions["split"] == split] if split else predictions


def make_optimization(lr=3e-3, optimizer="torch.optim.Adam"):
    return OptimizationConfig(optimizer={"_target_": optimizer}, lr=lr, warmup=0.05, cosine=True)


def make_split_labels(rows, ages):
    """Return samples without votes, each of a different subject."""
    rows = np.asarray(rows)
    no_votes = np.full(len(rows), np.nan, "f4")
    return SplitLabels(
        rows=rows, ages=np.float32(ages[rows]), age_stds=no_votes, subjects=rows, cluster_ids=rows
    )


def make_datamodule(directory, features, splits, batch_size=64, **options):
    directory.mkdir(exist_ok=True)
    np.save(directory / "features.npy", np.float32(features))
    source = CachedViews([directory / "features.npy"], 1)
    return FaceDataModule(source, splits, batch_size=batch_size, **options)


def fit_and_read_history(task, datamodule, directory, **options):
    options = {"label": "test", "directory": directory, "hardware": Hardware()} | options
    fit_task(task, datamodule, FitOptions(**options))
    return json.loads((directory / "history.json").read_text())
