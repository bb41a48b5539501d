"""The base of the trained stages. Each writes its suffix, its network and its history."""

from abc import abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from relage.cache.stage import Stage
from relage.data.datamodule import FaceDataModule
from relage.data.labels import SplitLabels
from relage.data.sampler import Retrieval
from relage.errors import RelageError
from relage.hardware import Hardware
from relage.nets.weights import save_weights
from relage.pipeline.stages.backbone import BackboneArtifact
from relage.pipeline.stages.feature_store import InputFiles
from relage.pipeline.stages.model_artifacts import NetworkWeights
from relage.settings.base import Target
from relage.settings.training import Schedule
from relage.tasks.base import BaseTask
from relage.tasks.encoder import EncoderConfig
from relage.tasks.optimization import OptimizationConfig
from relage.training.distributed import run_on_ranks
from relage.training.options import TrainerOptions
from relage.training.trainer import CHECKPOINT, FitOptions, fit_task

SUFFIX, NET = "suffix.safetensors", "net.safetensors"
MIN_SAMPLES_PER_RANK = 2  # for batch norm


@dataclass(frozen=True)
class TrainableSuffix:
    backbone: BackboneArtifact
    config: EncoderConfig


@dataclass(frozen=True, kw_only=True)
class FitInputs:
    """What every trained stage depends on."""

    label: str = field(compare=False)
    files: InputFiles
    feature_dim: int
    splits: dict[str, SplitLabels]  # train and valid
    suffix: TrainableSuffix | None  # None: the files hold features already
    initial_weights: NetworkWeights
    optimizer: Target
    schedule: Schedule
    ema_decay: float | None = None
    selects_epoch: bool = True  # by the validation score; otherwise the last epoch counts
    age_balance: float
    seed: int
    hardware: Hardware
    trainer_options: TrainerOptions

    def get_task_config(self) -> dict[str, Any]:
        """Return the fields of `TaskConfig`."""
        schedule, suffix = self.schedule, self.suffix
        return {
            "feature_dim": self.feature_dim,
            "encoder": suffix and suffix.config,
            "optimization": OptimizationConfig(
                optimizer=self.optimizer,
                lr=schedule.lr,
                warmup=schedule.warmup,
                cosine=schedule.cosine,
            ),
        }


@dataclass(frozen=True, kw_only=True)
class FitStage(Stage):
    resumable = True

    inputs: FitInputs

    @abstractmethod
    def instantiate_task(self, task_class: type[Any] | None) -> BaseTask[Any, Any]:
        """Return the task with random weights. `task_class` replaces the configured class."""

    def build_retrieval(self, rank: int) -> Retrieval | None:
        return None

    def build_task(self, task_class: type[Any] | None = None) -> BaseTask[Any, Any]:
        """Return the task with its seeded, pretrained or inherited initial weights."""
        torch.manual_seed(self.inputs.seed)
        task, suffix, weights = (
            self.instantiate_task(task_class),
            self.inputs.suffix,
            self.inputs.initial_weights,
        )
        if suffix:
            split = suffix.backbone.load_split(suffix.config.tune, weights.suffix)
            task.model.suffix.load_state_dict(split.suffix.state_dict())
        if weights.net:
            state = load_file(weights.net.path)  # a trained network has Monte Carlo noise as well
            task.model.net.load_state_dict({key: state[key] for key in task.model.net.state_dict()})
        return task

    def build_datamodule(self, rank: int = 0) -> FaceDataModule:
        inputs = self.inputs
        return FaceDataModule(
            inputs.files.open(),
            inputs.splits,
            batch_size=inputs.schedule.batch_size,
            min_steps=inputs.schedule.min_steps,
            age_balance=inputs.age_balance,
            seed=inputs.seed,
            retrieval=self.build_retrieval(rank),
            inference_batch_size=inputs.hardware.image_batch_size,
        )

    def write_outputs(self, task: Any, datamodule: FaceDataModule, directory: Path) -> None:
        """Called on every rank, with the best epoch's weights."""
        if task.global_rank == 0:
            save_weights(task.model.suffix.state_dict(), directory / SUFFIX)
            save_weights(task.model.net.state_dict(), directory / NET)

    def build(self, directory: Path) -> None:
        inputs, devices = self.inputs, self.inputs.hardware.devices
        sizes = {"batch": inputs.schedule.batch_size}
        sizes |= {f"{name} split": len(labels) for name, labels in inputs.splits.items()}
        for name, size in sizes.items():
            if size < MIN_SAMPLES_PER_RANK * devices:
                raise RelageError(
                    f"The {name} of {inputs.label} has {size} samples, and needs "
                    f"{MIN_SAMPLES_PER_RANK} for each of {devices} devices. Lower trainer.devices."
                )
        run_on_ranks(devices, inputs.label, self._fit_on_rank, directory)
        (directory / CHECKPOINT).unlink(missing_ok=True)

    def _fit_on_rank(self, rank: int, directory: Path) -> None:
        inputs, hardware = self.inputs, self.inputs.hardware
        task, datamodule = self.build_task(), self.build_datamodule(rank)
        with ExitStack() as context:
            if inputs.suffix is None:  # only an encoder's activations have reduced precision
                context.enter_context(hardware.reduce_matmul_precision())
                hardware = replace(hardware, precision="fp32")
            options = FitOptions(
                label=inputs.label,
                directory=directory,
                hardware=hardware,
                epochs=inputs.schedule.epochs,
                patience=inputs.schedule.patience,
                ema_decay=inputs.ema_decay,
                selects_epoch=inputs.selects_epoch,
                seed=inputs.seed,
                trainer=inputs.trainer_options,
            )
            write_outputs = partial(self.write_outputs, task, datamodule, directory)
            fit_task(task, datamodule, options, write_outputs)
