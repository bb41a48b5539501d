"""The callbacks of a trained stage, with one job each."""

import json
import math
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, WeightAveraging
from torch.optim.swa_utils import get_ema_multi_avg_fn

from relage.console import console, show_progress
from relage.errors import RelageError
from relage.hashing import derive_seed
from relage.tasks.base import is_logging_step

VALID_METRICS = ("valid_loss", "valid_mae")
EPOCH_METRICS = ("train_loss", *VALID_METRICS)


def get_epoch_metrics(trainer: Trainer) -> dict[str, float]:
    metrics = trainer.callback_metrics
    return {name: float(metrics[name]) for name in EPOCH_METRICS if name in metrics}


class SeedEachEpoch(Callback):
    """Seeds torch from (seed, epoch, rank), so that a resumed run repeats an uninterrupted one."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(derive_seed(self.seed, trainer.current_epoch, trainer.global_rank))


class RestoreSigtermHandler(Callback):
    """Undoes Lightning's SIGTERM handler, which would end a job that Slurm is about to requeue."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


class StageProgress(Callback):
    """Shows one progress bar per stage, with the latest loss, and then one line of results."""

    def __init__(self, label: str) -> None:
        self.label, self.context = label, ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step_count, title = trainer.estimated_stepping_batches, f"Training {self.label}"
        total = int(step_count) if 0 < step_count < math.inf else None
        self.advance = self.context.enter_context(show_progress(title, total))
        self.advance(trainer.global_step)

    def on_before_optimizer_step(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if is_logging_step(trainer) and "step_loss" in trainer.callback_metrics:
            self.advance(1, f"loss {float(trainer.callback_metrics['step_loss']):.3f}")
        else:
            self.advance(1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.context.close()
        if trainer.is_global_zero:
            metrics = ", ".join(f"{k} {v:.3f}" for k, v in get_epoch_metrics(trainer).items())
            console.print(f"Trained {self.label}. Epoch {trainer.current_epoch}: {metrics}")

    def on_exception(self, *_: Any, **__: Any) -> None:
        self.context.close()


class RestoreBestWeights(Callback):
    """After training, loads the weights of the validation with the lowest `monitor`."""

    def __init__(self, monitor: str) -> None:
        self.monitor, self.best_score = monitor, math.inf
        self.best_weights: dict[str, torch.Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"score": self.best_score, "weights": self.best_weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self.best_weights = state_dict["score"], state_dict["weights"]

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = float(trainer.callback_metrics[self.monitor])
        if score < self.best_score and not trainer.sanity_checking:
            state = pl_module.state_dict()
            self.best_score = score
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in state.items()}

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best_weights:
            pl_module.load_state_dict(self.best_weights)


class ExponentialMovingAverage(WeightAveraging):
    """Validates the averaged weights. After `RestoreBestWeights`, which then selects among them."""

    def __init__(self, decay: float) -> None:
        super().__init__(multi_avg_fn=get_ema_multi_avg_fn(decay))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._device = trainer.strategy.root_device  # the module is still on the CPU here
        super().setup(trainer, pl_module, stage)

    # Lightning swaps the weights back before `on_validation_end`, where the best ones are copied.
    on_validation_start = WeightAveraging.on_validation_epoch_start
    on_validation_end = WeightAveraging.on_validation_epoch_end
    on_validation_epoch_start = on_validation_epoch_end = Callback.on_validation_epoch_end

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            super().on_train_end(trainer, pl_module)


class WriteStageOutputs(Callback):
    """Calls `write_outputs` on every rank after training, while the process group still exists."""

    def __init__(self, write_outputs: Callable[[], None]) -> None:
        self.write_outputs = write_outputs

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.write_outputs()


# The following subclass `Checkpoint`, because Lightning calls those last at the end of an epoch:
# after the task has logged its metrics, and after `EarlyStopping`.


class FailOnNonFiniteLoss(Checkpoint):
    def __init__(self, label: str) -> None:
        self.label = label

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not all(map(math.isfinite, get_epoch_metrics(trainer).values())):
            raise RelageError(
                f"The loss of {self.label} turned NaN or infinite in epoch "
                f"{trainer.current_epoch + 1}. Lower its learning rate."
            )


class HistoryLogger(Checkpoint):
    """Writes the metrics of all epochs so far to a JSON file, also across a restart."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.history: list[dict[str, float]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.history.append(get_epoch_metrics(trainer))
        if trainer.is_global_zero:
            self.path.write_text(json.dumps(self.history))


class ResumeCheckpoint(Checkpoint):
    """Saves a checkpoint after every epoch but the last, so a restart never trains past the end."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.should_stop and trainer.global_step < trainer.estimated_stepping_batches:
            trainer.save_checkpoint(self.path, weights_only=False)
