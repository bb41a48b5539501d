"""Face recognition with ArcFace on the training subjects, which gives retrieval its embeddings."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from relage.data.batch import Batch
from relage.nets.embedder import make_embedder
from relage.precision import disable_autocast
from relage.tasks.base import BaseTask, StepOutput, TaskConfig


class IdentityConfig(TaskConfig):
    embedding_dim: int
    subject_count: int
    scale: float
    margin: float  # radians


class IdentityTask(BaseTask[IdentityConfig, nn.Module]):
    """Classifies subjects. Its loss is defined only on images of the training subjects."""

    config_class = IdentityConfig
    monitor = None  # held-out subjects have no class

    def __init__(self, config: IdentityConfig | Mapping[str, Any]) -> None:
        from relage.nets.arcface import ArcFaceLoss  # slow to import, seldom needed

        super().__init__(config)
        config = self.config
        self.arcface = ArcFaceLoss(
            config.subject_count, config.embedding_dim, config.margin, config.scale
        )

    def build_network(self) -> nn.Module:
        return make_embedder(self.config.feature_dim, self.config.embedding_dim)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map a batch's inputs, `[batch, 1, ...]`, to embeddings, `[batch, embedding_dim]`."""
        features = self.model.encode(inputs)[:, 0]
        with disable_autocast(self.device):
            return self.model.net(features)

    def compute_loss(self, batch: Batch) -> StepOutput:
        embeddings = self(batch.inputs)
        with disable_autocast(self.device):
            return StepOutput(self.arcface(embeddings, batch.subjects))

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the embeddings, `[batch, embedding_dim]`."""
        return self(batch.inputs)
