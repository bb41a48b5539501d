"""Reference retrieval for training and held-out queries (Sandhaus and Keller, Section III-A)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relage.constants import MAX_AGE
from relage.retrieval.errors import ErrorDistribution
from relage.retrieval.index import ReferenceIndex
from relage.settings.model import RetrievalSettings


class Queries(NamedTuple):
    """The samples of one split."""

    keys: np.ndarray  # [query_count, key_dim], unit norm
    ages: np.ndarray  # [query_count], in years: labels in training, else the baseline's estimates
    groups: np.ndarray  # [query_count]: subject and duplicate cluster IDs


class RetrievalResult(NamedTuple):
    """The DAR's inputs for each query of a split."""

    initial_ages: np.ndarray  # [query_count]: â, in whole years
    references: np.ndarray  # [query_count, R]: indices into the training split


@dataclass
class Retriever:
    """Retrieves references from the training split.

    Args:
        train: The training queries, which are also the references.
        errors: The distribution of the baseline's residual ε.
        settings: The `retrieval` config.
        gpu: The CUDA device for the search, or None for the CPU.
    """

    train: Queries
    errors: ErrorDistribution
    settings: RetrievalSettings
    gpu: int | None = None

    def __post_init__(self) -> None:
        self.index = ReferenceIndex(*self.train, gpu=self.gpu)

    def retrieve_train(self, rng: np.random.Generator) -> RetrievalResult:
        """Sample â and the references of every training query, for one epoch."""
        keys, ages, groups = self.train
        if self.settings.method == "random":
            keys = rng.permutation(keys)
        initial_ages = _round_ages(ages + self.errors.sample(len(ages), rng))  # Eq. 1
        pools = self.index.find_nearest(
            keys, initial_ages, groups, self.settings.pool
        )  # Fig. 4a, 4b
        references = rng.permuted(pools, axis=1)[:, : self.settings.references]  # Fig. 4c
        return RetrievalResult(initial_ages, references)

    def retrieve_references(self, queries: Queries) -> RetrievalResult:
        """Retrieve for a held-out split: â is `queries.ages`, and the pool's R nearest are used."""
        keys, estimates, groups = queries
        initial_ages = _round_ages(estimates)
        pools = self.index.find_nearest(keys, initial_ages, groups, self.settings.pool)
        return RetrievalResult(initial_ages, pools[:, : self.settings.references])


def _round_ages(ages: np.ndarray) -> np.ndarray:
    return ages.round().clip(0, MAX_AGE).astype(np.float32)
