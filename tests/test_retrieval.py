from unittest.mock import Mock

import faiss
import numpy as np
import pytest
import torch

from relage.retrieval.bank import ExclusionGroups, ReferenceBank, compute_query_keys
from relage.retrieval.errors import KernelDensity, Uniform
from relage.retrieval.index import ReferenceIndex
from relage.retrieval.retriever import Queries, Retriever
from relage.settings.model import RetrievalSettings

SETTINGS = RetrievalSettings(method="nearest", pool=12, references=5)


def make_queries(count, seed):
    """Most ages have too few samples for a pool, and a group's keys are close together."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 60, count)
    keys = np.random.default_rng(0).normal(size=(60, 8))[groups] + rng.normal(0, 0.3, (count, 8))
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    return Queries(np.float32(keys), np.float32(rng.gamma(3, 6, count)), groups)


def make_retriever(train, method="nearest", error_limit=0):
    settings = SETTINGS.model_copy(update={"method": method})
    return Retriever(train=train, errors=Uniform(np.zeros(1), error_limit), settings=settings)


def search_by_brute_force(bank, queries, pool_size):
    pools = []
    for key, age, group in zip(*queries, strict=True):
        distances = ((bank.keys - key) ** 2).sum(1)
        order = np.lexsort((distances, np.abs(bank.ages.round() - age)))
        pool = order[bank.groups[order] != group][:pool_size]
        pools.append(pool[distances[pool].argsort()])
    return np.array(pools)


def test_faiss_index_and_reference_bank_match_brute_force():
    train, (keys, ages, groups) = make_queries(600, 1), make_queries(100, 2)
    queries = Queries(keys, ages.round(), groups)
    expected = search_by_brute_force(train, queries, 12)
    np.testing.assert_array_equal(ReferenceIndex(*train).find_nearest(*queries, 12), expected)

    bank = ReferenceBank(600, 8, SETTINGS)
    bank.load_state_dict({"keys": torch.tensor(train.keys), "ages": torch.tensor(train.ages)})
    exclusion = ExclusionGroups(torch.tensor(groups), torch.tensor(train.groups))
    actual = bank(torch.tensor(keys), torch.tensor(queries.ages), exclusion)
    np.testing.assert_array_equal(actual, expected[:, :5])


@pytest.fixture
def fake_gpu_indexes(monkeypatch):
    """Replace FAISS's GPU indexes with CPU ones that enforce the same limit on k."""
    indexes = []

    def copy_to_gpu(resources, device, index):
        def search(keys, k):
            if k > 2048:
                raise RuntimeError("GPU index only supports min/max-K selection up to 2048")
            return index.search(keys, k)

        indexes.append(Mock(search=Mock(side_effect=search)))
        return indexes[-1]

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", Mock(), raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", copy_to_gpu, raising=False)
    return indexes


@pytest.mark.parametrize(("pool_size", "group_size"), [(12, 2500), (2500, 1)])
def test_gpu_search_handles_more_than_2048_candidates(fake_gpu_indexes, pool_size, group_size):
    """The queries' group holds their nearest neighbors, so clamping k would empty the pool."""
    keys = make_queries(5000, 1).keys
    keys = keys[np.argsort(-keys @ keys[0])]
    groups = np.maximum(np.arange(5000) - group_size + 1, 0)
    train = Queries(keys, np.full(5000, 30, np.float32), groups)
    queries = Queries(keys[:1], train.ages[:1], groups[:1])
    actual = ReferenceIndex(*train, gpu=0).find_nearest(*queries, pool_size)
    expected = search_by_brute_force(train, queries, pool_size)
    assert any(index.search.called for index in fake_gpu_indexes)
    assert set(actual[0]) == set(expected[0])
    np.testing.assert_array_equal(actual[:, :12], expected[:, :12])


@pytest.mark.parametrize("method", ["nearest", "random"])
def test_retrieval_excludes_query_group(method):
    train, valid = make_queries(600, 1), make_queries(100, 2)
    retriever = make_retriever(train, method)
    for queries, result in [
        (train, retriever.retrieve_train(np.random.default_rng(0))),
        (valid, retriever.retrieve_references(valid)),
    ]:
        assert (train.groups[result.references] != queries.groups[:, None]).all()
        assert all(len(set(indices)) == 5 for indices in result.references)


def test_random_retrieval_matches_the_age_but_ignores_similarity():
    keys = make_queries(600, 1).keys
    train = Queries(keys, np.float32(30 + np.arange(600) % 2), np.arange(600))
    similarity = {}
    for method in ("nearest", "random"):
        result = make_retriever(train, method).retrieve_train(np.random.default_rng(0))
        assert (train.ages[result.references] == train.ages[:, None]).all()
        similarity[method] = (keys[result.references] * keys[:, None]).sum(-1).mean()
    assert similarity["nearest"] > 0.6
    assert similarity["random"] == pytest.approx((keys @ keys.T).mean(), abs=0.05)


def test_query_keys_depend_on_the_embedding_only_for_nearest_retrieval():
    embeddings = torch.tensor([[3.0, 4.0], [0.0, -2.0]])
    expected = torch.tensor([[0.6, 0.8], [0.0, -1.0]])
    torch.testing.assert_close(compute_query_keys(embeddings, "nearest"), expected)
    torch.testing.assert_close(compute_query_keys(embeddings, "random"), torch.full((2, 16), 0.25))


def test_training_initial_age_is_the_label_plus_a_resampled_error():
    train = make_queries(600, 1)
    train = train._replace(ages=train.ages.round() + 10)
    retriever = make_retriever(train, error_limit=3)
    first, second = (retriever.retrieve_train(np.random.default_rng(seed)) for seed in (0, 1))
    assert set(first.initial_ages - train.ages) == set(range(-3, 4))
    assert (first.initial_ages != second.initial_ages).mean() > 0.7


def test_held_out_retrieval_returns_the_nearest_references_of_the_rounded_estimate():
    train, valid = make_queries(600, 1), make_queries(100, 2)
    result = make_retriever(train, error_limit=3).retrieve_references(valid)
    expected = search_by_brute_force(train, valid._replace(ages=valid.ages.round()), 12)
    np.testing.assert_array_equal(result.initial_ages, valid.ages.round())
    np.testing.assert_array_equal(result.references, expected[:, :5])


def test_kernel_density_matches_the_errors_within_its_limit():
    rng = np.random.default_rng(0)
    samples = KernelDensity(rng.normal(2, 3, 2000), limit=20).sample(20_000, rng)
    assert (samples.mean(), samples.std()) == pytest.approx((2, 3), abs=0.2)
    assert np.abs(KernelDensity(rng.normal(0, 30, 200), limit=20).sample(1000, rng)).max() <= 20
