"""`trainer.compile`: when and what `torch.compile` compiles."""

import os
import shutil
from importlib.util import find_spec
from typing import Any, Literal

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from relage.tasks.base import BaseTask

# Compiling takes about a minute, and saves a few milliseconds of each step of a backbone.
MIN_STEP_COUNT = 20_000


class CompileModules(Callback):
    """Compiles a task's modules in place, so that their weights keep their names."""

    def __init__(self, mode: Literal[True, "auto"]) -> None:
        self.mode = mode

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        task: BaseTask[Any, Any] = pl_module  # type: ignore[assignment]
        has_suffix = not isinstance(task.model.suffix, nn.Identity)
        if self.mode == "auto":
            is_long = trainer.estimated_stepping_batches >= MIN_STEP_COUNT
            if not (has_suffix and is_long and task.device.type == "cuda" and _has_toolchain()):
                return
        task.model.net.compile()
        if has_suffix:
            task.model.suffix.compile()


def _has_toolchain() -> bool:
    return bool(find_spec("triton") and shutil.which(os.environ.get("CC", "gcc")))
