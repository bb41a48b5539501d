"""Contenders that train for an epoch."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from benchmarks.harness import read_clock
from benchmarks.workload import Measurement, Workload
from relage.allocator import configure_allocator
from relage.data.batch import Batch
from relage.data.datamodule import FaceDataModule
from relage.data.labels import SplitLabels
from relage.data.sampler import Retrieval
from relage.data.views import AugmentedViews, CachedViews, ViewSource
from relage.hardware import Hardware
from relage.nets.backbone import Backbone
from relage.nets.encoder import split_backbone
from relage.pipeline.stages.faces import AlignFacesStage
from relage.retrieval.errors import Uniform
from relage.retrieval.retriever import Queries, Retriever
from relage.settings.job import TrainSettings
from relage.tasks.base import BaseTask
from relage.tasks.dar import DarTask
from relage.tasks.uncertainty import UncertaintyTask
from relage.training.options import TrainerOptions
from relage.training.trainer import FitOptions, fit_task

BATCH_SIZE, HEAD_BATCH_SIZE, HEAD_EPOCHS = 32, 128, 10
RESNET_FEATURE_DIM, CLIP_FEATURE_DIM = 512, 2304
DAR_TRAIN_SIZE, BAR_TRAIN_SIZE, HEAD_TRAIN_SIZE, VALID_SIZE = 64, 256, 4096, 4


def make_labels(count: int) -> SplitLabels:
    rows, no_votes = np.arange(count), np.full(count, np.nan, "f4")
    ages = (rows % 5 + 30).astype("f4")
    return SplitLabels(rows=rows, ages=ages, age_stds=no_votes, subjects=rows, cluster_ids=rows)


def _store_crops(workload: Workload, count: int, settings: TrainSettings) -> ViewSource:
    directory = Path(tempfile.mkdtemp(dir=workload.directory))
    AlignFacesStage(list(workload.labels["path"][:count]), [], 224, None, None).build(directory)
    return AugmentedViews(directory / "crops.npy", 1, settings.augment)


def make_task(
    settings: TrainSettings,
    has_encoder: bool,
    is_dar: bool = False,
    feature_dim: int = CLIP_FEATURE_DIM,
) -> BaseTask[Any, Any]:
    schedule = settings.bar.phases.all.model_dump(include={"lr", "warmup", "cosine"})
    suffix: nn.Module = nn.Identity()
    if has_encoder:
        backbone = Backbone(settings.backbone.get_architecture()).eval()
        feature_dim = backbone(
            torch.zeros(1, 3, settings.backbone.size, settings.backbone.size)
        ).shape[1]
        suffix = split_backbone(backbone, settings.backbone.tune or "all").suffix.train()
    config = {
        "feature_dim": feature_dim,
        "optimization": {"optimizer": settings.optimizer, **schedule},
    }
    task: BaseTask[Any, Any]
    if is_dar:
        task = DarTask(config | {"pair": settings.dar.net, "loss": settings.dar.loss})
    else:
        regressor = {"head": settings.head, "uncertainty": settings.uncertainty}
        task = UncertaintyTask(config | {"regressor": regressor | {"trunk": settings.bar.trunk}})
    task.model.suffix = suffix
    return task


def make_datamodule(
    source: ViewSource, train_size: int, batch_size: int, retrieval: Retrieval | None = None
) -> FaceDataModule:
    splits = {"train": make_labels(train_size), "valid": make_labels(VALID_SIZE)}
    return FaceDataModule(
        source,
        splits,
        batch_size=batch_size,
        retrieval=retrieval,
        inference_batch_size=Hardware.resolve().image_batch_size,
    )


def time_epochs(
    task: BaseTask[Any, Any],
    datamodule: FaceDataModule,
    settings: TrainSettings,
    epochs: int = 1,
    hardware: Hardware | None = None,
) -> float:
    """Return the mean seconds per epoch, with the logging and checkpoints of `relage train`."""
    configure_allocator()
    times: list[float] = []
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(task, "on_train_epoch_start", lambda: times.append(read_clock())),
    ):
        options = FitOptions(
            label="benchmark",
            directory=Path(directory),
            hardware=hardware or Hardware.from_settings(settings.trainer),
            epochs=epochs,
            trainer=TrainerOptions(
                arguments=settings.trainer.arguments, compile=settings.trainer.compile
            ),
        )
        fit_task(task, datamodule, options, lambda: times.append(read_clock()))
    return float(np.diff(times).mean())


def make_retrieval(settings: TrainSettings, train_size: int, uses_bank: bool) -> Retrieval:
    train = make_labels(train_size)
    keys = nn.functional.normalize(torch.randn(train_size, RESNET_FEATURE_DIM)).numpy()
    queries = Queries(keys, train.ages, train.cluster_ids)
    retriever = Retriever(queries, Uniform(train.ages, 3), settings.retrieval)
    return Retrieval(retriever=retriever, queries={"valid": queries}, uses_bank=uses_bank)


def _time_dar_epoch(workload: Workload, uses_bank: bool) -> Iterator[Measurement]:
    settings = workload.compose_settings("backbone=resnet18")
    source = _store_crops(workload, DAR_TRAIN_SIZE, settings)
    retrieval = make_retrieval(settings, DAR_TRAIN_SIZE, uses_bank)
    while True:
        task = make_task(settings, has_encoder=True, is_dar=True)
        datamodule = make_datamodule(source, DAR_TRAIN_SIZE, BATCH_SIZE, retrieval)
        yield Measurement(time_epochs(task, datamodule, settings))


def time_dar_epoch_with_bank(workload: Workload) -> Iterator[Measurement]:
    return _time_dar_epoch(workload, uses_bank=True)


def time_dar_epoch_end_to_end(workload: Workload) -> Iterator[Measurement]:
    return _time_dar_epoch(workload, uses_bank=False)


def time_fine_tuning_epoch(workload: Workload) -> Iterator[Measurement]:
    """Decoding counts in full, although a run decodes each image only once."""
    settings = workload.compose_settings("backbone=resnet18")
    while True:
        task, start_time = make_task(settings, has_encoder=True), read_clock()
        source = _store_crops(workload, BAR_TRAIN_SIZE, settings)
        decoding_seconds = read_clock() - start_time
        datamodule = make_datamodule(source, BAR_TRAIN_SIZE, BATCH_SIZE)
        yield Measurement(decoding_seconds + time_epochs(task, datamodule, settings))


class ImageDataset(Dataset[tuple[Tensor, float]]):
    def __init__(self, labels: pd.DataFrame) -> None:
        self.labels = labels
        steps = [v2.Resize((224, 224)), v2.RandomHorizontalFlip()]
        steps += [v2.RandomApply([v2.RandomAffine(8, (0.04, 0.04), (0.9, 1.1))])]
        steps += [v2.RandomApply([v2.ColorJitter(0.2, 0.2, 0.3)])]
        steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
        self.transform = v2.Compose([*steps, v2.Normalize([0.5] * 3, [0.25] * 3)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, float]:
        image = Image.open(self.labels["path"][row]).convert("RGB")
        return self.transform(image), self.labels["age"][row]


def time_plain_pytorch_epoch(workload: Workload) -> Iterator[Measurement]:
    model = timm.create_model("resnet18", num_classes=1).to(workload.accelerator)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4)
    loader = DataLoader(
        ImageDataset(workload.labels[:BAR_TRAIN_SIZE]),
        BATCH_SIZE,
        shuffle=True,
        num_workers=min(8, torch.get_num_threads()),
        persistent_workers=True,
        pin_memory=workload.accelerator == "cuda",
    )
    iter(loader)  # starts the workers
    while True:
        start_time = read_clock()
        for images, ages in loader:
            optimizer.zero_grad()
            estimates = model(images.to(workload.accelerator, non_blocking=True))[:, 0]
            (estimates - ages.to(estimates)).abs().mean().backward()
            optimizer.step()
        yield Measurement(read_clock() - start_time)


def time_head_epoch(workload: Workload) -> Iterator[Measurement]:
    settings, file = workload.compose_settings(), workload.directory / "features.npy"
    np.save(file, torch.randn(HEAD_TRAIN_SIZE, CLIP_FEATURE_DIM).numpy())
    task, hardware = make_task(settings, False), Hardware.resolve(workload.accelerator, 1, "fp32")
    while True:
        datamodule = make_datamodule(CachedViews([file], 1), HEAD_TRAIN_SIZE, HEAD_BATCH_SIZE)
        yield Measurement(time_epochs(task, datamodule, settings, HEAD_EPOCHS, hardware))


def time_bare_head_epoch(workload: Workload) -> Iterator[Measurement]:
    task = make_task(workload.compose_settings(), False).to(workload.accelerator)
    features = torch.randn(HEAD_TRAIN_SIZE, CLIP_FEATURE_DIM).to(workload.accelerator)
    ages, no_votes = 60 * torch.rand_like(features[:, 0]), torch.nan * features[:, 0]
    optimizer = torch.optim.AdamW(task.parameters(), 2e-4, fused=True)
    while True:
        start_time = read_clock()
        for _ in range(HEAD_EPOCHS):
            for rows in torch.randperm(HEAD_TRAIN_SIZE).split(HEAD_BATCH_SIZE):
                optimizer.zero_grad()
                batch = Batch(
                    inputs=features[rows, None],
                    ages=ages[rows],
                    age_stds=no_votes[rows],
                    subjects=rows,
                )
                task.compute_loss(batch).loss.backward()
                optimizer.step()
        yield Measurement((read_clock() - start_time) / HEAD_EPOCHS)
