"""`make bench-gpu`: each recipe's training speed, on generated data and with random weights.

python -m benchmarks.gpu [--steps N] [OVERRIDE...]

The bare step repeats one prepared batch. The usual loop is a LightningModule on DataLoader workers,
with mixed precision. Each figure follows a warm-up. This also runs on a CPU, with few steps.
"""

import argparse
import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from benchmarks import training
from benchmarks.harness import read_clock
from benchmarks.workload import Workload
from relage.data.batch import Batch
from relage.data.datamodule import FaceDataModule
from relage.data.synthetic import render_face
from relage.data.views import AugmentedViews, CachedViews, ViewSource
from relage.hardware import Hardware
from relage.nets.backbone import Backbone
from relage.nets.encoder import split_backbone
from relage.settings.job import TrainSettings
from relage.tasks.base import BaseTask
from relage.training.trainer import PRECISIONS

HARDWARE = Hardware.resolve()
DEVICE = HARDWARE.get_device()
DISTINCT_IMAGE_COUNT = 64


class Recipe(NamedTuple):
    overrides: list[str]
    batch_size: int
    is_dar: bool = False
    uses_bank: bool = False


RESNET = ["backbone=resnet18", "backbone.tune=all"]
RECIPES = {
    "a head on features": Recipe([], 128),
    "ResNet-18": Recipe(RESNET, 32),
    "ResNet-18, batches of 256": Recipe(RESNET, 256),
    "experiment=finetune": Recipe(["experiment=finetune"], 64),
    "backbone.tune=3": Recipe(["backbone.tune=3"], 32),
    "DAR from a bank": Recipe(RESNET, 32, is_dar=True, uses_bank=True),
    "DAR end to end": Recipe(RESNET, 32, is_dar=True),
}


class UsualModule(LightningModule):
    """Trains `task` on a dataset of (input, age), through the frozen `prefix`."""

    def __init__(self, task: BaseTask[Any, Any], prefix: nn.Module) -> None:
        super().__init__()
        self.task, self.prefix = task, prefix.requires_grad_(False)
        self.epoch_starts: list[float] = []

    def on_train_epoch_start(self) -> None:
        self.epoch_starts.append(read_clock())

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, ages = self.prefix(batch[0])[:, None].float(), batch[1].float()
        labeled = Batch(inputs=inputs, ages=ages, age_stds=ages * torch.nan, subjects=ages)
        return self.task.compute_loss(labeled).loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.task.parameters(), 1e-4)


@contextmanager
def sample_gpu_use() -> Iterator[list[int]]:
    """Yield a list that receives the GPU's utilization in percent, five times a second."""
    samples, stop = list[int](), threading.Event()

    def sample_until_stopped() -> None:
        with suppress(Exception):  # there is no GPU, or NVML can't query it
            while not stop.wait(0.2):
                samples.append(torch.cuda.utilization(DEVICE))

    threading.Thread(target=sample_until_stopped).start()
    try:
        yield samples
    finally:
        stop.set()


def time_bare_steps(
    task: BaseTask[Any, Any], datamodule: FaceDataModule, step_count: int, has_encoder: bool
) -> float:
    """Return the seconds of `step_count` steps."""
    batch = next(iter(datamodule.train_dataloader())).upload_to_device(DEVICE)
    batch, task = datamodule.on_after_batch_transfer(batch, 0), task.to(DEVICE).train()
    optimizer = torch.optim.AdamW(task.parameters(), 1e-4, fused=True)
    for _ in range(2):
        start_time = read_clock()
        for _ in range(step_count):
            optimizer.zero_grad()
            with (HARDWARE if has_encoder else Hardware()).autocast():
                loss = task.compute_loss(batch).loss
            loss.backward()
            optimizer.step()
    return read_clock() - start_time


def time_usual_epoch(module: UsualModule, dataset: Dataset[Any], batch_size: int) -> float:
    worker_count = min(8, os.process_cpu_count() or 1)
    options: dict[str, Any] = {"persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(
        dataset,
        batch_size,
        True,
        num_workers=worker_count,
        pin_memory=DEVICE.type == "cuda",
        **options,
    )
    options = {
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
    }
    precision = PRECISIONS[HARDWARE.precision]
    Trainer(devices=1, precision=precision, max_epochs=2, logger=False, **options).fit(
        module, loader
    )
    return read_clock() - module.epoch_starts[-1]


def generate_inputs(
    settings: TrainSettings, count: int, directory: Path
) -> tuple[ViewSource, Dataset[Any], nn.Module]:
    """Return relage's inputs, the usual loop's, and the frozen prefix that the latter needs."""
    file, tune, rng = directory / "inputs.npy", settings.backbone.tune, np.random.default_rng(0)
    if tune == 0:
        features = torch.randn(count, training.CLIP_FEATURE_DIM)
        np.save(file, features.numpy())
        return (
            CachedViews([file], 1),
            TensorDataset(features, torch.full((count,), 30)),
            nn.Identity(),
        )
    images = [
        render_face(index, 30, rng).resize((224, 224)) for index in range(DISTINCT_IMAGE_COUNT)
    ]
    for index, image in enumerate(images):
        image.save(directory / f"{index}.jpg")
    indices = np.arange(count) % len(images)
    labels = pd.DataFrame({"path": [directory / f"{index}.jpg" for index in indices], "age": 30})
    prefix = split_backbone(Backbone(settings.backbone.get_architecture()), tune).prefix
    if tune == "all":
        np.save(file, np.array(images)[indices])
        return AugmentedViews(file, 1, settings.augment), training.ImageDataset(labels), prefix
    row_shape = prefix(torch.zeros(1, 3, 224, 224)).shape[1:]
    np.save(file, torch.randn(count, *row_shape).half().numpy())
    return CachedViews([file], 1), training.ImageDataset(labels), prefix


def measure_recipe(
    recipe: Recipe, step_count: int, settings: TrainSettings, directory: Path
) -> dict[str, float]:
    """Return samples per second, and the GPU's median utilization under relage."""
    count, has_encoder = step_count * recipe.batch_size, settings.backbone.tune != 0
    source, dataset, prefix = generate_inputs(settings, count, directory)
    retrieval = (
        training.make_retrieval(settings, count, recipe.uses_bank) if recipe.is_dar else None
    )
    task = training.make_task(settings, has_encoder, recipe.is_dar)
    hardware = HARDWARE if has_encoder else Hardware(HARDWARE.accelerator)

    def time_relage(epoch_count: int) -> float:
        datamodule = training.make_datamodule(source, count, recipe.batch_size, retrieval)
        return training.time_epochs(task, datamodule, settings, epoch_count, hardware)

    time_relage(1)
    with sample_gpu_use() as utilizations:
        row = {"relage": count / time_relage(2)}
    row["GPU use, %"] = float(np.median(utilizations)) if utilizations else np.nan
    datamodule = training.make_datamodule(source, count, recipe.batch_size, retrieval)
    row["bare step"] = count / time_bare_steps(task, datamodule, step_count, has_encoder)
    if not recipe.is_dar:
        row["usual loop"] = count / time_usual_epoch(
            UsualModule(task, prefix), dataset, recipe.batch_size
        )
    return row


def measure_host_cost(
    compose_settings: Callable[..., TrainSettings], directory: Path
) -> dict[str, float]:
    """With a trivial network on 16-pixel crops, a step's time is nearly all the host's."""
    settings, count = compose_settings("bar.trunk.widths=[4]"), 200 * 32
    np.save(file := directory / "trivial.npy", np.zeros((count, 16, 16, 3), np.uint8))
    task = training.make_task(settings, has_encoder=False, feature_dim=3)
    task.model.suffix = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    source, hardware = AugmentedViews(file, 1, settings.augment), Hardware(HARDWARE.accelerator)
    seconds = {
        "relage": training.time_epochs(
            task, training.make_datamodule(source, count, 32), settings, 3, hardware
        ),
        "bare step": time_bare_steps(task, training.make_datamodule(source, count, 32), 200, False),
    }
    return {name: 1000 * value / 200 for name, value in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu")
    parser.add_argument(
        "--steps", type=int, default=100, help="per epoch; 0 gives only the host's cost"
    )
    parser.add_argument("overrides", nargs="*", help="such as trainer.compile=true")
    options, rows = parser.parse_args(), {}
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        workload = Workload(Path(name), is_real=False, accelerator=HARDWARE.accelerator)
        costs = measure_host_cost(workload.compose_settings, workload.directory)
        print(
            "Milliseconds per step of a trivial network:",
            {k: round(v, 2) for k, v in costs.items()},
        )
        for label, recipe in RECIPES.items() if options.steps else ():
            settings = workload.compose_settings(*recipe.overrides, *options.overrides)
            rows[label] = measure_recipe(recipe, options.steps, settings, workload.directory)
    if not rows:
        return
    table = pd.DataFrame(rows).T
    table["÷ bare, goal 0.85"] = table["relage"] / table["bare step"]
    table["÷ usual, goal 2"] = table["relage"] / table["usual loop"]
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "the CPU"
    print(f"Samples per second on {device}, in {HARDWARE.precision}:\n{table.round(2).to_string()}")
    speedup = table["relage"]["DAR from a bank"] / table["relage"]["DAR end to end"]
    print(f"The bank is {speedup:.1f} times as fast as end-to-end training; the goal is 8.")


if __name__ == "__main__":
    main()
