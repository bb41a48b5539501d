import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import load_file
from support import (
    ESTIMATES,
    SYNTHETIC,
    make_csv_overrides,
    read_metrics,
    read_predictions,
    run_command,
    run_training,
)

from relage import Predictor
from relage.csv_io import read_csv
from relage.inference.serialization import SavedModel
from relage.nets.augment import to_pixels
from relage.nets.stochastic import StochasticLayer

SMALL_BACKBONE = [
    "data=synthetic",
    "data.faces=240",
    "backbone=tiny",
    "trainer.precision=fp32",
    "wandb.mode=disabled",
]
EXPECTED_METHODS = {  # the stochastic layers, and the number of members
    "dropout": ({"SampledDropout"}, 1),
    "dropconnect": ({"DropConnectLinear"}, 1),
    "flipout": ({"FlipoutLinear"}, 1),
    "ensemble": (set(), 2),
}


def read_histories(run):
    return json.loads((run / "run.json").read_text())["folds"][0]["histories"]


def assert_model_reproduces_predictions(run):
    test = read_predictions(run, "test")
    repeated = Predictor.load(run, device="cpu", precision="fp32", trust_code=True).predict(
        test["path"]
    )
    np.testing.assert_allclose([face.estimate for face in repeated], test["estimate"], atol=0.01)


def test_metrics_follow_from_predictions(demo_run):
    test, metrics = read_predictions(demo_run, "test"), read_metrics(demo_run)
    errors = test["estimate"] - test["age"]
    assert metrics["test/count"] == (read_csv(demo_run / "splits.csv")["split"] == "test").sum()
    assert metrics["test/mae"] == pytest.approx(errors.abs().mean())
    assert metrics["test/coverage"] == test["age"].between(test["lower"], test["upper"]).mean()
    assert test[ESTIMATES].notna().all(axis=None)
    assert test["estimate"].equals(test["round2_estimate"])
    assert metrics["test/mae"] < (test["age"] - test["age"].median()).abs().mean()
    assert OmegaConf.load(demo_run / "config.yaml").data.faces == 240


def test_predictions_are_independent_of_test_labels(image_directory, tmp_path):
    first = run_training(tmp_path / "first", *make_csv_overrides(image_directory / "labels.csv"))
    labels = pd.read_csv(image_directory / "labels.csv")
    is_test = labels["path"].map(lambda name: str(image_directory / name))
    is_test = is_test.isin(read_predictions(first, "test")["path"])
    labels.loc[is_test, ["age", "age_std"]] = 99, 20.0
    labels.to_csv(image_directory / "labels.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELAGE_CACHE", str(tmp_path / "cache"))
        second = run_training(
            tmp_path / "second", *make_csv_overrides(image_directory / "labels.csv")
        )
    assert (read_predictions(second, "test")["age"] == 99).all()
    assert read_predictions(second)[ESTIMATES].equals(read_predictions(first)[ESTIMATES])


def test_cache_hit_matches_miss_and_label_edit_invalidates(image_directory, tmp_path, empty_cache):
    def train_and_list_cache(name):
        table = read_predictions(
            run_training(tmp_path / name, *make_csv_overrides(image_directory / "labels.csv"))
        )
        return table[ESTIMATES], {entry.name for entry in (empty_cache / "stages").iterdir()}

    (cold, built), (warm, reused) = train_and_list_cache("cold"), train_and_list_cache("warm")
    assert warm.equals(cold)
    assert reused == built

    labels = pd.read_csv(image_directory / "labels.csv")
    trained_on = read_csv(tmp_path / "cold" / "splits.csv").query("split == 'train'")["path"]
    labels.loc[labels["path"] == trained_on.iloc[0].rpartition("/")[2], "age"] += 1
    labels.to_csv(image_directory / "labels.csv", index=False)
    edited, after = train_and_list_cache("edited")
    recomputed = {name.partition("-")[0] for name in after - built}
    assert not edited.equals(cold)
    assert {"bar", "dar"} <= recomputed
    assert not {"faces", "backbone"} & recomputed


def test_unusable_files_are_listed_and_special_characters_in_paths_work(image_directory, tmp_path):
    directory = shutil.move(image_directory, tmp_path / "mes données, [2024] (é) & l'été=1")
    (directory / "000003.png").write_bytes(b"not an image")
    (directory / "000004.png").unlink()
    run = run_training(
        directory / "run, [1]", *make_csv_overrides(directory / "labels.csv"), "dar.rounds=0"
    )
    skipped = read_csv(run / "skipped.csv").set_index("path")["reason"].to_dict()
    assert skipped == {
        str(directory / "000003.png"): "unreadable: not an image",
        str(directory / "000004.png"): "missing file",
    }
    assert len(read_csv(run / "splits.csv")) == 238
    assert "1 × missing file" in (run / "report.html").read_text()


def test_finished_run_is_replaced_only_with_overwrite(demo_run, tmp_path, run_failing_command):
    run = shutil.copytree(demo_run, tmp_path / "run")
    before = (run / "predictions.csv").read_bytes()
    run_training(run, *SYNTHETIC)
    assert "overwrite=true" in run_failing_command(
        "train", *SYNTHETIC, "dar.rounds=0", f"hydra.run.dir={run}"
    )
    assert (run / "predictions.csv").read_bytes() == before
    run_training(run, *SYNTHETIC, "dar.rounds=0", "overwrite=true")
    assert "round1_estimate" not in read_predictions(run)


def test_round_without_validation_gain_is_rejected(tmp_path):
    useless = ["dar.keep=if_better", "dar.schedule.lr=3", "dar.schedule.epochs=1"]
    run = run_training(tmp_path, *SYNTHETIC, *useless)
    table = read_predictions(run)
    assert table["estimate"].equals(table["bar_estimate"])
    assert "round2_estimate" not in table
    assert "The DAR did not help" in (run / "report.html").read_text()
    assert_model_reproduces_predictions(run)


def test_folds_are_pooled_and_reproduced_by_their_split_file(tmp_path):
    short = [*SYNTHETIC, "dar.rounds=0", "bar.phases.all.epochs=1"]
    folds = run_training(tmp_path / "folds", *short, "data.folds=3")
    test = read_predictions(folds, "test")
    assert test["path"].is_unique
    assert len(test) == 240
    assert (test.groupby("subject")["fold"].nunique() == 1).all()
    repeated = run_training(
        tmp_path / "repeated", *short, f"data.split_file={folds / 'splits.csv'}"
    )
    assert read_predictions(repeated).equals(read_predictions(folds))


def test_small_calibration_split_gives_no_interval(tmp_path):
    run = run_training(tmp_path, *SYNTHETIC, "dar.rounds=0", "interval.level=0.99")
    assert read_predictions(run)["lower"].isna().all()
    assert "test/coverage" not in read_metrics(run)
    assert "a level of 99% needs 99" in (run / "report.html").read_text()


def test_only_last_blocks_train_with_references_from_bank(tmp_path):
    run = run_training(
        tmp_path, *SYNTHETIC, "backbone.tune=2", "dar.encoder=bank", "retrieval.method=random"
    )
    assert_model_reproduces_predictions(run)
    model = SavedModel.open(run).load()
    initial = load_file(run / "model" / "backbone.safetensors")
    bar, dar = (
        network.suffix.state_dict() for network in (model.members[0], model.refiner.rounds[0])
    )
    convolutions = [key for key in bar if bar[key].ndim == 4]
    assert {key.split(".")[1] for key in convolutions} == {"layer3", "layer4"}
    for key in convolutions:
        assert not torch.equal(bar[key], initial[f"tapped.{key}"])
        assert not torch.equal(dar[key], bar[key])


@pytest.mark.parametrize(
    ("sees", "sees_ages", "embeddings_are"),
    [("shuffled_faces", True, "shuffled"), ("ages", True, "zero"), ("nothing", False, "zero")],
)
def test_ablation_hides_references(sees, sees_ages, embeddings_are, tmp_path):
    run = run_training(tmp_path, *SYNTHETIC, "dar.rounds=1", f"dar.net.sees={sees}")
    assert_model_reproduces_predictions(run)
    predictor = Predictor.load(run, device="cpu", precision="fp32")
    (dar,), features = (
        predictor.estimator.model.refiner.rounds,
        predictor.estimator.model.members[0].encode,
    )
    paths = read_csv(run / "splits.csv").query("split == 'train'")["path"]
    crops = torch.from_numpy(np.concatenate([predictor.crops(path) for path in paths]))
    train_features = features(to_pixels(crops)[:, None])[:, 0]
    if embeddings_are == "zero":
        assert not dar.codes.any()
    else:
        codes = dar.net.embed_features(train_features)
        assert (codes - dar.codes).abs().max() > 0.1
        assert torch.allclose(codes.sort(0).values, dar.codes.sort(0).values, atol=0.01)
    query = train_features[:1], torch.tensor([30.0]), torch.tensor([[0]])
    young, old = (dar(*query, torch.tensor([[age]])).estimate for age in (25.0, 35.0))
    assert (young != old).item() == sees_ages


def test_relative_paper_recipe_runs_every_stage(tmp_path):
    short = [
        "bar.attention_views=2",
        "bar.trunk.widths=[32]",
        "bar.phases.all.epochs=3",
        "bar.phases.all.lr=3e-3",
        "bar.phases.all.min_steps=30",
        "identity.schedule.epochs=3",
        "identity.schedule.lr=1e-2",
        "retrieval.references=2",
        "dar.net.widths=[32,16]",
        "dar.schedule.epochs=3",
        "dar.schedule.lr=3e-3",
        "dar.schedule.min_steps=30",
    ]
    run = run_training(tmp_path, "experiment=relative_paper", *SMALL_BACKBONE, *short)
    stages = read_histories(run)
    assert list(stages) == ["bar-all", "identity", "dar1", "dar2"]
    for name, loss in [
        ("bar-all", "valid_loss"),
        ("identity", "train_loss"),
        ("dar1", "valid_loss"),
    ]:
        assert stages[name][-1][loss] < stages[name][0][loss]
    assert read_predictions(run)["lower"].isna().all()
    assert_model_reproduces_predictions(run)


@pytest.mark.parametrize("method", EXPECTED_METHODS)
def test_each_uncertainty_method_runs_three_phases_and_a_dar(method, tmp_path):
    short = [f"bar.phases.{phase}.epochs=1" for phase in ("mean", "both", "all")]
    short += ["bar.trunk.widths=[32,16]", "stored_views=1", "dar.rounds=1", "dar.schedule.epochs=1"]
    short += ["bar.members=2"] * (method == "ensemble")
    recipe = ["experiment=uncertainty_paper", f"uncertainty={method}", "dar.keep=always"]
    run = run_training(tmp_path, *recipe, *SMALL_BACKBONE, *short)
    assert [name.partition("-")[2] for name in read_histories(run)][:3] == ["mean", "both", "all"]
    assert (read_predictions(run)["epistemic_var"] > 0).all()
    members = SavedModel.open(run).load().members
    layers = {type(layer) for layer in members[0].net.trunk if isinstance(layer, StochasticLayer)}
    assert ({layer.__name__ for layer in layers}, len(members)) == EXPECTED_METHODS[method]
    assert_model_reproduces_predictions(run)


def test_init_from_starts_from_saved_weights(demo_run, tmp_path):
    negligible_training = [
        "dar.rounds=0",
        "bar.phases.all.epochs=1",
        "bar.phases.all.lr=1e-9",
        "seed=1",
    ]
    fresh = run_training(tmp_path / "fresh", *SYNTHETIC, *negligible_training)
    adapted = run_training(
        tmp_path / "adapted", *SYNTHETIC, *negligible_training, f"init_from={demo_run}"
    )
    assert read_metrics(adapted)["test/mae"] < 0.7 * read_metrics(fresh)["test/mae"]


def test_user_experiment_file_works_from_any_directory(tmp_path, monkeypatch):
    (tmp_path / "demo.yaml").write_text("defaults: [demo]\ndar: {rounds: 0}\n")
    monkeypatch.chdir(tmp_path)
    run_command("train", "experiment=demo.yaml", *SYNTHETIC[1:])
    (run,) = (tmp_path / "outputs").iterdir()
    assert list(read_histories(run)) == ["bar-all"]
