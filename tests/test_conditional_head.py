from math import log

import pandas as pd
import pytest
import torch
from support import make_csv_overrides
from test_heads import BIN_COUNT, make_head


def make_joint_log_probabilities(batch_size):
    """p(k) = (0.25, 0.75). Class 0 is 20 or 24 at 0.8 and 0.2; class 1 at 0.4 and 0.6.

    The conditional means are 20.8 and 22.4. The mixture is 20 or 24 at 0.5 each, with mean 22.
    """
    outputs = torch.full((batch_size, 2, BIN_COUNT), -60.0)
    outputs[..., [20, 24]] = torch.tensor(
        [[0.25 * 0.8, 0.25 * 0.2], [0.75 * 0.4, 0.75 * 0.6]]
    ).log()
    return outputs


# A sigma of 0.01 makes the target one-hot, so each KL divergence is −log p(20).
MIXTURE_LOSS = -log(0.5) + 2
CLASS_0_LOSS = 2 * (-log(0.8) + 0.8) - 3 * log(0.25)
CLASS_1_LOSS = 2 * (-log(0.4) + 2.4) - 3 * log(0.75)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([0], MIXTURE_LOSS + CLASS_0_LOSS),
        ([1, -1, 0], MIXTURE_LOSS + (CLASS_0_LOSS + CLASS_1_LOSS) / 3),
        ([-1, -1], MIXTURE_LOSS),
    ],
)
def test_loss_matches_hand_computed_value(classes, expected):
    head = make_head("conditional", sigma=0.01, conditional_weight=2, attribute_weight=3)
    outputs, ages = make_joint_log_probabilities(len(classes)), torch.full((len(classes),), 20.0)
    assert head.loss(outputs, ages, gender=torch.tensor(classes)).item() == pytest.approx(expected)


def test_estimate_has_the_moments_of_the_mixture():
    estimate = make_head("conditional").estimate(make_joint_log_probabilities(1))
    assert torch.cat(estimate).tolist() == pytest.approx([22, 4])


def test_head_learns_a_different_age_function_per_class():
    """Age rises with feature 0 in one class and falls in the other one."""
    torch.manual_seed(0)
    features = torch.randn(256, 8)
    classes = (features[:, 1] > 0).long()
    features[:, 1] = 2 * classes - 1
    ages = 40 + 8 * features[:, 0] * features[:, 1]
    head = make_head("conditional", attribute="ethnicity")
    assert head.attributes == ("ethnicity",)
    optimizer = torch.optim.Adam(head.parameters(), 5e-2)
    for _ in range(100):
        optimizer.zero_grad()
        head.loss(head(features), ages, ethnicity=classes).backward()
        optimizer.step()
    outputs = head(features)
    torch.testing.assert_close(outputs.exp().sum((1, 2)), torch.ones(256))
    assert torch.equal(outputs.logsumexp(2).argmax(1), classes)
    assert (head.estimate(outputs).mean - ages).abs().mean() < 1.5  # a constant's MAE is about 6


def test_every_parameter_has_a_gradient_without_class_labels():
    """DDP fails on a step that leaves a parameter unused."""
    head = make_head("conditional")
    loss = head.loss(head(torch.randn(2, 8)), torch.full((2,), 20.0), gender=torch.full((2,), -1))
    loss.backward()
    assert all(parameter.grad.any() for parameter in head.parameters())


def test_more_classes_than_class_count_are_rejected(image_directory, tmp_path, run_failing_command):
    labels = pd.read_csv(file := image_directory / "labels.csv")
    labels.assign(gender=(labels.index % 3).map("abc".__getitem__)).to_csv(file, index=False)
    overrides = [*make_csv_overrides(file), "head=conditional", f"hydra.run.dir={tmp_path / 'run'}"]
    assert "3 distinct values of 'gender'" in run_failing_command("train", *overrides)
