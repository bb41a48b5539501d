"""The identity stage's embedding network, whose outputs are the retrieval keys."""

from torch import nn


def make_embedder(feature_dim: int, embedding_dim: int) -> nn.Module:
    """Return a projection from `[batch, feature_dim]` to `[batch, embedding_dim]`."""
    return nn.Sequential(
        nn.BatchNorm1d(feature_dim),
        nn.Linear(feature_dim, embedding_dim, bias=False),
        nn.BatchNorm1d(embedding_dim),
    )
