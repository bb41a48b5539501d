"""The choice of the runtime that executes a saved model."""

from typing import Literal, Protocol, get_args

import numpy as np

from relage.console import console
from relage.devices import (
    Accelerator,
    RequestedPrecision,
    has_gpu,
    has_native_bf16,
    selects_int8,
)
from relage.errors import RelageError, summarize_error
from relage.inference.onnx_backend import OnnxBackend
from relage.inference.serialization import SavedModel
from relage.inference.spec import Columns
from relage.inference.trust import list_external_targets


class Backend(Protocol):
    batch_size: int
    worker_count: int  # the number of batches to run at once

    def run_model(self, crops: np.ndarray, is_only_batch: bool) -> Columns:
        """Return the outputs of `AgeModel.compute_columns` for uint8 `crops`."""


def load_backend(
    saved: SavedModel, device: Accelerator | Literal["auto"], precision: RequestedPrecision
) -> Backend:
    """ONNX Runtime serves int8, and "auto" on a CPU. PyTorch serves all else."""
    if precision not in get_args(RequestedPrecision):
        raise RelageError(f"precision={precision!r} is not one of {get_args(RequestedPrecision)}.")
    spec = saved.spec
    is_quantized = selects_int8(precision, spec.architecture, spec.tune)
    is_builtin = not list_external_targets(spec)  # a graph would not follow edits of other code
    if precision == "int8":
        if device == "cuda" or not is_builtin:
            raise RelageError("int8 needs the CPU, and a model without code from outside relage.")
        return OnnxBackend(saved, is_quantized)
    prefers_onnx = precision == "auto" and is_builtin and (is_quantized or not has_native_bf16())
    if prefers_onnx and (device == "cpu" or (device == "auto" and not has_gpu())):
        try:
            return OnnxBackend(saved, is_quantized)
        except (RelageError, OSError) as error:  # no ONNX equivalent, or a read-only cache
            console.print(f"Using PyTorch, which starts more slowly. {summarize_error(error)}")
    from relage.hardware import Hardware
    from relage.inference.torch_backend import TorchBackend

    return TorchBackend(saved, Hardware.resolve(device, 1, precision))
