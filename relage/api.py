"""Training, evaluation and adaptation from Python. These leave the process's state as it is."""

import os
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig

from relage.cache.stage import StageCache
from relage.commands.compose import (
    Directory,
    Job,
    compose_adapt_context,
    compose_context,
    compose_job,
)
from relage.commands.hydra_job import resolve_config
from relage.data.datamodule import FaceDataModule
from relage.pipeline.adapt import AdaptResult, adapt_job
from relage.pipeline.evaluate import evaluate_job
from relage.pipeline.job import run_job
from relage.pipeline.standalone import make_standalone_stage
from relage.pipeline.train import train_job
from relage.runs.reader import Run
from relage.settings.base import parse_settings
from relage.settings.job import EvaluateSettings, TrainSettings
from relage.tasks.base import BaseTask
from relage.tasks.dar import DarTask


def compose_config(overrides: Sequence[str], command: str = "train") -> DictConfig:
    """Return the config that `relage COMMAND OVERRIDES...` would run. It can be modified."""
    return compose_job(command, overrides)[0]


def train_model(job: Job, output_directory: Directory = None) -> Run:
    """Run `relage train`, and return the run with its `metrics` and `predictions`.

    Args:
        job: Command-line overrides, such as `["data=fgnet", "seed=1"]`, or a composed config.
        output_directory: The run directory. Defaults to a new one below `outputs/`.
    """
    return run_job(compose_context("train", TrainSettings, job, output_directory), train_job)


def evaluate_model(job: Job, output_directory: Directory = None) -> Run:
    """Run `relage evaluate`, with overrides such as `["run=RUN", "data=utkface"]`."""
    return run_job(
        compose_context("evaluate", EvaluateSettings, job, output_directory), evaluate_job
    )


def adapt_model(
    run: str | os.PathLike[str],
    labels: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    overrides: Sequence[str] = (),
) -> AdaptResult:
    """Run `relage adapt`, and return the errors before and after.

    Args:
        run: A run directory, or a model directory.
        labels: A label table, as for `data=csv`.
        output_directory: Receives the adapted model.
        overrides: Options of `relage evaluate`, such as `data.columns.age=years`.
    """
    return adapt_job(compose_adapt_context(run, labels, output_directory, overrides))


def build_task[Task: BaseTask[Any, Any]](task_class: type[Task], config: DictConfig) -> Task:
    """Implement `BaseTask.from_config`."""
    settings = parse_settings(TrainSettings, resolve_config(config))
    with StageCache() as cache:
        stage = make_standalone_stage(settings, cache, is_dar=issubclass(task_class, DarTask))
        return stage.build_task(task_class)  # type: ignore[return-value]


def build_datamodule(config: DictConfig, references: bool) -> FaceDataModule:
    """Implement `FaceDataModule.from_config`."""
    settings = parse_settings(TrainSettings, resolve_config(config))
    with StageCache() as cache:
        return make_standalone_stage(settings, cache, is_dar=references).build_datamodule()
