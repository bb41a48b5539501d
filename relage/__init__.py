"""Facial age estimation against reference faces, with calibrated uncertainty."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from relage.errors import RelageError

if TYPE_CHECKING:
    from relage.api import adapt_model, compose_config, evaluate_model, train_model
    from relage.data.datamodule import FaceDataModule
    from relage.inference.prediction import FacePrediction
    from relage.inference.predictor import Predictor
    from relage.tasks.bar import BarTask
    from relage.tasks.dar import DarTask
    from relage.tasks.uncertainty import UncertaintyTask

# ONNX Runtime otherwise reports its use, under a device identifier, from the moment it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "BarTask",
    "DarTask",
    "FaceDataModule",
    "FacePrediction",
    "Predictor",
    "RelageError",
    "UncertaintyTask",
    "adapt_model",
    "compose_config",
    "evaluate_model",
    "train_model",
]
_MODULES = {
    "BarTask": "tasks.bar",
    "DarTask": "tasks.dar",
    "FaceDataModule": "data.datamodule",
    "FacePrediction": "inference.prediction",
    "Predictor": "inference.predictor",
    "UncertaintyTask": "tasks.uncertainty",
    "adapt_model": "api",
    "compose_config": "api",
    "evaluate_model": "api",
    "train_model": "api",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: torch takes seconds to import, and `relage --help` does not need it.
    if name in _MODULES:
        return getattr(import_module(f"relage.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'relage' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
