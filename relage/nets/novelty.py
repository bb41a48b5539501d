"""Out-of-distribution scores: the distance from the training features' principal subspace."""

import torch
from torch import Tensor, nn

COMPONENT_COUNT = 32
IN_DISTRIBUTION_QUANTILE = 0.99


class NoveltyDetector(nn.Module):
    """Scores features of size `feature_dim`. A score above 1 is out of distribution."""

    centre: Tensor
    components: Tensor
    limit: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(feature_dim))
        self.register_buffer("components", torch.zeros(COMPONENT_COUNT, feature_dim))
        self.register_buffer("limit", torch.tensor(1.0))

    def fit(self, train_features: Tensor, valid_features: Tensor) -> None:
        """Fit the subspace on one split and the threshold on the other; each is [samples, dim]."""
        self.centre = train_features.mean(0)
        count = min(COMPONENT_COUNT, min(train_features.shape) // 4)
        directions = torch.linalg.svd(train_features - self.centre, full_matrices=False).Vh
        self.components[:count] = directions[:count]
        distances = self._compute_distances(valid_features)
        self.limit = distances.quantile(IN_DISTRIBUTION_QUANTILE).clamp(min=1e-9)

    def forward(self, features: Tensor) -> Tensor:
        """Map [batch, feature_dim] to [batch] distances, in units of the threshold."""
        return self._compute_distances(features) / self.limit

    def _compute_distances(self, features: Tensor) -> Tensor:
        centered = features - self.centre
        return (centered - centered @ self.components.T @ self.components).norm(dim=1)
