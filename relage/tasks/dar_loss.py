"""The loss of the differential age regressor (Sandhaus and Keller, Eq. 5)."""

from pydantic import NonNegativeFloat
from torch import Tensor

from relage.data.batch import Batch
from relage.nets.heads.base import compute_regression_loss
from relage.nets.heads.bins import compute_bin_losses, compute_moments
from relage.nets.pair import PairOutput
from relage.settings.training import Distance
from relage.tasks.imputation import impute_ages


class DarLoss:
    """The base class of `dar.loss` targets. The loss is the weighted sum of `compute_terms`.

    Args:
        distance: How the regression terms measure an error.
        age: The weight of the final estimate's error.
        cross_entropy: The weight of the cross-entropy over whole age differences.
        mean: The weight of the squared error of that distribution's mean.
        variance: The weight of that distribution's variance.
        difference: The weight of each estimated difference's error.
        reversed: The weight of the same error for the reversed pairs.
    """

    def __init__(
        self,
        distance: Distance,
        age: NonNegativeFloat,
        cross_entropy: NonNegativeFloat,
        mean: NonNegativeFloat,
        variance: NonNegativeFloat,
        difference: NonNegativeFloat,
        reversed: NonNegativeFloat,
    ) -> None:
        self.distance = distance
        self.weights = {
            "age": age,
            "cross_entropy": cross_entropy,
            "mean": mean,
            "variance": variance,
            "difference": difference,
            "reversed": reversed,
        }

    def compute_terms(
        self, outputs: PairOutput, batch: Batch, centers: Tensor
    ) -> dict[str, Tensor]:
        """Return the unweighted scalar terms. One that `self.weights` lacks has a weight of 1.

        Args:
            outputs: The pair network's outputs, with the reversed pairs.
            batch: The queries' labels. If they are ranges, this sets `batch.ages`.
            centers: The age difference of each logit, `[bin_count]`.
        """
        assert outputs.reversed_differences is not None
        if batch.age_bounds is not None:
            variances = compute_moments(outputs.logits.softmax(-1), centers).variance
            impute_ages(batch, outputs.estimate, (outputs.weights * variances).sum(1).sqrt())
        differences = batch.ages[:, None] - outputs.reference_ages
        return {
            "age": self.reduce_errors(outputs.estimate - batch.ages),
            **compute_bin_losses(outputs.logits, centers, differences)._asdict(),
            "difference": self.reduce_errors(outputs.differences - differences),
            "reversed": self.reduce_errors(outputs.reversed_differences + differences),
        }

    def reduce_errors(self, errors: Tensor) -> Tensor:
        """Reduce errors in years, of any shape, to the scalar of a regression term."""
        return compute_regression_loss(errors, self.distance)
