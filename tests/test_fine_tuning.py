"""Learning rates of a trained backbone, drop path, EMA, and `init_from` with other settings."""

import pytest
import torch
from safetensors.torch import load_file
from support import SYNTHETIC, fit_and_read_history, make_optimization, run_training
from task_cases import make_task, make_task_datamodule
from timm.layers import DropPath

from relage import RelageError
from relage.tasks.bar import BarTask
from relage.tasks.optimization import build_optimizer

HEAD_LR = 2e-4


def make_encoder_task(name, tune, **options):
    encoder = {"architecture": {"name": name, "size": 32, "taps": []}, "tune": tune} | options
    return make_task(BarTask, encoder=encoder, optimization=make_optimization(HEAD_LR))


def get_lrs(task):
    optimizer = build_optimizer(task, task.config.optimization, task.parameter_lrs)
    lrs = {id(each): group["lr"] for group in optimizer.param_groups for each in group["params"]}
    return {name: lrs[id(each)] for name, each in task.named_parameters()}


@pytest.mark.parametrize(
    ("options", "last_lr", "decay"),
    [
        ({"is_pretrained": True}, 3e-5, 0.75),
        ({"is_pretrained": True, "lr": 5e-5, "layer_decay": 0.5}, 5e-5, 0.5),
        ({"is_pretrained": False}, HEAD_LR, 1),
    ],
)
@pytest.mark.parametrize(("tune", "prefix"), [(3, "network"), ("all", "tapped.network")])
def test_transformer_lr_decays_toward_the_input(options, last_lr, decay, tune, prefix):
    lrs = get_lrs(make_encoder_task("vit_tiny_patch16_224", tune, **options))
    blocks = [lrs[f"model.suffix.{prefix}.blocks.{index}.mlp.fc1.weight"] for index in (11, 10, 9)]
    assert blocks == pytest.approx([last_lr * decay**depth for depth in range(3)])
    assert {lr for name, lr in lrs.items() if name.startswith("model.net.")} == {HEAD_LR}


def test_pretrained_convolutional_network_has_the_stage_lr():
    assert set(get_lrs(make_encoder_task("test_resnet", "all", is_pretrained=True)).values()) == {
        HEAD_LR
    }


def test_drop_path_reaches_the_trained_blocks():
    task = make_encoder_task("vit_tiny_patch16_224", 1, drop_path=0.2)
    rates = [layer.drop_prob for layer in task.modules() if isinstance(layer, DropPath)]
    assert rates == pytest.approx([0.2, 0.2])
    with pytest.raises(RelageError, match="no drop path"):
        make_encoder_task("vgg11", "all", drop_path=0.2)


def test_ema_weights_are_validated_saved_and_resumed(tmp_path):
    def train_task(epochs=2):
        torch.manual_seed(0)
        task, weights = make_task(BarTask), []
        weight = task.model.net.trunk[0].weight
        task.on_train_batch_end = lambda *_: weights.append(weight.detach().clone())
        fit_and_read_history(
            task, make_task_datamodule(tmp_path), tmp_path, epochs=epochs, ema_decay=0.8
        )
        return weight.detach(), weights

    saved, weights = train_task()
    expected = weights[0]
    for weight in weights[1:]:
        expected = 0.8 * expected + 0.2 * weight
    torch.testing.assert_close(saved, expected)
    resumed, repeated_weights = train_task()
    assert len(repeated_weights) == len(weights) // 2
    torch.testing.assert_close(resumed, saved, rtol=0, atol=0)


def test_init_from_accepts_another_split_point_head_and_ensemble_size(demo_run, tmp_path):
    changes = ["backbone.tune=0", "head=coral", "bar.members=2", "bar.phases.both.epochs=1"]
    run = run_training(tmp_path, *SYNTHETIC, *changes, "dar.rounds=0", f"init_from={demo_run}")
    source = load_file(demo_run / "model" / "weights.safetensors")
    for key, weight in load_file(run / "model" / "backbone.safetensors").items():
        assert torch.equal(weight, source[f"members.0.suffix.{key}"])


def test_init_from_names_a_different_architecture(demo_run, run_failing_command):
    message = run_failing_command("train", *SYNTHETIC, "backbone.size=64", f"init_from={demo_run}")
    assert "backbone.size is 48" in message
