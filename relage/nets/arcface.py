"""ArcFace without a copy from the host in each step."""

from pytorch_metric_learning import losses
from torch import Tensor


class ArcFaceLoss(losses.ArcFaceLoss):
    def target_margins(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return cosine.new_full((), self.margin)
