"""Deep label distribution learning, or DLDL-v2 (Gao et al., 2018)."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from relage.nets.heads.base import AgePrior
from relage.nets.heads.bins import BinnedHead


class LabelDistribution(BinnedHead):
    """Fits a softmax over ages to a discretized Gaussian that is centered on the label.

    The loss is KL(Gaussian ‖ softmax) + `l1_weight` × the estimate's absolute error.

    Args:
        sigma: The Gaussian's standard deviation, in years.
        l1_weight: The weight of the absolute error.
    """

    def __init__(
        self, width: int, prior: AgePrior, sigma: PositiveFloat, l1_weight: NonNegativeFloat
    ) -> None:
        super().__init__(width, prior)
        self.sigma, self.l1_weight = sigma, l1_weight

    def loss(self, outputs: Tensor, ages: Tensor) -> Tensor:
        return self.compute_sample_losses(outputs, ages).mean()

    def compute_sample_losses(self, outputs: Tensor, ages: Tensor) -> Tensor:
        """Return the loss of each sample, `[batch]`."""
        z_scores = (self.centers - ages[:, None]) / self.sigma
        log_target = (-0.5 * z_scores.square()).log_softmax(-1)
        kl = F.kl_div(outputs.log_softmax(-1), log_target, reduction="none", log_target=True)
        return kl.sum(1) + self.l1_weight * (self.estimate(outputs).mean - ages).abs()
