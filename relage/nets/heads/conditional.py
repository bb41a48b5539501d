"""Conditional label distribution learning, in the manner of DCDL (Sun et al., 2021).

It is based on the relative-age paper's summary of DCDL, and is not a reimplementation.
"""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from relage.errors import RelageError
from relage.nets.heads.base import AgePrior, Estimate, Head
from relage.nets.heads.dldl import LabelDistribution


class ConditionalDistribution(Head):
    """Mixes one age distribution per attribute class: p(age) = Σ_k p(k) p(age | k).

    The class probabilities p(k) are predicted, so inference needs no attribute label. With DLDL as
    the loss of `LabelDistribution`, the loss of a sample of class c is

        DLDL(p(age)) + conditional_weight × DLDL(p(age | c)) − attribute_weight × log p(c).

    A sample without a class label has only the first term.

    Args:
        attribute: The label column to condition on, such as "gender" or "ethnicity".
        class_count: The number of distinct values in that column.
        sigma: As in `LabelDistribution`.
        l1_weight: As in `LabelDistribution`.
        conditional_weight: The weight of the loss on the labeled class's age distribution.
        attribute_weight: The weight of the class prediction's cross-entropy.
    """

    def __init__(
        self,
        width: int,
        prior: AgePrior,
        attribute: str,
        class_count: Annotated[int, Field(ge=2, le=100)],
        sigma: PositiveFloat,
        l1_weight: NonNegativeFloat,
        conditional_weight: NonNegativeFloat,
        attribute_weight: NonNegativeFloat,
    ) -> None:
        super().__init__()
        self.attributes = (attribute,)
        self.class_count = class_count
        self.conditional_weight, self.attribute_weight = conditional_weight, attribute_weight
        self.classifier = nn.Linear(width, class_count)
        # Each class adds an offset to common age logits, so a rare class also learns from the rest.
        self.dldl = LabelDistribution(width, prior, sigma, l1_weight)
        self.offsets = nn.Linear(width, class_count * len(self.dldl.centers))

    def forward(self, features: Tensor) -> Tensor:
        """Return the joint log p(k, age), `[batch, class_count, bin_count]`."""
        offsets = self.offsets(features).unflatten(1, (self.class_count, -1))
        age_logits = self.dldl(features)[:, None] + offsets
        return self.classifier(features).log_softmax(1)[..., None] + age_logits.log_softmax(2)

    def loss(self, outputs: Tensor, ages: Tensor, **attributes: Tensor) -> Tensor:
        """`attributes` holds the class indices, `[batch]`, with -1 for a missing label."""
        (name,) = self.attributes
        classes = attributes[name]
        is_labeled, classes = classes >= 0, classes.clamp(min=0)  # a mask would wait for the GPU
        labeled_outputs = outputs.take_along_dim(classes[:, None, None], dim=1)[:, 0]
        conditional = self.dldl.compute_sample_losses(labeled_outputs, ages)
        cross_entropy = F.nll_loss(outputs.logsumexp(2), classes, reduction="none")
        supervised = self.conditional_weight * conditional + self.attribute_weight * cross_entropy
        return self.dldl.loss(outputs.logsumexp(1), ages) + (is_labeled * supervised).mean()

    def check_class_count(self, attribute: str, count: int) -> None:
        if count > self.class_count:
            raise RelageError(
                f"The training labels have {count} distinct values of '{attribute}', more than "
                f"head.class_count={self.class_count}. Set head.class_count to their number."
            )

    def estimate(self, outputs: Tensor) -> Estimate:
        return self.dldl.estimate(outputs.logsumexp(1))
