import json

import numpy as np
import pandas as pd
import pytest
from support import SMALL, make_csv_overrides, read_metrics, read_predictions, run_training

from relage import Predictor, compose_config
from relage.cache.stage import StageCache
from relage.commands.hydra_job import resolve_config
from relage.csv_io import read_csv
from relage.data.lineage import Exposure
from relage.pipeline.baseline import make_bar_stage, train_baseline
from relage.pipeline.setup import set_up_training
from relage.reporting.wandb_tracker import Tracker
from relage.runs.lineage_file import read_lineage
from relage.settings.base import parse_settings
from relage.settings.job import TrainSettings

FROZEN = ["backbone.tune=0", "bar.folds=3", "bar.phases.both.epochs=3", "dar.rounds=1"]


@pytest.fixture(scope="module")
def overrides(synthetic_directory):
    return [*make_csv_overrides(synthetic_directory / "labels.csv"), *FROZEN]


@pytest.fixture(scope="module")
def cross_fitted_run(overrides, tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("cross_fitted"), *overrides)


def make_context(overrides, cache, directory):
    settings = parse_settings(TrainSettings, resolve_config(compose_config(overrides)))
    return set_up_training(settings, cache, directory).make_fold_context(0, Tracker())


def test_out_of_fold_errors_replace_the_calibration_split(cross_fitted_run):
    assert set(read_csv(cross_fitted_run / "splits.csv")["split"]) == {"train", "valid", "test"}
    spec = json.loads((cross_fitted_run / "model" / "model.json").read_text())["spec"]
    assert (spec["members"], spec["interval_center"]) == (3, "bar_estimate")
    assert read_metrics(cross_fitted_run)["test/coverage"] > 0.8
    test = read_predictions(cross_fitted_run, "test")
    faces = Predictor.load(cross_fitted_run, precision="fp32").predict(test["path"])
    for column in ("estimate", "lower", "upper"):
        np.testing.assert_allclose([getattr(f, column) for f in faces], test[column], atol=2e-3)


@pytest.mark.parametrize("train_on_valid", [False, True])
def test_each_subject_is_omitted_by_exactly_its_fold(train_on_valid, overrides, tmp_path):
    with StageCache() as cache:
        context = make_context(
            [*overrides, f"bar.train_on_valid={train_on_valid}"], cache, tmp_path
        )
    assert set(context.omitting_folds) == {"train", "valid"} if train_on_valid else {"train"}
    for split, folds in context.omitting_folds.items():
        for fold, member in enumerate(context.member_splits):
            is_seen = np.isin(context.splits[split].cluster_ids, member["train"].cluster_ids)
            np.testing.assert_array_equal(is_seen, folds != fold)
    for member in context.member_splits:
        assert not set(member["train"].cluster_ids) & set(member["valid"].cluster_ids)


def test_label_does_not_reach_its_out_of_fold_estimate(overrides, tmp_path):
    estimates = []
    with StageCache() as cache:
        context = make_context(overrides, cache, tmp_path)
        train = context.splits["train"]
        for _ in range(2):
            estimates.append(context.predict_split(train_baseline(context), "train", train))
            for member in context.member_splits:
                member["train"].ages[member["train"].rows == train.rows[0]] += 30
    is_same_fold = context.omitting_folds["train"] == context.omitting_folds["train"][0]
    is_unchanged = estimates[0]["estimate"] == estimates[1]["estimate"]
    np.testing.assert_array_equal(is_unchanged, is_same_fold)


def test_extra_data_lacks_the_subjects_of_the_omitted_fold(
    overrides, synthetic_directory, tmp_path
):
    extra = f"{{data:csv,labels:'{synthetic_directory / 'labels.csv'}',align:false,use_test:true}}"
    with StageCache() as cache:
        context = make_context([*overrides, f"extra_data=[{extra}]"], cache, tmp_path)
        row_count = len(np.load(context.store.crops.path))
    for fold, member in enumerate(context.member_splits):
        rows, is_trained = member["train"].rows, context.omitting_folds["train"] != fold
        assert set(rows[rows >= row_count] - row_count) == set(
            context.splits["train"].rows[is_trained]
        )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [([], False), (["bar.phases.both.patience=2"], True), (["bar.folds=null"], True)],
)
def test_folds_select_an_epoch_only_with_early_stopping(changes, expected, overrides, tmp_path):
    with StageCache() as cache:
        context = make_context([*overrides, *changes], cache, tmp_path)
        stage = make_bar_stage(context, 0, "both", context.initial.members[0])
    assert stage.inputs.selects_epoch == expected


def test_folds_start_no_ranks(overrides, tmp_path):
    with StageCache() as cache:
        context = make_context([*overrides, "trainer.devices=2"], cache, tmp_path)
        stage = make_bar_stage(context, 0, "both", context.initial.members[0])
    assert (context.store.hardware.devices, stage.inputs.hardware.devices) == (2, 1)


def test_requested_calibration_split_calibrates_the_final_estimate(overrides, tmp_path):
    run = run_training(tmp_path, *overrides, "data.shares.calibration=0.1", "dar.rounds=0")
    assert len(read_predictions(run, "calibration")) >= 24
    assert '"interval_center": "estimate"' in (run / "model" / "model.json").read_text()


def test_validation_is_scored_out_of_fold_when_it_is_trained_on(overrides, tmp_path):
    run = run_training(tmp_path, *overrides, "bar.train_on_valid=true", "dar.rounds=0")
    valid = read_predictions(run, "valid")
    in_sample = pd.Series([face.estimate for face in Predictor.load(run).predict(valid["path"])])
    assert read_metrics(run)["valid/mae"] > (in_sample - valid["age"].to_numpy()).abs().mean()
    assert {exposure for _, exposure in read_lineage(run / "model", 2).hashes} == {Exposure.TRAIN}


def test_init_from_calibrates_on_samples_that_no_ancestor_saw(
    cross_fitted_run, overrides, tmp_path
):
    with StageCache() as cache:
        context = make_context([*overrides, f"init_from={cross_fitted_run}"], cache, tmp_path)
    assert len(context.member_splits) == 3
    assert not context.omitting_folds


def test_train_on_valid_needs_a_frozen_backbone(run_failing_command):
    assert "backbone.tune=0" in run_failing_command("train", *SMALL, "bar.train_on_valid=true")
