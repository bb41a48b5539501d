"""Reference search for training, with exact FAISS indexes that are partitioned by age."""

from typing import NamedTuple

import faiss
import numpy as np

from relage.retrieval.bank import YEAR_PENALTY

MAX_GPU_NEIGHBORS = 2048  # the largest k that a FAISS GPU index accepts
GPU_SCRATCH_BYTES = 128 * 2**20  # FAISS's default would take memory that training needs


class _Shard(NamedTuple):
    """References of one rounded age."""

    age: float
    reference_indices: np.ndarray
    faiss_index: faiss.Index


class ReferenceIndex:
    """Finds each query's pool of reference candidates.

    Args:
        keys: The references' unit-norm keys, float32 `[reference_count, key_dim]`.
        ages: Their ages in years, `[reference_count]`.
        groups: Their subject and duplicate cluster IDs, `[reference_count]`.
        gpu: The CUDA device to search on, if FAISS supports one. None selects the CPU.
    """

    def __init__(
        self, keys: np.ndarray, ages: np.ndarray, groups: np.ndarray, gpu: int | None = None
    ) -> None:
        self.groups = groups
        self._group_sizes = np.bincount(groups)
        rounded_ages = ages.round()
        self._ages, self._counts = np.unique(rounded_ages, return_counts=True)
        self._gpu_resources = None
        shard_size = len(keys)
        if gpu is not None and faiss.get_num_gpus():
            self._gpu_resources = faiss.StandardGpuResources()
            self._gpu_resources.setTempMemory(GPU_SCRATCH_BYTES)
            shard_size = MAX_GPU_NEIGHBORS  # k never exceeds a shard's size
        self._shards = []
        for age in self._ages:
            members = np.flatnonzero(rounded_ages == age)
            for indices in np.split(members, range(shard_size, len(members), shard_size)):
                self._shards.append(_Shard(age, indices, self._build_index(keys[indices], gpu)))

    def _build_index(self, keys: np.ndarray, gpu: int | None) -> faiss.Index:
        index = faiss.IndexFlatL2(keys.shape[1])
        index.add(keys)
        if gpu is None or self._gpu_resources is None:
            return index
        return faiss.index_cpu_to_gpu(self._gpu_resources, gpu, index)

    def find_nearest(
        self, keys: np.ndarray, ages: np.ndarray, groups: np.ndarray, pool_size: int
    ) -> np.ndarray:
        """Return the nearest references of each query's age, then of the closest ages.

        Args:
            keys: The queries' keys, `[query_count, key_dim]`.
            ages: The initial estimates â in whole years, `[query_count]`.
            groups: The queries' cluster IDs. References in a query's cluster are excluded.
            pool_size: P, the number of references per query.

        Returns:
            Reference indices, `[query_count, pool_size]`, sorted by distance.
        """
        pools = np.empty((len(keys), pool_size), np.int64)
        for age in np.unique(ages):
            queries = np.flatnonzero(ages == age)
            pools[queries] = self._search_age(keys[queries], age, groups[queries], pool_size)
        return pools

    def _search_age(
        self, keys: np.ndarray, age: int, groups: np.ndarray, pool_size: int
    ) -> np.ndarray:
        indexed_groups = groups[(groups >= 0) & (groups < len(self._group_sizes))]
        min_candidates = pool_size + int(self._group_sizes[indexed_groups].max(initial=0))
        max_age_gap = self._find_max_age_gap(age, min_candidates)

        results = []
        for shard in self._shards:
            if (age_gap := abs(shard.age - age)) <= max_age_gap:
                neighbor_count = min(min_candidates, len(shard.reference_indices))
                distances, neighbors = shard.faiss_index.search(keys, neighbor_count)
                costs = distances + YEAR_PENALTY * age_gap
                results.append((shard.reference_indices[neighbors], distances, costs))
        indices, distances, costs = (np.hstack(parts) for parts in zip(*results, strict=True))
        costs[self.groups[indices] == groups[:, None]] = np.inf

        pool = np.argsort(costs, axis=1, kind="stable")[:, :pool_size]
        order = np.take_along_axis(distances, pool, 1).argsort(axis=1, kind="stable")
        return np.take_along_axis(indices, np.take_along_axis(pool, order, 1), 1)

    def _find_max_age_gap(self, age: int, min_candidates: int) -> float:
        """Return the least radius around `age` that holds `min_candidates` references, or all."""
        age_gaps = np.abs(self._ages - age)
        order = np.argsort(age_gaps)
        last = int(np.searchsorted(self._counts[order].cumsum(), min_candidates))
        return age_gaps[order[min(last, len(order) - 1)]]
