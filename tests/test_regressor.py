import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from relage.errors import RelageError
from relage.nets.dropout import apply_dropout
from relage.nets.heads.base import AgePrior, Estimate
from relage.nets.regressor import Regressor, decompose_variance
from relage.nets.stochastic import FlipoutLinear
from relage.settings.model import RegressorSpec

STOCHASTIC = "relage.nets.stochastic"
METHODS = {
    "dropout": {"_target_": f"{STOCHASTIC}.Dropout"},
    "dropconnect": {"_target_": f"{STOCHASTIC}.DropConnect", "rate": 0.3},
    "flipout": {"_target_": f"{STOCHASTIC}.Flipout", "prior_std": 1.0, "initial_std": 0.05},
}
HEAD = {"_target_": "relage.nets.heads.regression.Regression", "hidden": 32, "distance": "absolute"}


def make_regressor(method, dropout=0.2):
    spec = RegressorSpec(
        trunk={"widths": [32], "input_dropout": 0, "dropout": dropout},
        head=HEAD,
        uncertainty={"method": method, "samples": 20, "spread_width": 16, "spread_weight": 1},
    )
    return Regressor(spec, 8, AgePrior(40.0, 10.0))


def test_variance_decomposition_matches_hand_computed_values():
    """Two members with two samples each: μ = 20, 22, 24, 30 and σ = 1, 2, 3, 4 years."""
    first = Estimate(torch.tensor([[20.0], [22.0]]), torch.tensor([[1.0], [4.0]]))
    second = Estimate(torch.tensor([[24.0], [30.0]]), torch.tensor([[9.0], [16.0]]))
    expected = [24, 7.5, (16 + 4 + 0 + 36) / 4]
    assert torch.cat(decompose_variance([first, second])).tolist() == expected


def test_flipout_kl_matches_torch_distributions():
    layer = FlipoutLinear(nn.Linear(3, 4), prior_std=0.7, initial_std=0.1)
    nn.init.normal_(layer.log_std)
    expected = kl_divergence(Normal(layer.weight, layer.log_std.exp()), Normal(0, 0.7)).sum()
    torch.testing.assert_close(layer.compute_kl(), expected)


@pytest.mark.parametrize("method", METHODS)
def test_sampling_preserves_batch_norm_statistics_and_is_batch_independent(method):
    net, features = make_regressor(METHODS[method]).eval(), torch.randn(9, 1, 8)
    net.sample_noise()
    initial_state = {name: value.clone() for name, value in net.state_dict().items()}
    batched, single = net.sample(features), net.sample(features[4:5])
    assert batched.mean.shape == (20, 9)
    assert (batched.mean.var(0) > 0).all()
    torch.testing.assert_close(single.mean, batched.mean[:, 4:5])
    torch.testing.assert_close(net.state_dict(), initial_state, rtol=0, atol=0)


def test_dropout_has_the_configured_rate_and_preserves_the_mean():
    torch.manual_seed(0)
    outputs = apply_dropout(torch.ones(333, 333), 0.3, training=True)
    assert ((outputs == 0).float().mean(), outputs.mean()) == pytest.approx((0.3, 1), abs=0.01)


def test_mc_dropout_rejects_a_trunk_without_dropout():
    with pytest.raises(RelageError, match=r"bar\.trunk\.dropout above 0"):
        make_regressor(METHODS["dropout"], dropout=0)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("dropconnect", "rate", 1),
        ("dropconnect", "rate", -0.1),
        ("flipout", "prior_std", 0),
        ("flipout", "initial_std", -1),
    ],
)
def test_invalid_method_option_is_rejected(method, option, value):
    with pytest.raises(RelageError, match=option):
        make_regressor(METHODS[method] | {option: value})
