"""What the LightningModules have in common: the four steps, the metrics and the optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self

from omegaconf import DictConfig
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.plugins import MixedPrecision
from torch import Tensor, nn
from torchmetrics import MeanAbsoluteError, MeanMetric

from relage.data.batch import Batch
from relage.nets.encoder_head import EncoderWithHead
from relage.settings.base import BaseSettings
from relage.tasks.encoder import EncoderConfig, build_suffix
from relage.tasks.optimization import OptimizationConfig, build_optimizer, build_scheduler


class TaskConfig(BaseSettings):
    """The hyperparameters of every task. They determine its modules, but not their weights."""

    feature_dim: int
    encoder: EncoderConfig | None = None  # None: a batch's inputs are features already
    optimization: OptimizationConfig


class StepOutput(NamedTuple):
    loss: Tensor  # a scalar: the mean over the batch
    estimates: Tensor | None = None  # [batch], in years
    terms: Mapping[str, Tensor] = {}  # unweighted scalar parts of the loss, for logging


class BaseTask[Config: TaskConfig, Net: nn.Module](LightningModule, ABC):
    """Trains `self.model`: a network above an optional backbone suffix.

    After each epoch it logs `train_loss`, `valid_loss` and `valid_mae`, and after testing
    `test_loss` and `test_mae`. Every `log_every_n_steps` it logs `step_loss`, and `loss_<term>`
    for each of `StepOutput.terms`. The suffix's weights are undefined until they are loaded.

    Args:
        config: An instance of `config_class`, or the mapping that a checkpoint stores.
    """

    config_class: ClassVar[type[TaskConfig]]
    monitor: str | None = "valid_mae"  # selects the best epoch; None selects the last
    config: Config

    def __init__(self, config: Config | Mapping[str, Any]) -> None:
        super().__init__()
        self.config = self.config_class.model_validate(config)  # type: ignore[assignment]
        # As plain data, so that a checkpoint loads with `weights_only=True`.
        self.save_hyperparameters(ignore="config")
        self.save_hyperparameters({"config": self.config.model_dump(mode="json")})
        self.model = EncoderWithHead(nn.Identity(), self.build_network())
        self.parameter_lrs: dict[str, float] = {}  # where they differ from `optimization.lr`
        if self.config.encoder:
            self.model.suffix, lrs = build_suffix(self.config.encoder, self.config.optimization.lr)
            self.parameter_lrs = {f"model.suffix.{name}": lr for name, lr in lrs.items()}
        self.configure_metrics()

    @classmethod
    def from_config(cls, config: DictConfig) -> Self:
        """Return the untrained task for a config of `relage.compose_config`.

        It has the backbone's pretrained weights, and fits `FaceDataModule.from_config(config)`.
        """
        # Imported by name, or the whole pipeline would be part of every task's cache key.
        return import_module("relage.api").build_task(cls, config)

    @abstractmethod
    def build_network(self) -> Net:
        """Return the network that reads the features."""

    @abstractmethod
    def compute_loss(self, batch: Batch) -> StepOutput:
        """Run the forward pass on a labeled batch, in training and in evaluation."""

    def configure_metrics(self) -> None:
        # This strategy propagates NaN but ignores weights, so a loss is repeated per sample.
        self.train_loss = MeanMetric(nan_strategy="disable")
        self.evaluation_loss = MeanMetric(nan_strategy="disable")
        self.evaluation_mae = MeanAbsoluteError()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss, _, terms = self.compute_loss(batch)
        if is_logging_step(self.trainer):  # logging costs more than the whole step of a head
            self.log_dict({"step_loss": loss} | {f"loss_{name}": terms[name] for name in terms})
        self.train_loss.update(loss.detach().expand_as(batch.ages))
        return loss * batch.loss_weight

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        output = self.compute_loss(batch)
        self.evaluation_loss.update(output.loss.expand_as(batch.ages))
        if output.estimates is not None:
            self.evaluation_mae.update(output.estimates, batch.ages)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_train_epoch_end(self) -> None:
        self.log("train_loss", self.train_loss)

    def on_validation_epoch_end(self) -> None:
        self._log_evaluation_metrics("valid")

    def on_test_epoch_end(self) -> None:
        self._log_evaluation_metrics("test")

    def configure_optimizers(self) -> Any:
        # Under mixed precision, Lightning can't clip the gradients of a fused optimizer.
        is_mixed = isinstance(self.trainer.precision_plugin, MixedPrecision)
        allows_fused = not (is_mixed and self.trainer.gradient_clip_val)
        optimizer = build_optimizer(
            self, self.config.optimization, self.parameter_lrs, allows_fused
        )
        step_count = self.trainer.estimated_stepping_batches
        scheduler = build_scheduler(optimizer, self.config.optimization, step_count)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def _log_evaluation_metrics(self, split: str) -> None:
        for name, metric in (("loss", self.evaluation_loss), ("mae", self.evaluation_mae)):
            if metric.update_called:
                self.log(f"{split}_{name}", metric)


def is_logging_step(trainer: Trainer) -> bool:
    """Return whether Lightning passes the current optimizer step's metrics to its loggers."""
    interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return bool(interval) and (trainer.global_step + 1) % interval == 0
