import shutil

import numpy as np
import pandas as pd
from support import (
    ESTIMATES,
    SAMPLE_COUNT,
    SYNTHETIC,
    read_metrics,
    read_predictions,
    run_command,
    run_training,
)

from relage import Predictor
from relage.csv_io import read_csv
from relage.runs.reader import Run

QUIET = ["trainer.accelerator=cpu", "trainer.precision=fp32", "wandb.mode=disabled"]


def test_evaluate_excludes_and_counts_samples_that_shaped_the_model(
    demo_run, synthetic_directory, tmp_path
):
    data = ["data=csv", f"data.labels={synthetic_directory / 'labels.csv'}", "data.align=false"]
    run_command("evaluate", f"run={demo_run}", *data, *QUIET, f"hydra.run.dir={tmp_path}")
    expected = read_predictions(demo_run, "test")
    np.testing.assert_allclose(
        read_predictions(tmp_path)["estimate"], expected["estimate"], atol=0.01
    )
    assert Run(tmp_path).record.lineage_excluded_count == SAMPLE_COUNT - len(expected)


def test_calibrate_writes_new_model_and_scores_other_subjects(demo_run, tmp_path):
    before = (demo_run / "model" / "model.json").read_bytes()
    job = [f"run={demo_run}", "data=synthetic", "data.faces=900", "calibrate=true", *QUIET]
    run_command("evaluate", *job, "interval.level=0.6", f"hydra.run.dir={tmp_path}")
    test, calibration = (
        read_predictions(tmp_path, "test"),
        read_predictions(tmp_path, "calibration"),
    )
    assert not set(test["subject"]) & set(calibration["subject"])
    assert 0.55 < read_metrics(tmp_path)["test/coverage"] < 0.78
    (face,) = Predictor.load(tmp_path, precision="fp32").predict(test["path"].iloc[0])
    assert abs(face.upper - test["upper"].iloc[0]) < 0.01
    assert (demo_run / "model" / "model.json").read_bytes() == before


def test_check_finds_each_injected_problem(image_directory, tmp_path):
    labels = pd.read_csv(image_directory / "labels.csv")
    labels["split"] = np.where(labels.index < 201, "train", "test")
    labels.loc[[0, 239], "age"] = 5, 50
    labels.to_csv(image_directory / "labels.csv", index=False)
    shutil.copy(image_directory / "000000.png", image_directory / "000239.png")
    (image_directory / "000010.png").unlink()
    (image_directory / "000011.png").write_text("text")
    data = ["data=csv", f"data.labels={image_directory / 'labels.csv'}", "data.align=false"]
    run_command("check", *data, f"hydra.run.dir={tmp_path / 'check'}")
    problems = read_csv(tmp_path / "check" / "problems.csv")
    numbers = problems["path"].str[-10:-4].astype(int)
    found = numbers.groupby(problems["problem"]).agg(set).to_dict()
    assert found["missing file"] == {10}
    assert found["unreadable: not an image"] == {11}
    assert (
        found["duplicates with conflicting ages"] == found["duplicates across splits"] == {0, 239}
    )
    assert found["subjects across splits"] >= set(range(198, 204))


def test_one_split_encodes_only_its_faces(tmp_path, empty_cache):
    frozen = ["backbone.tune=0", "bar.folds=null", "bar.phases.both.epochs=1", "dar.rounds=0"]
    run = run_training(tmp_path / "run", *SYNTHETIC, *frozen)
    shutil.rmtree(empty_cache / "stages")
    job = [f"run={run}", "data=synthetic", SYNTHETIC[-1], "split=test", *SYNTHETIC[3:6]]
    run_command("evaluate", *job, f"hydra.run.dir={tmp_path / 'scores'}")
    actual, expected = (read_predictions(each, "test") for each in (tmp_path / "scores", run))
    (features,) = empty_cache.glob("stages/features-*/features.npy")
    assert len(np.load(features)) == len(expected)
    np.testing.assert_allclose(actual[ESTIMATES], expected[ESTIMATES], atol=1e-3)
