"""Building the Trainer of a stage, and running it so that it resumes after a crash."""

import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningDataModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch.backends import cudnn

from relage.errors import RelageError, summarize_error
from relage.hardware import Hardware
from relage.tasks.base import BaseTask
from relage.training.callbacks import (
    VALID_METRICS,
    ExponentialMovingAverage,
    FailOnNonFiniteLoss,
    HistoryLogger,
    RestoreBestWeights,
    RestoreSigtermHandler,
    ResumeCheckpoint,
    SeedEachEpoch,
    StageProgress,
    WriteStageOutputs,
)
from relage.training.compilation import CompileModules
from relage.training.metrics_log import METRICS_LOG, JsonLinesLogger
from relage.training.options import TrainerOptions
from relage.training.plugins import AtomicCheckpointIO, SyncBatchNormPlugin
from relage.training.step_monitor import StepMonitor

CHECKPOINT, HISTORY = "last.ckpt", "history.json"
PRECISIONS: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
DDP_STRATEGIES = re.compile(r"auto|ddp(_find_unused_parameters_(true|false))?")
LOG_LEVELS = {
    "pytorch_lightning": logging.ERROR,
    "lightning_fabric": logging.ERROR,
    "pytorch_lightning.profilers": logging.INFO,
    "pytorch_lightning.callbacks": logging.INFO,
}
DEFAULT_ARGUMENTS: dict[str, Any] = {
    "num_sanity_val_steps": 0,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    label: str  # names the stage in messages
    directory: Path  # receives the checkpoint, the history and the metrics log
    hardware: Hardware
    epochs: int
    patience: int | None = None  # of `EarlyStopping`
    ema_decay: float | None = None
    selects_epoch: bool = True  # by the task's monitor; otherwise the last epoch counts
    seed: int = 0
    trainer: TrainerOptions = field(default_factory=TrainerOptions)


def build_trainer(hardware: Hardware, callbacks: list[Callback], **arguments: Any) -> Trainer:
    """Return a Trainer for ranks that are already running. `arguments` override the defaults."""
    is_distributed = hardware.devices > 1
    # Explicit, or Lightning would take a Slurm job's single task for the only rank.
    environment = TorchElasticEnvironment() if is_distributed else LightningEnvironment()
    plugins: list[Any] = [environment, AtomicCheckpointIO()]
    if arguments.pop("sync_batchnorm", True) and is_distributed and hardware.accelerator == "cuda":
        plugins.append(SyncBatchNormPlugin())
    extra_plugins = arguments.pop("plugins", [])
    plugins += extra_plugins if isinstance(extra_plugins, list) else [extra_plugins]
    strategy = arguments.pop("strategy", "ddp")
    return Trainer(
        accelerator=hardware.accelerator,
        devices=list(hardware.gpu_indices[: hardware.devices]) or hardware.devices,
        precision=PRECISIONS[hardware.precision],
        strategy=("ddp" if strategy == "auto" else strategy) if is_distributed else "auto",
        plugins=plugins,
        callbacks=callbacks,
        **DEFAULT_ARGUMENTS | arguments,
    )


def check_trainer_options(options: TrainerOptions) -> None:
    """Build a Trainer without running it, and raise `RelageError` if Lightning rejects it."""
    arguments = options.build_arguments()
    strategy = arguments.get("strategy", "auto")
    if not (isinstance(strategy, DDPStrategy) or DDP_STRATEGIES.fullmatch(str(strategy))):
        raise RelageError(
            f"trainer.strategy={strategy} is not a kind of ddp. relage starts the ranks."
        )
    with _isolate_lightning():
        loggers = options.build_loggers("check")
        try:
            build_trainer(Hardware(), options.build_callbacks(), logger=loggers, **arguments)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise RelageError(f"Invalid Trainer option: {summarize_error(error)}") from error


def fit_task(
    task: BaseTask[Any, Any],
    datamodule: LightningDataModule,
    options: FitOptions,
    write_outputs: Callable[[], None] = lambda: None,
) -> None:
    """Train or resume `task`, load its best weights, and call `write_outputs` on every rank."""
    log_directory = options.trainer.log_directory / options.label
    arguments = {"max_epochs": options.epochs, "default_root_dir": log_directory}
    arguments |= options.trainer.build_arguments()
    with _isolate_lightning():
        trainer = build_trainer(
            options.hardware,
            build_callbacks(options, task.monitor, write_outputs),
            logger=[
                *options.trainer.build_loggers(options.label),
                JsonLinesLogger(options.directory / METRICS_LOG, log_directory),
            ],
            **arguments,
        )
        if task.monitor is None:  # set here, because the debug flags override the argument
            trainer.limit_val_batches = 0
        checkpoint = find_valid_checkpoint(options.directory / CHECKPOINT)
        try:
            trainer.fit(task.train(), datamodule=datamodule, ckpt_path=checkpoint)
        except MisconfigurationException as error:
            raise RelageError(f"Stage {options.label}: {summarize_error(error)}") from error
        except SystemExit as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # Lightning exits on Ctrl-C
                raise KeyboardInterrupt from error
            raise


def build_callbacks(
    options: FitOptions, monitor: str | None, write_outputs: Callable[[], None]
) -> list[Callback]:
    """The order matters: outputs need the final weights, and a checkpoint needs the history."""
    callbacks = [
        RestoreSigtermHandler(),
        SeedEachEpoch(options.seed),
        StageProgress(options.label),
        StepMonitor(),
    ]
    if options.trainer.compile:
        callbacks.append(CompileModules(options.trainer.compile))
    user_callbacks = options.trainer.build_callbacks()
    if monitor:
        if options.selects_epoch:
            callbacks.append(RestoreBestWeights(monitor))
        if options.patience and not any(isinstance(c, EarlyStopping) for c in user_callbacks):
            callbacks.append(EarlyStopping(monitor, patience=options.patience))
    else:  # the stage has no validation metric to monitor
        user_callbacks = [
            c for c in user_callbacks if getattr(c, "monitor", None) not in VALID_METRICS
        ]
    if options.ema_decay:
        callbacks.append(ExponentialMovingAverage(options.ema_decay))
    return [
        *callbacks,
        *user_callbacks,
        WriteStageOutputs(write_outputs),
        FailOnNonFiniteLoss(options.label),
        HistoryLogger(options.directory / HISTORY),
        ResumeCheckpoint(options.directory / CHECKPOINT),
    ]


def find_valid_checkpoint(path: Path) -> Path | None:
    """Return `path` if it exists and passes its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return None if archive.testzip() else path
    except OSError, zipfile.BadZipFile:
        return None


@contextmanager
def _isolate_lightning() -> Iterator[None]:
    """Suppress the banner and tips of each stage, and restore the flags that a Trainer sets."""
    levels = {name: logging.getLogger(name).level for name in LOG_LEVELS}
    is_deterministic, benchmarks = torch.are_deterministic_algorithms_enabled(), cudnn.benchmark
    for name, level in LOG_LEVELS.items():
        logging.getLogger(name).setLevel(level)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        if torch.are_deterministic_algorithms_enabled() != is_deterministic:
            torch.use_deterministic_algorithms(is_deterministic)
        cudnn.benchmark = benchmarks
