"""The differential age regressor, or DAR (Sandhaus and Keller, Section III-B).

It estimates the age difference between a query and each of its R references. Ages and
differences are in years.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from relage.constants import MAX_AGE
from relage.instantiate import instantiate_subclass
from relage.nets.dropout import FastDropout
from relage.nets.heads.bins import compute_residual_expectation
from relage.settings.model import PairSettings

MIN_HALF_PERIOD = 8  # years, of the initial age embedding's sinusoids


class PairComparison(NamedTuple):
    """The result of `PairNetwork.compare_pairs`."""

    hidden: Tensor  # [batch, R, widths[-1]]
    logits: Tensor  # [batch, R, bin_count], over the differences in `PairNetwork.centers`
    differences: Tensor  # [batch, R]: the left age minus the right age


class PairOutput(NamedTuple):
    """The result of `PairNetwork.forward`."""

    logits: Tensor  # [batch, R, bin_count]
    differences: Tensor  # [batch, R]: d_r, the query's age minus the reference's
    weights: Tensor  # [batch, R]: w_r, which sum to 1
    estimate: Tensor  # [batch]
    reference_ages: Tensor  # [batch, R]: a_r after ablation, which d_r is relative to
    reversed_differences: Tensor | None = None  # [batch, R]: the estimate of −d_r


class PairNetwork(nn.Module):
    """Estimates a query's age as a weighted mean of reference ages plus estimated differences.

    Training and inference both call `embed_features` once per image, and then `forward`. A
    subclass can override `embed_features`, `compare_pairs` or `weight_references` alone.

    Args:
        settings: The `dar.net` config.
        feature_dim: The dimension of the backbone's features.
    """

    centers: Tensor  # [bin_count]: the whole years from −max_difference to max_difference

    def __init__(self, settings: PairSettings, feature_dim: int) -> None:
        super().__init__()
        limit, hidden_dims = settings.max_difference, settings.widths
        self.register_buffer("centers", torch.arange(-limit, limit + 1.0), persistent=False)
        self.ablation = settings.sees
        self.feature_dim = feature_dim
        self.embedding_dim = settings.projection or feature_dim
        self.code = nn.Sequential(nn.BatchNorm1d(feature_dim, affine=False))
        if settings.projection:
            self.code.append(nn.Linear(feature_dim, settings.projection))
        self.age_embedding = nn.Embedding.from_pretrained(
            _make_sinusoidal_embedding(settings.age_width), freeze=False
        )

        # One linear layer on the concatenated pair, split so that a query is multiplied only once.
        input_dim = self.embedding_dim + settings.age_width
        self.first = nn.Linear(input_dim, hidden_dims[0])
        self.second = nn.Linear(input_dim, hidden_dims[0], bias=False)
        self.layers = nn.Sequential(nn.LeakyReLU(), FastDropout(settings.dropout))
        for in_dim, out_dim in pairwise(hidden_dims):
            self.layers.extend(
                [nn.Linear(in_dim, out_dim), nn.LeakyReLU(), FastDropout(settings.dropout)]
            )
        hidden_dim, bin_count = hidden_dims[-1], len(self.centers)
        self.logits = nn.Linear(hidden_dim, bin_count)
        self.residuals = nn.Linear(hidden_dim, bin_count) if settings.residuals else None
        self.scorer = nn.Sequential(
            nn.Linear(hidden_dim, settings.scorer_width),
            nn.LeakyReLU(),
            nn.Linear(settings.scorer_width, 1, bias=False),
        )

    def embed_features(self, features: Tensor) -> Tensor:
        """Normalize and project `[count, feature_dim]` to `[count, embedding_dim]`."""
        return self.code(features)

    def ablate_embeddings(self, reference_embeddings: Tensor) -> Tensor:
        """Shuffle or zero `[count, embedding_dim]` reference embeddings, as `dar.net.sees` says.

        This is separate from `forward` because a saved model stores its result, so that
        inference is deterministic.
        """
        if self.ablation == "shuffled_faces":
            order = torch.randperm(len(reference_embeddings), device=reference_embeddings.device)
            return reference_embeddings[order]
        return reference_embeddings if self.ablation == "faces" else 0 * reference_embeddings

    def forward(
        self,
        query_embeddings: Tensor,
        reference_embeddings: Tensor,
        initial_ages: Tensor,
        reference_ages: Tensor,
        *,
        with_reversed: bool = False,
    ) -> PairOutput:
        """Estimate each query's age from its references.

        Args:
            query_embeddings: `[batch, embedding_dim]`, from `embed_features`.
            reference_embeddings: `[batch, R, embedding_dim]`, from `embed_features` and then
                `ablate_embeddings`.
            initial_ages: â, the queries' initial estimates, `[batch]`.
            reference_ages: a_r, the references' labels, `[batch, R]`.
            with_reversed: Also compare each pair in the reverse order, which the loss needs.
        """
        if self.ablation == "nothing":
            reference_ages = initial_ages[:, None].expand_as(reference_ages)
        queries = self._concat_age_embedding(query_embeddings, initial_ages)
        references = self._concat_age_embedding(reference_embeddings, reference_ages)
        hidden, logits, differences = self.compare_pairs(queries[:, None], references)
        weights = self.weight_references(hidden)
        # Eq. 2, generalized to references whose age is not â.
        estimate = (weights * (reference_ages + differences)).sum(1)
        reversed_differences = None
        if with_reversed:
            reversed_differences = self.compare_pairs(references, queries[:, None]).differences
        return PairOutput(
            logits, differences, weights, estimate, reference_ages, reversed_differences
        )

    def compare_pairs(self, left: Tensor, right: Tensor) -> PairComparison:
        """Estimate the left age minus the right age (Eq. 4).

        Args:
            left: Image and age embeddings, `[batch, 1 or R, embedding_dim + age_width]`.
            right: The same for the other side of each pair. The two broadcast.
        """
        hidden = self.layers(self.first(left) + self.second(right))
        logits = self.logits(hidden)
        residuals = torch.zeros_like(logits) if self.residuals is None else self.residuals(hidden)
        differences = compute_residual_expectation(logits, residuals, self.centers)
        return PairComparison(hidden, logits, differences)

    def weight_references(self, hidden: Tensor) -> Tensor:
        """Return w_r, `[batch, R]`, as a softmax over the references of each pair's score."""
        return self.scorer(hidden)[..., 0].softmax(1)

    def _concat_age_embedding(self, embeddings: Tensor, ages: Tensor) -> Tensor:
        return torch.cat([embeddings, self.age_embedding(ages.round().long())], dim=-1)


def build_pair_network(settings: PairSettings, feature_dim: int) -> PairNetwork:
    """Return a `PairNetwork`, or the subclass that `settings.custom` names."""
    if settings.custom:
        return instantiate_subclass(PairNetwork, settings.custom, settings, feature_dim)
    return PairNetwork(settings, feature_dim)


def _make_sinusoidal_embedding(embedding_dim: int) -> Tensor:
    """Return `[MAX_AGE + 1, embedding_dim]`, smooth in age so that rare ages start out usable."""
    half_periods = torch.logspace(math.log10(MAX_AGE), math.log10(MIN_HALF_PERIOD), embedding_dim)
    phases = math.pi / 2 * (torch.arange(embedding_dim) % 2)
    return (math.pi * torch.arange(MAX_AGE + 1.0)[:, None] / half_periods + phases).cos()
