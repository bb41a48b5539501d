"""End-to-end checks of models that are trained on a part of the age range."""

import json

import pandas as pd
import pytest
from support import make_csv_overrides, run_training

from relage import Predictor


@pytest.mark.parametrize("train_query", ["age >= 21", "age <= 30"])
def test_intervals_do_not_exclude_unseen_ages(train_query, image_directory, tmp_path):
    labels = pd.read_csv(image_directory / "labels.csv")
    seen = labels.query(train_query)
    seen.to_csv(image_directory / "subset.csv", index=False)
    overrides = ["dar.rounds=0", "interval.level=0.8"]
    run = run_training(
        tmp_path / "run", *make_csv_overrides(image_directory / "subset.csv"), *overrides
    )
    predictor = Predictor.load((run / "model").copy(tmp_path / "copied_model"))
    lowest, highest = predictor.age_range
    assert seen["age"].min() <= lowest < highest <= seen["age"].max()
    assert json.loads((run / "run.json").read_text())["age_range"] == [lowest, highest]
    unseen = labels.drop(seen.index)
    faces = pd.DataFrame(predictor.predict(image_directory / path for path in unseen["path"]))
    assert len(faces) > 20
    assert unseen["age"].reset_index(drop=True).between(faces["lower"], faces["upper"]).all()
