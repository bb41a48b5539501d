"""The packaged files, and their use with a small model in place of the hub's."""

import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
from omegaconf import OmegaConf
from safetensors.numpy import load_file
from support import (
    ROOT,
    SYNTHETIC,
    make_csv_overrides,
    read_metrics,
    read_predictions,
    run_command,
    run_training,
)

import relage
from relage import Predictor, RelageError
from relage.data.lineage import Exposure
from relage.inference import pretrained
from relage.inference.model import AgeModel
from relage.inference.serialization import SavedModel
from relage.inference.spec import ModelSpec
from relage.runs.lineage_file import read_lineage
from relage.settings.base import parse_settings
from relage.settings.data import DataSettings
from relage.settings.training import BackboneSettings

FROZEN = ["backbone.tune=0", "bar.phases.both.epochs=2", "bar.folds=null", "dar.rounds=0"]


@pytest.mark.parametrize("name", pretrained.PRETRAINED_NAMES)
def test_packaged_model_is_small_and_follows_its_recipe(name):
    directory = pretrained.PACKAGED_MODELS / name
    spec = ModelSpec(**json.loads((directory / pretrained.DESCRIPTION).read_text())["spec"])
    config = relage.compose_config([f"experiment={name.replace('-', '_')}"])
    assert spec.architecture == BackboneSettings(**config.backbone).get_architecture()
    assert (spec.refinement, spec.level) == (None, 0.9)
    assert set(load_file(directory / pretrained.HEADS)) == set(AgeModel(spec, None).state_dict())
    assert sum(file.stat().st_size for file in directory.iterdir()) < 3e6


@pytest.mark.parametrize("name", pretrained.PRETRAINED_NAMES)
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("fairface", [Exposure.TRAIN, Exposure.NONE, Exposure.NONE]),
        ("appa_real", [Exposure.NONE, Exposure.VALID, Exposure.NONE]),
        ("utkface", [Exposure.NONE] * 3),
    ],
)
def test_lineage_names_whole_splits(name, data, expected):
    lineage = read_lineage(pretrained.PACKAGED_MODELS / name, 2)
    samples = pd.DataFrame(
        {"split": ["train", "valid", "test"], "subject": None, "group": range(3)}
    )
    settings = parse_settings(
        DataSettings, OmegaConf.to_container(relage.compose_config([f"data={data}"]).data)
    )
    assert {column for column, _ in lineage.hashes} == {"split_hash"}
    assert lineage.find_exposure(samples, settings).tolist() == expected


@pytest.fixture(scope="module")
def source_run(tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("source") / "run", *SYNTHETIC, *FROZEN)


@pytest.fixture
def hub_state(source_run, tmp_path, monkeypatch, empty_cache):
    """Package `source_run` as `pretrained`, and return the backbone that the mock hub serves."""
    saved, create_model = SavedModel.open(source_run), timm.create_model
    script = runpy.run_path(ROOT / "scripts" / "build_pretrained.py")
    script["package_model"](saved, tmp_path / "package" / "pretrained")
    state = saved.load().prefix.tapped.network.state_dict()

    def create_from_hub(name, pretrained, **options):
        network = create_model(name, False, **options)
        if pretrained and not state:
            raise ConnectionError("no route")
        if pretrained:
            network.load_state_dict(state)
        return network

    monkeypatch.setattr(timm, "create_model", create_from_hub)
    monkeypatch.setattr(pretrained, "PACKAGED_MODELS", tmp_path / "package")
    monkeypatch.setattr(pretrained, "fetch_detector_weights", bytes)
    monkeypatch.chdir(tmp_path)
    return state


def test_name_works_wherever_a_run_does(hub_state, source_run, synthetic_directory, tmp_path):
    expected, labels = read_predictions(source_run, "test"), synthetic_directory / "labels.csv"
    faces = Predictor.load("pretrained", precision="fp32").predict(expected["path"])
    np.testing.assert_allclose([face.upper for face in faces], expected["upper"], atol=0.1)
    hub_state.clear()  # all else works offline
    data = ["data=csv", f"data.labels={labels}", "data.align=false", "wandb.mode=disabled"]
    run_command("evaluate", "run=pretrained", *data, "hydra.run.dir=scores")
    assert read_metrics(tmp_path / "scores")["test/count"] == len(pd.read_csv(labels))
    run_command("adapt", "pretrained", labels, "-o", "adapted")
    run_training("continued", *make_csv_overrides(labels), *FROZEN, "init_from=pretrained")
    digests = [SavedModel.open(run).digests for run in ("adapted", "continued", source_run)]
    assert len({each["backbone.safetensors"] for each in digests}) == 1


def test_first_use_names_its_failure(hub_state):
    next(iter(hub_state.values())).add_(1)
    with pytest.raises(RelageError, match="not those that this model was trained on"):
        Predictor.load("pretrained")
    hub_state.clear()
    with pytest.raises(RelageError, match=r"connection to huggingface\.co"):
        Predictor.load("pretrained")


def test_directory_of_the_same_name_wins(demo_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pretrained").mkdir()
    with pytest.raises(RelageError, match="hides the built-in model"):
        SavedModel.open("pretrained")
    shutil.copytree(demo_run / "model", "pretrained/model")
    assert SavedModel.open("pretrained").directory == tmp_path / "pretrained" / "model"
