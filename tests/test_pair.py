from math import log

import pytest
import torch
from torch import nn

from relage.nets.pair import PairComparison, PairNetwork
from relage.settings.model import PairSettings

INITIAL_AGES, REFERENCE_AGES = torch.tensor([30.0]), torch.tensor([[30.0, 34.0]])


def make_settings(**overrides):
    values = {"projection": None, "age_width": 4, "widths": (32,), "scorer_width": 4}
    values |= {"dropout": 0, "max_difference": 20, "residuals": True}
    return PairSettings(**values | overrides)


class Constant(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.values = torch.tensor(values)

    def forward(self, _):
        return self.values


@pytest.mark.parametrize(
    ("residuals", "differences", "estimate"),
    [
        # d = (0.25·−0.5 + 0.25·0 + 0.5·2, 0.5·−1 + 0.25·0.4 + 0.25·1); w = (0.75, 0.25)
        (True, [0.875, -0.15], 0.75 * 30.875 + 0.25 * 33.85),
        (False, [0.25, -0.25], 0.75 * 30.25 + 0.25 * 33.75),
    ],
)
def test_estimate_matches_hand_computed_value(residuals, differences, estimate):
    net = PairNetwork(make_settings(max_difference=1, residuals=residuals), 2)
    net.logits = Constant([[[0, 0, log(2)], [log(2), 0, 0]]])
    net.scorer = Constant([[[log(3)], [0]]])
    if residuals:
        net.residuals = Constant([[[0.5, 0, 1], [0, 0.4, 0]]])
    output = net(torch.zeros(1, 2), torch.zeros(1, 2, 2), INITIAL_AGES, REFERENCE_AGES)
    assert output.differences[0].tolist() == pytest.approx(differences)
    assert output.estimate.item() == pytest.approx(estimate)
    assert output.reversed_differences is None


def test_reversed_differences_equal_a_forward_pass_with_swapped_inputs():
    net = PairNetwork(make_settings(), 2)
    left, right = torch.randn(2, 5, 2)
    left_ages, right_ages = 80 * torch.rand(2, 5)
    output = net(left, right[:, None], left_ages, right_ages[:, None], with_reversed=True)
    swapped = net(right, left[:, None], right_ages, left_ages[:, None])
    torch.testing.assert_close(output.reversed_differences, swapped.differences)


@pytest.mark.parametrize(
    ("sees", "uses_embeddings", "uses_ages"),
    [("faces", True, True), ("ages", False, True), ("nothing", False, False)],
)
def test_ablation_removes_reference_information(sees, uses_embeddings, uses_ages):
    torch.manual_seed(0)
    net = PairNetwork(make_settings(sees=sees), 2)
    query, references = torch.randn(1, 2), torch.randn(2, 2)

    def estimate_age(embeddings, ages):
        return net(query, net.ablate_embeddings(embeddings)[None], INITIAL_AGES, ages).estimate

    baseline = estimate_age(references, REFERENCE_AGES)
    assert (estimate_age(references + 1, REFERENCE_AGES) != baseline) == uses_embeddings
    assert (estimate_age(references, REFERENCE_AGES + 5) != baseline) == uses_ages


def test_shuffled_ablation_permutes_reference_embeddings():
    embeddings = torch.arange(100.0).view(50, 2)
    shuffled = PairNetwork(make_settings(sees="shuffled_faces"), 2).ablate_embeddings(embeddings)
    assert shuffled.tolist() != embeddings.tolist()
    assert sorted(shuffled.tolist()) == embeddings.tolist()


def test_subclass_overrides_apply_to_both_pair_orders():
    class SubtractingNetwork(PairNetwork):
        def compare_pairs(self, left, right):
            hidden, logits, _ = super().compare_pairs(left, right)
            return PairComparison(hidden, logits, left[..., 0] - right[..., 0])

        def weight_references(self, hidden):
            return torch.full(hidden.shape[:2], 1 / hidden.shape[1])

    net = SubtractingNetwork(make_settings(), 1)
    query, references = torch.tensor([[5.0]]), torch.tensor([[[1.0], [7.0]]])
    output = net(query, references, INITIAL_AGES, REFERENCE_AGES, with_reversed=True)
    assert output.estimate.item() == ((30 + 4) + (34 - 2)) / 2
    assert output.reversed_differences.tolist() == [[-4, 2]]
