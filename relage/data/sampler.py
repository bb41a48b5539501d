"""Batch samplers. They plan global batches, and yield this rank's shard of each.

The batch size therefore means the same on any number of devices, and no sample is repeated as
padding. A training epoch depends only on (seed, epoch), so a resumed run repeats it exactly.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d
from torch.utils.data import DistributedSampler

from relage.age_labels import compute_plausible_bounds
from relage.data.dataset import BatchIndices, FaceDataset, ReferenceIndices
from relage.hashing import derive_seed
from relage.retrieval.retriever import Queries, RetrievalResult, Retriever

DENSITY_SMOOTHING_YEARS = 4


@dataclass(frozen=True, kw_only=True)
class Retrieval:
    """How the queries of each split get their references."""

    retriever: Retriever
    queries: Mapping[str, Queries]  # by held-out split; their ages are the baseline's estimates
    uses_bank: bool = False  # the task keeps the references' features, so none is loaded


def compute_sampling_weights(
    ages: np.ndarray, balance: float, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return sampling probabilities proportional to `weights × density(ages) ** -balance`.

    Args:
        ages: Exact ages, `[samples]`, or bounds, `[samples, 2]`. A range adds to the density of
            each of its years equally, and has their mean density.
        weights: `[samples]`, or None for equal weights. They also apply to the density.
    """
    bounds = compute_plausible_bounds(ages if ages.ndim == 2 else np.stack([ages] * 2, axis=1))
    spans, span_indices = np.unique(bounds.round().astype(int), axis=0, return_inverse=True)
    years = np.arange(spans.max() + 1)
    is_inside = (spans[:, :1] <= years) & (years <= spans[:, 1:])
    distributions = is_inside / is_inside.sum(1, keepdims=True)
    weights = np.ones(len(ages)) if weights is None else weights
    counts = np.bincount(span_indices, weights) @ distributions
    density = gaussian_filter1d(counts, DENSITY_SMOOTHING_YEARS)
    weights = weights * (distributions @ density)[span_indices] ** -balance
    return weights / weights.sum()


class ShardedBatchSampler(DistributedSampler[BatchIndices]):
    """As a `DistributedSampler`, it gets `set_epoch` calls and is not sharded again by Lightning.

    Args:
        dataset: The split to sample.
        batch_size: Samples per batch, over all ranks.
        retrieval: Adds references to each batch.
        rank: This process's rank.
        world_size: The number of ranks.
    """

    dataset: FaceDataset

    def __init__(
        self,
        dataset: FaceDataset,
        batch_size: int,
        retrieval: Retrieval | None,
        rank: int,
        world_size: int,
    ) -> None:
        super().__init__(dataset, world_size, rank, shuffle=False)
        self.batch_size, self.retrieval = batch_size, retrieval

    def _make_shard(
        self,
        samples: np.ndarray,
        retrieved: RetrievalResult | None,
        rng: np.random.Generator | None,
    ) -> BatchIndices:
        """Views are chosen for the global batch, so that they don't depend on `world_size`."""
        shard, choose_views = (
            slice(self.rank, None, self.num_replicas),
            self.dataset.source.choose_views,
        )
        local_samples, views = samples[shard], choose_views(samples.shape, rng)[shard]
        references = None
        if self.retrieval and retrieved:
            indices = retrieved.references[samples]
            references = ReferenceIndices(
                retrieved.initial_ages[local_samples],
                indices[shard],
                None if self.retrieval.uses_bank else choose_views(indices.shape, rng)[shard],
            )
        loss_weight = self.num_replicas * len(local_samples) / len(samples)
        return BatchIndices(local_samples, views, references, loss_weight, rng is not None)


class TrainingBatchSampler(ShardedBatchSampler):
    """Shuffled batches, with new references in every epoch.

    Args:
        min_steps: The minimum number of batches. A small split is repeated to reach it.
        age_balance: 0 samples every image equally often, and 1 every age.
        seed: With the epoch, it determines every batch.
    """

    def __init__(
        self,
        dataset: FaceDataset,
        batch_size: int,
        retrieval: Retrieval | None,
        rank: int,
        world_size: int,
        *,
        min_steps: int,
        age_balance: float,
        seed: int,
    ) -> None:
        super().__init__(dataset, batch_size, retrieval, rank, world_size)
        self.min_steps, self.seed = min_steps, seed
        bounds, weights = dataset.labels.get_bounds(), dataset.labels.get_weights()
        self.weights = compute_sampling_weights(bounds, age_balance, weights)
        self.epoch_size = round(weights.sum())

    def __len__(self) -> int:
        return max(self.epoch_size // self.batch_size, self.min_steps, 1)

    def __iter__(self) -> Iterator[BatchIndices]:
        rng = np.random.default_rng(derive_seed(self.seed, self.epoch))
        batches = self._sample_epoch(rng).reshape(-1, self.batch_size)
        retrieved = self.retrieval.retriever.retrieve_train(rng) if self.retrieval else None
        for step, samples in enumerate(batches):
            step_rng = np.random.default_rng(derive_seed(self.seed, self.epoch, step))
            yield self._make_shard(samples, retrieved, step_rng)

    def _sample_epoch(self, rng: np.random.Generator) -> np.ndarray:
        """Systematic sampling: each sample's count is within one of its expectation."""
        order, count = rng.permutation(len(self.dataset)), len(self) * self.batch_size
        boundaries = self.weights[order].cumsum()[:-1]
        selected = order[boundaries.searchsorted((np.arange(count) + rng.random()) / count)]
        return rng.permutation(selected)


class EvaluationBatchSampler(ShardedBatchSampler):
    """Every sample once, in order. The remainder is distributed, so no batch is too small to shard.

    Args:
        split: The key of this split in `retrieval.queries`.
    """

    def __init__(
        self,
        dataset: FaceDataset,
        batch_size: int,
        retrieval: Retrieval | None,
        rank: int,
        world_size: int,
        *,
        split: str,
    ) -> None:
        super().__init__(dataset, batch_size, retrieval, rank, world_size)
        self.split = split

    def __len__(self) -> int:
        return max(1, len(self.dataset) // self.batch_size)

    def __iter__(self) -> Iterator[BatchIndices]:
        for samples in np.array_split(np.arange(len(self.dataset)), len(self)):
            yield self._make_shard(samples, self._retrieved, None)

    @cached_property
    def _retrieved(self) -> RetrievalResult | None:
        if self.retrieval is None:
            return None
        return self.retrieval.retriever.retrieve_references(self.retrieval.queries[self.split])
