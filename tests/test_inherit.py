import shutil

import pytest
from omegaconf import OmegaConf
from support import ROOT, SAMPLE_COUNT, run_training

from relage import RelageError, compose_config

FORMAT_1_RUN = ROOT / "tests" / "formats" / "1"


def compose_from(run, *overrides):
    return compose_config(["data=synthetic", f"init_from={run}", *overrides])


@pytest.fixture
def edited_run(demo_run, tmp_path):
    def edit_config(key, value):
        run = shutil.copytree(demo_run, tmp_path / "edited")
        config = OmegaConf.load(run / "config.yaml")
        OmegaConf.update(config, key, value, merge=False)
        OmegaConf.save(config, run / "config.yaml")
        return run

    return edit_config


def test_command_needs_no_option_of_the_saved_run(demo_run, tmp_path):
    options = [f"data.faces={SAMPLE_COUNT}", "wandb.mode=disabled", "dar.rounds=0"]
    run = run_training(tmp_path, "data=synthetic", f"init_from={demo_run}", *options)
    config, saved = (OmegaConf.load(each / "config.yaml") for each in (run, demo_run))
    assert (config.backbone, config.bar, config.augment) == (
        saved.backbone,
        saved.bar,
        saved.augment,
    )
    assert (config.dar.rounds, config.dar.net) == (0, saved.dar.net)


def test_override_wins_even_if_it_equals_the_default(demo_run):
    config = compose_from(demo_run, "backbone.tune=0", "bar.phases.all.lr=2e-4", "head=coral")
    assert (config.backbone.tune, config.bar.phases.all.lr) == (0, 2e-4)
    assert config.head == {"_target_": "relage.nets.heads.coral.Coral"}
    assert (config.backbone.size, config.bar.phases.all.epochs) == (48, 3)


def test_model_without_its_run_supplies_the_architecture(demo_run, tmp_path):
    config = compose_from(shutil.copytree(demo_run / "model", tmp_path / "copy"))
    assert (config.backbone.tune, config.bar.trunk.widths) == ("all", [64])
    assert config.bar.phases.all.epochs == 10


def test_format_1_run_gets_the_defaults_of_later_options():
    config = compose_from(FORMAT_1_RUN)
    assert config.backbone.name == OmegaConf.load(FORMAT_1_RUN / "config.yaml").backbone.name
    assert (config.backbone.tap_region, config.bar.folds) == (None, 5)


def test_another_class_keeps_only_its_options(edited_run):
    run = edited_run("optimizer", {"_target_": "torch.optim.Adam", "eps": 0.1})
    assert compose_from(run).optimizer == {"_target_": "torch.optim.Adam", "eps": 0.1}
    assert compose_from(run, "optimizer.weight_decay=0.5").optimizer.weight_decay == 0.5


@pytest.mark.parametrize("key", ["optimizer", "dar.task", "optimizer.nested"])
def test_saved_target_outside_relage_needs_trust(key, edited_run):
    run = edited_run(key, {"_target_": "user_code.Unknown"})
    with pytest.raises(RelageError, match="trust_code=true"):
        compose_from(run)
    assert (
        OmegaConf.select(compose_from(run, "trust_code=true"), key)._target_ == "user_code.Unknown"
    )
