"""The one DataModule: batches of faces and, given a retrieval, of their references."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from omegaconf import DictConfig
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Subset

from relage.data.batch import Batch
from relage.data.dataset import FaceDataset
from relage.data.labels import SplitLabels
from relage.data.sampler import (
    EvaluationBatchSampler,
    Retrieval,
    ShardedBatchSampler,
    TrainingBatchSampler,
)
from relage.data.views import ViewSource
from relage.threads import map_in_threads


class PrefetchingLoader(DataLoader[Batch]):
    """Reads and uploads the next batches in threads. Worker processes would copy them twice."""

    device = torch.device("cpu")

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return map_in_threads(self._load_batch, self.sampler, thread_count=2, items_per_thread=2)

    def _load_batch(self, index: Any) -> Batch:
        return self.dataset[index].upload_to_device(self.device)


class FaceDataModule(LightningDataModule):
    """Serves `Batch` objects to any LightningModule.

    Args:
        source: Cached features, or aligned crops.
        splits: The labels of `train` and `valid`, and of `test` for testing and prediction.
        batch_size: Samples per batch, over all devices.
        min_steps: The minimum number of batches in a training epoch.
        age_balance: 0 samples every training image equally often, and 1 every age.
        seed: With the epoch, it determines every training batch.
        retrieval: Adds references to each batch.
        inference_batch_size: Images per batch when a task encodes all references.
    """

    def __init__(
        self,
        source: ViewSource,
        splits: Mapping[str, SplitLabels],
        *,
        batch_size: int,
        min_steps: int = 0,
        age_balance: float = 0.0,
        seed: int = 0,
        retrieval: Retrieval | None = None,
        inference_batch_size: int = 32,
    ) -> None:
        super().__init__()
        self.source, self.splits, self.retrieval = source, splits, retrieval
        self.batch_size = min(batch_size, len(splits["train"]))
        self.min_steps, self.age_balance, self.seed = min_steps, age_balance, seed
        self.inference_batch_size = inference_batch_size

    @staticmethod
    def from_config(config: DictConfig, references: bool = False) -> FaceDataModule:
        """Align, split and encode the data of a config of `relage.compose_config`.

        Args:
            references: Adds references, as a DAR needs. Retrieval starts from the estimates of
                the configured BAR, which is trained first unless the cache has it.
        """
        # Imported by name, or the whole pipeline would be part of every task's cache key.
        return import_module("relage.api").build_datamodule(config, references)

    def train_dataloader(self) -> DataLoader[Batch]:
        options = {"min_steps": self.min_steps, "age_balance": self.age_balance, "seed": self.seed}
        return self._make_loader("train", TrainingBatchSampler, **options)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._make_loader("valid", EvaluationBatchSampler, split="valid")

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._make_loader("test", EvaluationBatchSampler, split="test")

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self.test_dataloader()

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        return batch if device.type == "cpu" else batch.upload_to_device(device)

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        """Convert the inputs to floats, and augment pixels, on the device."""
        references, render = batch.references, self.source.render
        if references and references.inputs is not None:
            references = replace(references, inputs=render(references.inputs, batch.is_training))
        return replace(batch, inputs=render(batch.inputs, batch.is_training), references=references)

    def _make_loader(
        self, split: str, sampler_class: type[ShardedBatchSampler], /, **options: Any
    ) -> DataLoader[Batch]:
        trainer = self.trainer
        rank, world_size = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        dataset = FaceDataset(self.source, self.splits[split], self.splits["train"])
        sampler = sampler_class(
            dataset, self.batch_size, self.retrieval, rank, world_size, **options
        )
        # To overfit, Lightning drops the sampler, so the first epoch's batches become the data.
        is_fixed = getattr(trainer, "overfit_batches", 0) > 0
        device = trainer.strategy.root_device if trainer else torch.device("cpu")
        self.source.keep_on_device(device)
        prefetches = device.type != "cpu" and self.source.resident is None
        loader = (PrefetchingLoader if prefetches else DataLoader)(
            Subset(dataset, list(sampler)) if is_fixed else dataset,  # type: ignore[arg-type]
            batch_size=None,
            sampler=None if is_fixed else sampler,
            generator=torch.Generator(),  # or the loader would advance the global generator
        )
        if isinstance(loader, PrefetchingLoader):
            loader.device = device
        return loader
