"""Reference search for inference, written in PyTorch so that it exports to ONNX."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from relage.settings.model import RetrievalSettings

# Added to a squared distance per year of age difference. Keys have unit norm, so squared distances
# are at most 4, and candidates sort by age difference first and by distance second.
YEAR_PENALTY = 8.0
RANDOM_KEY_DIM = 16
MAX_DISTANCE_COUNT = 2**25  # in GPU memory at a time


def compute_query_keys(embeddings: Tensor, method: str) -> Tensor:
    """Return unit-norm search keys, `[batch, key_dim]`.

    Args:
        embeddings: `[batch, embedding_dim]`.
        method: `retrieval.method`. With "random", all queries get one constant key. The bank's keys
            are random then, so the result is independent of the image and still deterministic.
    """
    if method == "random":
        embeddings = torch.ones_like(embeddings[:, :1]).expand(-1, RANDOM_KEY_DIM)
    return F.normalize(embeddings, dim=1)


class ExclusionGroups(NamedTuple):
    """Subject and duplicate cluster IDs. A query never retrieves a reference with its ID."""

    queries: Tensor  # [batch]
    references: Tensor  # [bank_size]


class ReferenceBank(nn.Module):
    """The keys and ages of a saved model's references, which a state dict fills in.

    Args:
        bank_size: The number of references.
        embedding_dim: The dimension of the keys, unless retrieval is random.
        settings: The `retrieval` config.
    """

    keys: Tensor
    ages: Tensor

    def __init__(self, bank_size: int, embedding_dim: int, settings: RetrievalSettings) -> None:
        super().__init__()
        self.settings = settings
        key_dim = RANDOM_KEY_DIM if settings.method == "random" else embedding_dim
        self.register_buffer("keys", torch.zeros(bank_size, key_dim))
        self.register_buffer("ages", torch.zeros(bank_size))

    def forward(self, keys: Tensor, ages: Tensor, groups: ExclusionGroups | None = None) -> Tensor:
        """Return the bank indices of each query's references, `[batch, R]`, nearest first.

        The pool is the P nearest references of the query's age, filled from the closest ages if
        that age has too few. The result is the pool's R nearest.

        Args:
            keys: `[batch, key_dim]`, from `compute_query_keys`.
            ages: The initial estimates â in whole years, `[batch]`.
            groups: Cluster IDs, for queries that may be related to references.
        """
        if torch.compiler.is_exporting():
            return self._search_candidates(keys, ages, slice(None), None)
        if not keys.is_cpu:  # the search by age would wait for the device many times
            return self._search_all(keys, ages, groups)
        # The same result, faster: for each age, search only references that can enter its pool.
        indices = ages.new_empty(len(ages), self.settings.references, dtype=torch.long)
        max_excluded = int(groups.references.bincount().max()) if groups else 0
        min_candidates = min(self.settings.pool + max_excluded, len(self.ages))
        rounded_ages = self.ages.round()
        distinct_ages, counts = rounded_ages.unique(return_counts=True)
        for age in ages.unique():
            age_gaps, order = (distinct_ages - age).abs().sort()
            max_age_gap = age_gaps[counts[order].cumsum(0) >= min_candidates][0]
            candidates = ((rounded_ages - age).abs() <= max_age_gap).nonzero()[:, 0]
            queries = (ages == age).nonzero()[:, 0]
            excluded = None
            if groups:
                excluded = groups.queries[queries, None] == groups.references[candidates]
            selected = self._search_candidates(keys[queries], ages[queries], candidates, excluded)
            indices[queries] = candidates[selected]
        return indices

    def _search_all(self, keys: Tensor, ages: Tensor, groups: ExclusionGroups | None) -> Tensor:
        step, parts = max(1, MAX_DISTANCE_COUNT // len(self.ages)), []
        for span in (slice(start, start + step) for start in range(0, len(keys), step)):
            excluded = groups.queries[span, None] == groups.references if groups else None
            parts.append(self._search_candidates(keys[span], ages[span], slice(None), excluded))
        return torch.cat(parts)

    def _search_candidates(
        self, keys: Tensor, ages: Tensor, candidates: Tensor | slice, excluded: Tensor | None
    ) -> Tensor:
        """Return `[batch, R]` indices into `candidates`. `excluded` is `[batch, candidates]`."""
        distances = 2 - 2 * keys @ self.keys[candidates].T  # squared L2
        costs = distances + YEAR_PENALTY * (self.ages[candidates].round() - ages[:, None]).abs()
        if excluded is not None:
            costs = costs.masked_fill(excluded, torch.inf)
        pool = costs.topk(self.settings.pool, largest=False).indices
        nearest = distances.gather(1, pool).topk(self.settings.references, largest=False).indices
        return pool.gather(1, nearest)
