"""The baseline age regressor (BAR), with any head."""

from torch import Tensor

from relage.data.batch import Batch
from relage.nets.heads.base import AgePrior
from relage.nets.regressor import Regressor, RegressorOutput
from relage.precision import disable_autocast
from relage.settings.model import RegressorSpec
from relage.tasks.base import BaseTask, StepOutput, TaskConfig
from relage.tasks.imputation import impute_ages


class BarConfig(TaskConfig):
    regressor: RegressorSpec
    prior: AgePrior = AgePrior()
    train_size: int = 1  # scales Flipout's KL term
    has_votes: bool = False  # whether every training sample has an `age_std`
    mean_only: bool = False  # freezes the standard deviation branch


class BarTask(BaseTask[BarConfig, Regressor]):
    """Trains a regressor on its head's loss."""

    config_class = BarConfig

    def build_network(self) -> Regressor:
        return Regressor(self.config.regressor, self.config.feature_dim, self.config.prior)

    def forward(self, inputs: Tensor) -> RegressorOutput:
        """Estimate ages from a batch's inputs, `[batch, views, ...]`."""
        features = self.model.encode(inputs)
        with disable_autocast(self.device):
            return self.model.net(features)

    def compute_loss(self, batch: Batch) -> StepOutput:
        outputs = self(batch.inputs)
        with disable_autocast(self.device):
            impute_ages(batch, outputs.mean, outputs.std)
            return self.compute_objective(outputs, batch)

    def compute_objective(self, outputs: RegressorOutput, batch: Batch) -> StepOutput:
        """Combine the head's loss with any other terms. This runs in fp32 under any precision."""
        return StepOutput(self.compute_head_loss(outputs, batch), outputs.mean)

    def compute_head_loss(self, outputs: RegressorOutput, batch: Batch) -> Tensor:
        """Return the scalar loss of the estimated age."""
        head = self.model.net.head
        attributes = {name: batch.attributes[name] for name in head.attributes}
        return head.loss(outputs.head, batch.ages, **attributes)

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the estimated ages, `[batch]`."""
        return self(batch.inputs).mean
