"""The devices and the precision of a job."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from relage.devices import Accelerator, RequestedPrecision, has_native_bf16, selects_int8
from relage.errors import RelageError
from relage.settings.model import BackboneSpec, Tune
from relage.settings.training import TrainerSettings

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    accelerator: Accelerator = "cpu"
    devices: int = 1
    precision: Precision = "fp32"
    # By rank; empty for the first ones. The choice does not affect results.
    gpu_indices: tuple[int, ...] = field(default=(), compare=False)
    requested_precision: RequestedPrecision = field(default="fp32", compare=False)
    requested_batch_size: int | None = field(default=None, compare=False)

    @classmethod
    def resolve(
        cls,
        accelerator: Accelerator | Literal["auto", "gpu"] = "auto",
        devices: int | tuple[int, ...] | Literal["auto"] = 1,
        precision: RequestedPrecision = "auto",
    ) -> Hardware:
        """Replace each `auto` by what this machine supports, and check the rest.

        Args:
            devices: A count, GPU indices, or "auto" or -1 for all visible GPUs.
        """
        gpu_indices = devices if isinstance(devices, tuple) else ()
        if accelerator in ("auto", "gpu"):
            prefers_gpu = precision != "int8" and torch.cuda.is_available()
            uses_gpu = accelerator == "gpu" or gpu_indices or prefers_gpu
            accelerator = "cuda" if uses_gpu else "cpu"
        gpu_count = torch.cuda.device_count() if accelerator == "cuda" else 0
        if not isinstance(devices, int) or devices == -1:
            devices = len(gpu_indices) or max(gpu_count, 1)
        if len({index for index in gpu_indices if index < gpu_count}) < len(gpu_indices):
            raise RelageError(
                f"trainer.devices={list(gpu_indices)} must list distinct GPUs, and "
                f"{gpu_count} can be used. Pass a count for the CPU."
            )
        if accelerator == "cuda" and gpu_count < devices:
            raise RelageError(
                f"{devices} GPU(s) are requested and {gpu_count} are visible. "
                "Lower trainer.devices, or use the CPU."
            )
        if accelerator == "cpu" and precision == "fp16":
            raise RelageError("fp16 needs a GPU. Use the precision auto, bf16 or fp32.")
        if accelerator == "cuda" and precision == "int8":
            raise RelageError("int8 needs the CPU. Use the precision auto, bf16, fp16 or fp32.")
        hardware = cls(accelerator, devices, "fp32", gpu_indices, precision)
        if precision in ("auto", "int8"):
            precision = _get_native_precision(hardware.get_device())
        return replace(hardware, precision=precision)

    @classmethod
    def from_settings(cls, trainer: TrainerSettings) -> Hardware:
        hardware = cls.resolve(trainer.accelerator, trainer.devices, trainer.precision)
        return replace(hardware, requested_batch_size=trainer.inference_batch_size)

    def to_record(self) -> dict[str, Any]:
        """Return what `run.json` records."""
        return {name: getattr(self, name) for name in ("accelerator", "devices", "precision")}

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def image_batch_size(self) -> int:
        """For inference. A GPU has an image per 100 MB, up to a count that saturates it."""
        if self.requested_batch_size or self.accelerator == "cpu":
            return self.requested_batch_size or 32
        memory = torch.cuda.get_device_properties(self.get_device()).total_memory
        return max(32, min(256, memory // 10**8 // 32 * 32))

    def get_prefix_precision(self, architecture: BackboneSpec, tune: Tune) -> RequestedPrecision:
        """Return the precision of a backbone's frozen prefix, which alone can be int8."""
        is_quantized = selects_int8(self.requested_precision, architecture, tune)
        is_possible = self.accelerator == "cpu" and tune != "all"
        return "int8" if is_quantized and is_possible else self.precision

    def get_device(self, rank: int = 0) -> torch.device:
        if self.accelerator == "cpu":
            return torch.device("cpu")
        return torch.device("cuda", self.gpu_indices[rank] if self.gpu_indices else rank)

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.accelerator, self.dtype)

    @contextmanager
    def reduce_matmul_precision(self) -> Iterator[None]:
        """Multiply fp32 matrices in bf16 or TF32 where that is native. Results stay fp32."""
        previous = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("medium" if self.precision == "bf16" else previous)
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(previous)


def _get_native_precision(device: torch.device) -> Precision:
    # Emulated bf16 is several times slower than fp32, so only native support counts.
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    return "bf16" if has_native_bf16() else "fp32"
