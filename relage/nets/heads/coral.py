"""Consistent rank logits, or CORAL (Cao et al., 2020)."""

from torch import Tensor, nn
from torch.nn import functional as F

from relage.nets.heads.base import AgePrior
from relage.nets.heads.ordinal import OrdinalHead


class Coral(OrdinalHead):
    """Binary classifiers with one weight vector for all thresholds and one bias for each."""

    def __init__(self, width: int, prior: AgePrior) -> None:
        super().__init__(prior)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.gain * self.score(features) + self.biases

    def loss(self, outputs: Tensor, ages: Tensor) -> Tensor:
        targets = (ages[:, None] > self.thresholds).float()
        return F.binary_cross_entropy_with_logits(outputs, targets, reduction="sum") / len(ages)
