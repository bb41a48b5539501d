"""What this machine offers for inference, found without importing torch."""

import ctypes
import os
from pathlib import Path
from typing import Literal

from relage.settings.model import BackboneSpec, Tune

Accelerator = Literal["cpu", "cuda"]
RequestedPrecision = Literal["auto", "int8", "fp32", "bf16", "fp16"]

# int8 is the default only for the networks whose loss of accuracy docs/results.md reports.
INT8_NETWORKS = {f"vit_base_patch{size}_clip_quickgelu_224.openai" for size in (16, 32)}


def selects_int8(precision: RequestedPrecision, architecture: BackboneSpec, tune: Tune) -> bool:
    """Return whether `precision` means int8 for this backbone on a CPU."""
    networks = [architecture, *architecture.partners]
    is_verified = all(each.name in INT8_NETWORKS and not each.custom for each in networks)
    return precision == "int8" or (precision == "auto" and is_verified and tune == 0)


def has_gpu() -> bool:
    """Return whether torch can use a GPU. It is imported only if there is a driver."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        if not Path("/dev/kfd").exists():  # ROCm
            return False
    import torch

    return torch.cuda.is_available()


def has_native_bf16() -> bool:
    """Return whether the CPU has bf16 arithmetic. Its emulation is slower than fp32."""
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


def get_thread_count() -> int:
    """Return the number of cores to compute on. As in torch, OMP_NUM_THREADS limits it."""
    limit, core_count = os.environ.get("OMP_NUM_THREADS", ""), os.process_cpu_count() or 1
    return max(1, min(int(limit), core_count)) if limit.isdecimal() else core_count
