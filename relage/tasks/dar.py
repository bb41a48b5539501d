"""One round of the differential age regressor, or DAR (Sandhaus and Keller, Section III-C)."""

from functools import cached_property

import torch
from torch import Tensor

from relage.data.batch import Batch, References
from relage.data.datamodule import FaceDataModule
from relage.instantiate import instantiate_subclass
from relage.nets.pair import PairNetwork, PairOutput, build_pair_network
from relage.precision import disable_autocast
from relage.settings.base import Target
from relage.settings.model import PairSettings
from relage.tasks.base import BaseTask, StepOutput, TaskConfig
from relage.tasks.dar_loss import DarLoss


class DarConfig(TaskConfig):
    pair: PairSettings
    loss: Target


class DarTask(BaseTask[DarConfig, PairNetwork]):
    """Trains a pair network on batches with references.

    If the DataModule loads no reference inputs, the references' features come from `self.bank`,
    which is computed once per epoch without gradients.
    """

    config_class = DarConfig
    bank: Tensor | None = None  # [train_size, feature_dim]

    @cached_property
    def criterion(self) -> DarLoss:
        return instantiate_subclass(DarLoss, self.config.loss)

    def build_network(self) -> PairNetwork:
        return build_pair_network(self.config.pair, self.config.feature_dim)

    def forward(
        self, inputs: Tensor, references: References, with_reversed: bool = False
    ) -> PairOutput:
        """Compare a batch's inputs, `[batch, 1, ...]`, with their references."""
        net, batch_size = self.model.net, len(inputs)
        features = self._encode_queries_and_references(inputs, references)
        with disable_autocast(self.device):
            embeddings = net.embed_features(features)
            return net(
                embeddings[:batch_size],
                net.ablate_embeddings(embeddings[batch_size:]).unflatten(0, (batch_size, -1)),
                references.initial_ages,
                references.ages,
                with_reversed=with_reversed,
            )

    def compute_loss(self, batch: Batch) -> StepOutput:
        outputs = self(batch.inputs, batch.references, with_reversed=True)
        with disable_autocast(self.device):
            terms = self.criterion.compute_terms(outputs, batch, self.model.net.centers)
            weighted_terms = [self.criterion.weights.get(name, 1) * terms[name] for name in terms]
            return StepOutput(torch.stack(weighted_terms).sum(), outputs.estimate, terms)

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the refined ages, `[batch]`."""
        return self(batch.inputs, batch.references).estimate

    def refresh_bank(self) -> None:
        """Recompute the bank with the current weights, if the DataModule relies on one."""
        datamodule = getattr(self.trainer, "datamodule", None)
        if isinstance(datamodule, FaceDataModule) and datamodule.retrieval:
            self.bank = (
                self.encode_references(datamodule) if datamodule.retrieval.uses_bank else None
            )

    # The bank that validation computes also serves the next training epoch.
    def on_train_start(self) -> None:
        self.refresh_bank()

    on_validation_start = on_test_start = on_predict_start = on_train_start

    @torch.no_grad()
    def encode_references(self, datamodule: FaceDataModule) -> Tensor:
        """Encode the training split, sharded by rank, and all-reduce it to `[train_size, dim]`."""
        was_training = self.model.training
        self.model.eval()
        self._broadcast_buffers()
        rows = datamodule.splits["train"].rows
        rank, world_size = self.global_rank, self.trainer.world_size
        features = torch.zeros(len(rows), self.config.feature_dim, device=self.device)
        shard, batch_size = slice(rank, None, world_size), datamodule.inference_batch_size
        with self.trainer.precision_plugin.forward_context():
            for span, inputs in datamodule.source.iter_batches(
                rows[shard], self.device, batch_size
            ):
                features[shard][span] = self.model.encode(inputs)[:, 0]
        self.model.train(was_training)
        return self.trainer.strategy.reduce(features, reduce_op="sum")

    def _encode_queries_and_references(self, inputs: Tensor, references: References) -> Tensor:
        """Return `[batch + batch × R, feature_dim]`, so that batch norm sees both together."""
        if references.inputs is not None:
            return self.model.encode(torch.cat([inputs, references.inputs]))[:, 0]
        assert self.bank is not None
        return torch.cat([self.model.encode(inputs)[:, 0], self.bank[references.indices.flatten()]])

    def _broadcast_buffers(self) -> None:
        if self.trainer.world_size > 1:  # batch norm statistics diverge between ranks in a step
            for buffer in self.model.suffix.buffers():
                torch.distributed.broadcast(buffer, src=0)
