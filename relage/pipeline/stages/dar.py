"""One DAR round. It also writes the embeddings of all references, which prediction needs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from relage.cache.stage import CachedFile
from relage.data.datamodule import FaceDataModule
from relage.data.sampler import Retrieval
from relage.instantiate import instantiate_subclass
from relage.nets.weights import save_weights
from relage.pipeline.stages.fit import FitStage
from relage.retrieval.errors import ErrorDistribution
from relage.retrieval.retriever import Queries, Retriever
from relage.settings.base import Target
from relage.settings.model import PairSettings, RetrievalSettings
from relage.tasks.dar import DarConfig, DarTask

REFERENCE_EMBEDDINGS = "codes.safetensors"
EMBEDDING_BATCH_SIZE = 4096


@dataclass(frozen=True, kw_only=True)
class FitDarStage(FitStage):
    name = "dar"

    task: Target
    pair: PairSettings
    loss: Target
    retrieval: RetrievalSettings
    error_distribution: Target
    baseline_errors: np.ndarray  # on samples that the baseline was not trained on
    bank: CachedFile
    query_keys: dict[str, CachedFile]  # by held-out split
    baseline_estimates: dict[str, np.ndarray]  # by held-out split
    uses_bank: bool  # the references' features are computed once per epoch, without gradients

    def instantiate_task(self, task_class: type[DarTask] | None) -> DarTask:
        config = DarConfig(**self.inputs.get_task_config(), pair=self.pair, loss=self.loss)
        if task_class and task_class is not DarTask:
            return task_class(config)
        return instantiate_subclass(DarTask, self.task, config)

    def build_retrieval(self, rank: int) -> Retrieval:
        splits, hardware = self.inputs.splits, self.inputs.hardware
        train, errors = splits["train"], self.baseline_errors
        retriever = Retriever(
            train=Queries(load_file(self.bank.path)["keys"], train.ages, train.cluster_ids),
            errors=instantiate_subclass(ErrorDistribution, self.error_distribution, errors),
            settings=self.retrieval,
            gpu=hardware.get_device(rank).index,
        )
        queries = {
            split: Queries(
                np.load(keys.path), self.baseline_estimates[split], splits[split].cluster_ids
            )
            for split, keys in self.query_keys.items()
        }
        return Retrieval(retriever=retriever, queries=queries, uses_bank=self.uses_bank)

    @torch.no_grad()
    def write_outputs(self, task: DarTask, datamodule: FaceDataModule, directory: Path) -> None:
        net, features = task.eval().model.net, task.encode_references(datamodule)
        embeddings = torch.cat(
            [net.embed_features(x) for x in features.split(EMBEDDING_BATCH_SIZE)]
        )
        if task.global_rank == 0:
            save_weights(
                {"codes": net.ablate_embeddings(embeddings)}, directory / REFERENCE_EMBEDDINGS
            )
        super().write_outputs(task, datamodule, directory)
