"""Logging the learning rate, the gradient norm, the throughput and the GPU's load."""

import time
from contextlib import suppress
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer

from relage.tasks.base import is_logging_step


class StepMonitor(Callback):
    """Logs every `log_every_n_steps`, and does not wait for the device in between."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.sample_count, self.start_time = 0.0, time.perf_counter()

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self.sample_count += len(batch.ages) * trainer.world_size / batch.loss_weight

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        if not is_logging_step(trainer):
            return
        gradients = [each.grad for each in pl_module.parameters() if each.grad is not None]
        gradient_norm = float(get_total_norm(gradients))
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        if scaler and optimizer.defaults.get("fused"):  # it unscales only inside its step
            gradient_norm /= scaler.get_scale()
        now = time.perf_counter()
        metrics = {
            "lr": max(group["lr"] for group in optimizer.param_groups),
            "grad_norm": gradient_norm,
            "samples_per_second": self.sample_count / (now - self.start_time),
        }
        pl_module.log_dict(metrics | _measure_gpu(pl_module.device))
        self.sample_count, self.start_time = 0.0, now


def _measure_gpu(device: torch.device) -> dict[str, float]:
    metrics = {}
    if device.type == "cuda":
        metrics["gpu_memory_gb"] = torch.cuda.max_memory_allocated(device) / 1e9
        with suppress(Exception):  # NVML can't query every device, such as a MIG partition
            metrics["gpu_utilization"] = float(torch.cuda.utilization(device))
    return metrics
