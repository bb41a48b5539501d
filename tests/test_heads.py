from math import erf, exp, inf, log, nan, sqrt

import pytest
import torch
from omegaconf import OmegaConf
from support import ROOT

from relage.errors import RelageError
from relage.instantiate import instantiate_subclass
from relage.nets.heads.base import AgePrior, Head

HEAD_CONFIGS = ROOT / "conf" / "head"
AGE = torch.tensor([21.0])
BIN_COUNT = 126


def make_head(name, **overrides):
    config = OmegaConf.to_container(OmegaConf.load(HEAD_CONFIGS / f"{name}.yaml"))
    return instantiate_subclass(Head, config.get("head", config) | overrides, 8, AgePrior())


def make_bimodal_logits():
    """P(21) = 0.25 and P(25) = 0.75, so the mean is 24 and the variance is 3."""
    logits = torch.full((1, BIN_COUNT), -40.0)
    logits[0, [21, 25]] = torch.tensor([0.25, 0.75]).log()
    return logits


@pytest.mark.parametrize(("distance", "expected"), [("squared", 5), ("absolute", 2)])
def test_regression_loss(distance, expected):
    head = make_head("regression", distance=distance)
    assert head.loss(torch.tensor([24.0, 20.0]), torch.tensor([21.0, 21.0])) == expected


def test_expectation_loss_and_estimate():
    head, logits = make_head("expectation"), make_bimodal_logits()
    assert head.loss(logits, AGE).item() == pytest.approx(log(4))
    assert torch.cat(head.estimate(logits)).tolist() == pytest.approx([24, 3])


def test_mean_variance_loss():
    loss = make_head("mean_variance").loss(make_bimodal_logits(), AGE)
    assert loss.item() == pytest.approx(log(4) + 0.2 * 3**2 / 2 + 0.05 * 3)


def test_label_distribution_loss():
    """For a uniform softmax, the KL divergence is log(BIN_COUNT) minus the Gaussian's entropy."""
    entropy = log(2 * sqrt(2 * torch.pi * exp(1)))
    expected = log(BIN_COUNT) - entropy + (62.5 - 21)
    assert make_head("dldl").loss(torch.zeros(1, BIN_COUNT), AGE).item() == pytest.approx(expected)


def test_attention_loss():
    """A residual of 2 on bin 25 moves the estimate from 24 to 25.5."""
    residuals = 2.0 * (torch.arange(BIN_COUNT) == 25)[None]
    outputs = torch.stack([make_bimodal_logits(), residuals], dim=1)
    expected = 4.5**2 + log(4) + 0.2 * 3**2 / 2 + 0.05 * 3
    assert make_head("attention").loss(outputs, AGE).item() == pytest.approx(expected)


def test_coral_loss_and_estimate():
    """Every probability is 0.8. The target is 1 for 21 thresholds and 0 for the other 104."""
    head, outputs = make_head("coral"), torch.full((1, 125), log(4))
    assert head.loss(outputs, AGE).item() == pytest.approx(-21 * log(0.8) - 104 * log(0.2))
    assert head.estimate(outputs).mean.item() == pytest.approx(100)


def test_soft_ranking_loss():
    """Threshold 19.5 has probability 0.8 and target Φ(1.5 / 2). The others have probability 0.5."""
    outputs = log(4) * (torch.arange(125) == 19)[None]
    target = (1 + erf(0.75 / sqrt(2))) / 2
    expected = 124 * log(2) - target * log(0.8) - (1 - target) * log(0.2)
    assert make_head("soft_ranking").loss(outputs, AGE).item() == pytest.approx(expected)


@pytest.mark.parametrize("name", sorted(path.stem for path in HEAD_CONFIGS.iterdir()))
def test_head_learns_age_from_features(name):
    torch.manual_seed(0)
    features, head = torch.randn(128, 2, 8), make_head(name)
    ages = (30 + 12 * features[..., 0].mean(1)).clamp(min=0)
    attributes = dict.fromkeys(head.attributes, (features[..., 1].mean(1) > 0).long())
    optimizer = torch.optim.Adam(head.parameters(), 1e-2)
    for _ in range(150):
        optimizer.zero_grad()
        head.loss(head(head.pool(features)), ages, **attributes).backward()
        optimizer.step()
    mean, variance = head.estimate(head.eval()(head.pool(features)))
    assert (mean - ages).abs().mean() < (ages - ages.median()).abs().mean() * 0.6
    assert (variance >= 0).all()


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("dldl", "sigma", 0),
        ("dldl", "sigma", nan),
        ("dldl", "l1_weight", -1),
        ("dldl", "l1_weight", inf),
        ("soft_ranking", "sigma", -2),
        ("mean_variance", "mean_weight", -0.1),
        ("mean_variance", "variance_weight", -0.1),
        ("regression", "hidden", 0),
        ("regression", "distance", "cubic"),
        ("attention", "layers", 0),
        ("attention", "heads", 0),
        ("attention", "heads", 3),
        ("attention", "mean_weight", -1),
    ],
)
def test_invalid_head_option_is_rejected(name, option, value):
    with pytest.raises(RelageError, match=option):
        make_head(name, **{option: value})
