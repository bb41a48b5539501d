"""The user's Trainer arguments, callbacks and loggers."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from relage.errors import RelageError, suggest_name, summarize_error
from relage.instantiate import call_target, instantiate_subclass, resolve_target
from relage.settings.base import Target
from relage.training.metrics_log import read_metrics_log

RESERVED_ARGUMENTS = {
    "callbacks": "Use +callbacks.NAME._target_=CLASS.",
    "logger": "Use logger=tensorboard, logger=csv or +logger.NAME._target_=CLASS.",
    "num_nodes": "A job runs on one node.",
    "enable_checkpointing": "Every stage saves a checkpoint to resume from.",
    "barebones": "Every stage needs its metrics and its checkpoint.",
}


@dataclass(frozen=True, kw_only=True)
class TrainerOptions:
    """Only the fields that can change a result are part of a stage's cache key."""

    arguments: dict[str, Any] = field(default_factory=dict)
    callbacks: list[Target] = field(default_factory=list)
    loggers: list[Target] = field(default_factory=list, compare=False)
    log_directory: Path = field(default=Path("logs"), compare=False)
    compile: bool | Literal["auto"] = False
    nonce: str | None = None  # makes a debug run miss the cache, so that it really trains

    def build_arguments(self) -> dict[str, Any]:
        """Return the Trainer's arguments, with each `_target_` in them instantiated."""
        valid_names = inspect.signature(Trainer).parameters
        for name in self.arguments:
            if name in RESERVED_ARGUMENTS:
                raise RelageError(f"trainer.{name} can't be set. {RESERVED_ARGUMENTS[name]}")
            if name not in valid_names:
                hint = suggest_name(name, valid_names)
                raise RelageError(f"The Trainer has no argument '{name}'.{hint}")
        return {name: _instantiate_nested(value) for name, value in self.arguments.items()}

    def build_callbacks(self) -> list[Callback]:
        return [instantiate_subclass(Callback, target) for target in self.callbacks]

    def build_loggers(self, label: str) -> list[Logger]:
        """By default, each logger writes below `log_directory / label`."""
        defaults, loggers = {"save_dir": str(self.log_directory), "name": label}, []
        for target in self.loggers:
            parameters = inspect.signature(resolve_target(target)).parameters
            accepted = {name: value for name, value in defaults.items() if name in parameters}
            try:
                loggers.append(instantiate_subclass(Logger, accepted | target))
            except ModuleNotFoundError as error:
                raise RelageError(f"{target['_target_']}: {summarize_error(error)}") from error
        return loggers

    def replay_metrics(self, label: str, metrics_log: Path) -> None:
        """Give the loggers what a cached stage logged when it was trained."""
        for logger in self.build_loggers(label):
            for row in read_metrics_log(metrics_log):
                step = int(row.pop("step"))
                logger.log_metrics(row, step)
            logger.finalize("success")


def _instantiate_nested(value: Any) -> Any:
    if isinstance(value, list):
        return [_instantiate_nested(item) for item in value]
    return call_target(value) if isinstance(value, dict) and "_target_" in value else value
