import pytest
import torch
from torch.nn import functional as F

from relage.nets import correction
from relage.nets.correction import PersonReferences, compare_with_person, fit_population


def make_population(count, seed=0):
    """The model overestimates the young, and errs along one direction of the descriptors."""
    generator = torch.Generator().manual_seed(seed)
    estimates = 5 + 60 * torch.rand(count, generator=generator)
    descriptors = F.normalize(torch.randn(count, 32, generator=generator), dim=1)
    noise = 2 * torch.randn(count, generator=generator)
    ages = estimates - 5 * (estimates < 30) + 12 * descriptors[:, 0] + noise
    return estimates, descriptors, ages[:, None].expand(-1, 2), torch.arange(count)


def compute_test_error(population_correction):
    estimates, descriptors, bounds, _ = make_population(3000, seed=1)
    return (population_correction(estimates, descriptors) - bounds[:, 0]).abs().mean()


def test_error_falls_with_the_number_of_references():
    errors = [
        compute_test_error(fit_population(*make_population(n)).correction) for n in (30, 300, 2000)
    ]
    assert compute_test_error(lambda estimates, _: estimates) > errors[0] > errors[1] > errors[2]
    assert errors[2] < 1.8  # the noise alone gives 1.6


def test_held_out_estimate_equals_a_fit_without_the_cluster(monkeypatch):
    monkeypatch.setattr(correction, "REWEIGHTING_COUNT", 1)
    *inputs, _ = make_population(40)
    cluster_ids = torch.cat([torch.arange(20) // 4, torch.arange(20, 40)])
    held_out = fit_population(*inputs, cluster_ids).held_out_estimates
    for cluster_id in (1, 25):
        is_out = cluster_ids == cluster_id
        fit = fit_population(*(each[~is_out] for each in (*inputs, cluster_ids)))
        expected = fit.correction(inputs[0][is_out], inputs[1][is_out])
        torch.testing.assert_close(held_out[is_out], expected, atol=1e-3, rtol=0)


def test_second_correction_includes_the_first():
    first = fit_population(*make_population(1000)).correction
    second = fit_population(*make_population(10, seed=2), previous=first).correction
    alone = fit_population(*make_population(10, seed=2)).correction
    assert compute_test_error(second) < 0.8 * compute_test_error(alone)


def test_range_that_contains_the_estimate_corrects_nothing():
    estimates, descriptors, _, cluster_ids = make_population(20)
    bounds = torch.stack([estimates - 1, estimates + 9], dim=1)
    fit = fit_population(estimates, descriptors, bounds, cluster_ids)
    torch.testing.assert_close(fit.correction(estimates, descriptors), estimates)


def compare_with_references(ages, estimates, descriptors):
    references = PersonReferences(
        *(torch.tensor([each]) for each in (ages, estimates, descriptors))
    )
    shift, factor = compare_with_person(torch.tensor([23.0]), torch.tensor([[1.0, 0]]), references)
    return shift.item(), factor.item()


def test_one_reference_gives_the_hand_worked_posterior():
    """At equal estimates and a similarity of 0.6, the covariance is 0.35 + 2.5 × 0.6."""
    weight = 1.85 / 3.85
    expected = 3 * weight, (1 - weight**2) ** 0.5
    assert compare_with_references([26.0], [23.0], [[0.6, 0.8]]) == pytest.approx(expected, 1e-4)


def test_distant_or_mistyped_reference_has_a_bounded_effect():
    near_shift, near_factor = compare_with_references([26.0], [23.0], [[0.6, 0.8]])
    far_shift, far_factor = compare_with_references([63.0], [60.0], [[0.0, 1.0]])
    assert 0 < far_shift < near_shift / 5
    assert near_factor < 0.99 < far_factor < 1
    assert compare_with_references([120.0], [23.0], [[0.6, 0.8]])[0] < 10
