"""The uncertainty paper's regressor: a mean, and a standard deviation learned from the votes."""

import torch
from torch import Tensor

from relage.data.batch import Batch
from relage.nets.censoring import compute_range_nll
from relage.nets.regressor import Regressor, RegressorOutput
from relage.nets.stochastic import FlipoutLinear
from relage.tasks.bar import BarTask
from relage.tasks.base import StepOutput


class UncertaintyTask(BarTask):
    """Adds the standard deviation's loss, and Flipout's KL term, to the head's loss."""

    @property
    def monitor(self) -> str:  # type: ignore[override]
        """Without votes, the loss rises once σ fits the training errors, while the MAE falls."""
        return "valid_loss" if self.config.has_votes else "valid_mae"

    def build_network(self) -> Regressor:
        net = super().build_network()
        if net.spread is not None:
            net.spread.requires_grad_(not self.config.mean_only)
        return net

    def compute_objective(self, outputs: RegressorOutput, batch: Batch) -> StepOutput:
        loss = self.compute_head_loss(outputs, batch)
        terms, uncertainty = {"head": loss}, self.config.regressor.uncertainty
        if uncertainty and not self.config.mean_only:
            errors = outputs.mean.detach() - batch.ages  # this term must not train the mean
            error_bounds = None
            if batch.age_bounds is not None:
                error_bounds = outputs.mean.detach()[:, None] - batch.age_bounds.flip(1)
            terms["std"] = compute_std_loss(outputs.std, batch.age_stds, errors, error_bounds)
            loss = loss + uncertainty.spread_weight * terms["std"]
        for index, layer in enumerate(self.model.net.trunk):
            if self.training and isinstance(layer, FlipoutLinear):
                terms[f"kl{index}"] = layer.compute_kl() / self.config.train_size
                loss = loss + terms[f"kl{index}"]
        return StepOutput(loss, outputs.mean, terms)


def compute_std_loss(
    stds: Tensor, vote_stds: Tensor, errors: Tensor, error_bounds: Tensor | None = None
) -> Tensor:
    """Return the MSE against the votes where a sample has any, and otherwise the Gaussian NLL.

    Args:
        stds: Predicted standard deviations, `[batch]`, in years.
        vote_stds: Standard deviations of the votes, `[batch]`; NaN without votes.
        errors: Estimated minus true ages, `[batch]`.
        error_bounds: The smallest and largest error that each label allows, `[batch, 2]`. Where
            they differ, the likelihood is that of the whole range.
    """
    squared_errors = (stds - vote_stds.nan_to_num()).square()
    negative_log_likelihoods = stds.log() + (errors / stds).square() / 2
    if error_bounds is not None:
        range_nlls = compute_range_nll(torch.zeros_like(stds), stds, error_bounds)
        is_range = error_bounds[:, 0] < error_bounds[:, 1]
        negative_log_likelihoods = torch.where(is_range, range_nlls, negative_log_likelihoods)
    return torch.where(vote_stds.isnan(), negative_log_likelihoods, squared_errors).mean()
