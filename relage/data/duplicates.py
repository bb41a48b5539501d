"""Clusters of samples that must stay in one split: duplicates, and images of one subject."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import faiss
import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from relage.faces.image_comparison import is_same_image
from relage.faces.perceptual_hash import FACE_HASH_BITS, FINGERPRINT_BITS, MIRROR_MASK

# Hamming distances of face hashes. benchmarks/duplicates.py measures the trade-off.
MAX_CANDIDATE_DISTANCE = 116  # of a pair whose pixels are then compared
MAX_UNVERIFIED_DISTANCE = 100  # of a match, if there are no pixels to compare
# Locality-sensitive hashing: two hashes are compared if they agree on all the sampled bits of
# one table. A pair 80 bits apart does so with probability 0.999, and 100 bits apart with 0.95.
TABLE_COUNT, TABLE_BITS = 256, 20
# These keep the time linear if many hashes are nearly equal, as for the frames of a video.
MAX_BUCKET_NEIGHBORS = 32
MAX_REJECTIONS = 16  # failed pixel comparisons per image

MAX_FINGERPRINT_DISTANCE = 24  # bits; recompression changes about 2
# Fingerprints are compared if they agree on one substring, as any two within 15 bits do.
FINGERPRINT_SUBSTRINGS = 16


def cluster_duplicates(
    face_hashes: Iterable[str], get_thumbnail: Callable[[int], np.ndarray] | None = None
) -> np.ndarray:
    """Return a cluster id for each sample, [samples] int64. Duplicates have equal ids.

    Args:
        face_hashes: Each sample's `face_hash`.
        get_thumbnail: Returns the hashed thumbnail of the sample at an index. Without it, the
            hashes alone decide, and large data sets have some false matches.
    """
    indices, distinct = pd.factorize(pd.Series(list(face_hashes)))
    codes = decode_hashes(distinct)
    first_samples: list[int] = np.unique(indices, return_index=True)[1].tolist()
    verifier = get_thumbnail and _PixelVerifier(codes, lambda i: get_thumbnail(first_samples[i]))
    max_distance = MAX_CANDIDATE_DISTANCE if verifier else MAX_UNVERIFIED_DISTANCE
    cluster_ids = np.arange(len(codes))
    for pairs in _find_bucket_pairs(codes):
        pairs = pairs[:, cluster_ids[pairs[0]] != cluster_ids[pairs[1]]]
        pairs = pairs[:, compute_face_distances(*codes.take(pairs, axis=0)) <= max_distance]
        sources, targets = cluster_ids[verifier.filter_pairs(pairs) if verifier else pairs]
        if len(sources):
            cluster_ids = _label_components(sources, targets, len(codes))[cluster_ids]
    return cluster_ids[indices]


def has_face_match_in(face_hashes: pd.Series, known: Sequence[str]) -> np.ndarray:
    """Return a boolean mask of the `face_hashes` that are duplicates of one in `known`."""
    count = len(face_hashes)
    if not (count and len(known)):
        return np.zeros(count, bool)
    cluster_ids = cluster_duplicates([*face_hashes, *known])
    return np.isin(cluster_ids[:count], cluster_ids[count:])


def has_duplicate_in(fingerprints: pd.Series, known: Sequence[str]) -> np.ndarray:
    """Like `has_face_match_in`, for the whole-image fingerprints that runs of format 1 store."""
    if not (len(fingerprints) and len(known)):
        return np.zeros(len(fingerprints), bool)
    substring_bits = FINGERPRINT_BITS // FINGERPRINT_SUBSTRINGS
    index = faiss.IndexBinaryMultiHash(FINGERPRINT_BITS, FINGERPRINT_SUBSTRINGS, substring_bits)
    index.add(decode_hashes(known))
    offsets, _, _ = index.range_search(decode_hashes(fingerprints), MAX_FINGERPRINT_DISTANCE + 1)
    return np.diff(offsets) > 0


def merge_clusters(*labelings: Iterable[object]) -> np.ndarray:
    """Return cluster ids that join the samples with an equal label in any of the `labelings`.

    Each labeling has one label per sample. A missing label joins nothing.
    """
    representatives = []
    for labels in labelings:
        codes = pd.Series(pd.factorize(pd.Series(list(labels), dtype=object))[0])
        indices = codes.index.to_series()
        representatives.append(indices.groupby(codes).transform("first").where(codes >= 0, indices))
    count = len(representatives[0])
    sources = np.tile(np.arange(count), len(representatives))
    return _label_components(sources, np.concatenate(representatives), count)


def decode_hashes(hashes: Sequence[str] | pd.Series | pd.Index) -> np.ndarray:
    """Convert hex strings of equal length to [hashes, bytes] uint8."""
    return np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8).reshape(len(hashes), -1)


def compute_face_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the Hamming distances of decoded face hashes, or of one's mirror image if smaller.

    Args:
        left: [..., 64] uint8.
        right: [..., 64] uint8, which broadcasts against `left`.
    """
    return np.minimum(*_count_different_bits(left, right))


class _PixelVerifier:
    """Compares the thumbnails of candidate pairs, and remembers the pairs that it rejected."""

    def __init__(self, codes: np.ndarray, get_thumbnail: Callable[[int], np.ndarray]) -> None:
        self.codes, self.get_thumbnail = codes, get_thumbnail
        self.rejected: set[tuple[int, int]] = set()
        self.rejection_counts = np.zeros(len(codes), int)

    def filter_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Return a subset of `pairs`, [2, pairs], that connects the duplicates among them."""
        pairs = pairs[:, self.rejection_counts[pairs].min(0) < MAX_REJECTIONS]
        clusters, accepted = DisjointSet(pairs.ravel().tolist()), []
        for number, (left, right) in enumerate(pairs.T.tolist()):
            if not clusters.connected(left, right) and self._verify_pair(left, right):
                clusters.merge(left, right)
                accepted.append(number)
        return pairs[:, accepted]

    def _verify_pair(self, left: int, right: int) -> bool:
        is_exhausted = self.rejection_counts[[left, right]].min() >= MAX_REJECTIONS
        if is_exhausted or (left, right) in self.rejected:
            return False
        direct, mirrored = _count_different_bits(self.codes[left], self.codes[right])
        thumbnail = self.get_thumbnail(right)
        if is_same_image(self.get_thumbnail(left), thumbnail[:, :: -1 if mirrored < direct else 1]):
            return True
        self.rejected.add((left, right))
        self.rejection_counts[[left, right]] += 1
        return False


def _count_different_bits(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Hamming distances from `left` to `right`, and to the mirror image of `right`."""
    difference = left.view(np.uint64) ^ right.view(np.uint64)
    mirrored = difference ^ MIRROR_MASK.view(np.uint64)
    return np.bitwise_count(difference).sum(-1), np.bitwise_count(mirrored).sum(-1)


def _find_bucket_pairs(codes: np.ndarray) -> Iterator[np.ndarray]:
    """For each hash table, yield [2, pairs] indices of the `codes` that are in one bucket."""
    rng = np.random.default_rng(0)
    bits = np.unpackbits(np.ascontiguousarray(codes.T), axis=0)
    mirror_bits, bit_values = np.unpackbits(MIRROR_MASK), 1 << np.arange(TABLE_BITS)
    for _ in range(TABLE_COUNT):
        sampled = rng.choice(FACE_HASH_BITS, TABLE_BITS, replace=False)
        keys = (bit_values.astype(np.float32) @ bits[sampled]).astype(np.int64)
        keys = np.minimum(keys, keys ^ (bit_values @ mirror_bits[sampled]))  # mirror-invariant
        yield _pair_equal_keys(keys)


def _pair_equal_keys(keys: np.ndarray) -> np.ndarray:
    """Return [2, pairs] indices that pair each key with up to `MAX_BUCKET_NEIGHBORS` equal ones."""
    # Sorting (key, index) as one integer is several times faster than a stable argsort.
    entries = np.sort(keys << 32 | np.arange(len(keys)))
    sorted_keys, order = np.append(entries >> 32, -1), entries & 0xFFFFFFFF
    positions, pairs = np.arange(len(keys)), []
    for offset in range(1, MAX_BUCKET_NEIGHBORS + 1):
        positions = positions[sorted_keys[positions] == sorted_keys[positions + offset]]
        pairs.append([order[positions], order[positions + offset]])
        if not len(positions):
            break
    return np.concatenate(pairs, axis=1)


def _label_components(sources: np.ndarray, targets: np.ndarray, node_count: int) -> np.ndarray:
    edges = (np.ones(len(sources), bool), (sources, targets))
    graph = coo_array(edges, shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)
