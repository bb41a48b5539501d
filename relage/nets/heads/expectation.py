"""Deep expectation, or DEX (Rothe et al., 2015)."""

from torch import Tensor

from relage.nets.heads.bins import BinnedHead, compute_cross_entropy


class Expectation(BinnedHead):
    """Classifies the age in whole years, and estimates it as the softmax's expectation."""

    def loss(self, outputs: Tensor, ages: Tensor) -> Tensor:
        return compute_cross_entropy(outputs, self.centers, ages)
