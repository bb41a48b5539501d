import numpy as np
import pytest
import torch
from support import fit_and_read_history, make_datamodule, make_optimization, make_split_labels

from relage.inference.serialization import SavedModel
from relage.nets.backbone import Backbone
from relage.nets.heads.base import AgePrior
from relage.nets.regressor import decompose_variance
from relage.settings.model import RegressorSpec
from relage.tasks.bar import BarConfig
from relage.tasks.uncertainty import UncertaintyTask, compute_std_loss

REGRESSOR = RegressorSpec(
    trunk={"widths": [32], "input_dropout": 0, "dropout": 0},
    head={
        "_target_": "relage.nets.heads.regression.Regression",
        "hidden": 32,
        "distance": "absolute",
    },
    uncertainty={"method": None, "samples": 20, "spread_width": 16, "spread_weight": 1},
)


def make_task(mean_only):
    config = BarConfig(
        feature_dim=8,
        optimization=make_optimization(1e-2),
        regressor=REGRESSOR,
        prior=AgePrior(40.0, 10.0),
        mean_only=mean_only,
    )
    return UncertaintyTask(config)


def test_std_loss_uses_votes_or_else_likelihood():
    stds, errors = torch.tensor([3.0, 2.0]), torch.tensor([9.0, 4.0])
    loss = compute_std_loss(stds, torch.tensor([5.0, torch.nan]), errors)
    assert loss.item() == pytest.approx((2**2 + np.log(2) + 2**2 / 2) / 2)


def test_aleatoric_variance_matches_known_noise_and_epistemic_falls_with_data(tmp_path):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3500, 8))
    noise_stds = np.where(features[:, 1] > 0, 7.0, 3.0)
    ages = 40 + 8 * features[:, 0] + noise_stds * rng.normal(size=3500)
    valid = make_split_labels(range(3000, 3500), ages)

    def train_ensemble(train_size):
        splits = {"train": make_split_labels(range(train_size), ages), "valid": valid}
        datamodule = make_datamodule(tmp_path, features, splits, batch_size=256, min_steps=40)
        samples = []
        for member in range(3):
            torch.manual_seed(member)
            first_phase, second_phase = make_task(mean_only=True), make_task(mean_only=False)
            for task, epochs in [(first_phase, 2), (second_phase, 8)]:
                task.load_state_dict(first_phase.state_dict())
                directory = tmp_path / f"{train_size}-{member}-{epochs}"
                directory.mkdir()
                fit_and_read_history(task, datamodule, directory, epochs=epochs)
            with torch.no_grad():
                inputs = torch.tensor(features[valid.rows, None]).float()
                samples.append(second_phase.model.net.eval().sample(inputs))
        return decompose_variance(samples)

    small, large = train_ensemble(64), train_ensemble(3000)
    noise_feature = features[valid.rows, 1]
    assert large.aleatoric_var[noise_feature > 0.5].mean().item() == pytest.approx(49, rel=0.3)
    assert large.aleatoric_var[noise_feature < -0.5].mean().item() == pytest.approx(9, rel=0.5)
    assert large.epistemic_var.mean() < small.epistemic_var.mean() / 2


def test_age_model_calls_backbone_once_and_is_independent_of_batch(demo_run):
    model, batch_sizes = SavedModel.open(demo_run).load(), []
    for module in model.modules():
        if isinstance(module, Backbone):
            module.register_forward_hook(lambda _, inputs, __: batch_sizes.append(len(inputs[0])))
    crops = torch.randint(0, 255, (7, 48, 48, 3), dtype=torch.uint8)
    batched = model(crops)
    assert batch_sizes == [7]
    torch.testing.assert_close(model(crops[2:3]).estimate, batched.estimate[2:3])


@pytest.mark.parametrize(("has_votes", "expected"), [(True, "valid_loss"), (False, "valid_mae")])
def test_epoch_is_selected_by_the_loss_only_with_votes(has_votes, expected):
    config = BarConfig(
        feature_dim=4, optimization=make_optimization(), regressor=REGRESSOR, has_votes=has_votes
    )
    assert UncertaintyTask(config).monitor == expected
