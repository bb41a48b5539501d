import json
import re
import shutil
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import (
    ESTIMATES,
    ROOT,
    SYNTHETIC,
    read_code_blocks,
    read_predictions,
    run_command,
    run_training,
)

from relage import Predictor, RelageError
from relage.constants import MAX_AGE
from relage.data.synthetic import render_face
from relage.inference.serialization import SavedModel

FORMATS = sorted((ROOT / "tests" / "formats").iterdir())
FROZEN = ["backbone.tune=0", "bar.phases.both.epochs=1", "dar.rounds=0"]
EXTERNAL_MODULE = """
from relage.nets.heads.dldl import LabelDistribution

class ExternalHead(LabelDistribution):
    pass
"""


@pytest.fixture
def model_directory(tmp_path):
    """A format 1 model, copied without its run."""
    return shutil.copytree(FORMATS[0] / "model", tmp_path / "model")


def edit_description(model_directory, key, value):
    file = model_directory / "model.json"
    description, (*parents, name) = json.loads(file.read_text()), key.split(".")
    reduce(dict.get, parents, description)[name] = value
    file.write_text(json.dumps(description))


@pytest.mark.parametrize("run", FORMATS, ids=lambda run: run.name)
def test_every_format_predicts_and_reports(run, tmp_path, capsys):
    images = [render_face(0, age, np.random.default_rng(0)) for age in (10, 40, 70)]
    faces = Predictor.load(run, device="cpu", precision="fp32").predict(images)
    expected = json.loads((run / "expected.json").read_text())
    if run.name == "1":  # recorded without an age range; 94.2 is above the oldest training sample
        expected["upper"][2] = MAX_AGE
    for name in ESTIMATES:
        assert [getattr(face, name) for face in faces] == pytest.approx(expected[name], abs=0.02)
    run_command("report", run, "-o", tmp_path)
    mae = json.loads((run / "metrics.json").read_text())["test/mae"]
    assert f"MAE {mae:.2f} years" in capsys.readouterr().err


def test_format_1_recovers_its_age_range_from_the_splits_or_the_bank(model_directory):
    saved = SavedModel.open(model_directory)
    reference_ages = saved.load().refiner.bank.ages
    assert saved.format_version == 1
    assert saved.spec.age_range == (reference_ages.min(), reference_ages.max())
    rows = [f"train,0,{age}\ncalibration,0,{age + 5}\n" for age in range(21, 41)]
    (model_directory.parent / "splits.csv").write_text("".join(["split,fold,age\n", *rows]))
    assert SavedModel.open(model_directory).spec.age_range == (26, 40)


def test_truncated_model_is_rejected(model_directory):
    weights = model_directory / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(RelageError, match="truncated"):
        Predictor.load(model_directory)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format_version", 99, "format 99.*Upgrade"),
        ("format_version", "1", "damaged"),
        ("digests", None, "damaged"),
        ("spec.members", 10**9, "members"),
        ("spec.members", 2, "edited"),
        ("spec.views", 99, "edited"),
        ("spec.feature_width", 7, "edited"),
        ("spec.refinement.retrieval.pool", 999, "edited"),
        ("spec.age_range", [80, 20], "age_range"),
        ("spec.regressor.head", {}, "edited"),
        ("spec.architecture.name", "hf-hub:someone/model", "timm has no backbone"),
        ("spec.architecture.name", "local-dir:directory", "timm has no backbone"),
    ],
)
def test_edited_description_gives_a_short_error(key, value, message, demo_run, tmp_path):
    model_directory = shutil.copytree(demo_run / "model", tmp_path / "model")
    edit_description(model_directory, key, value)
    with pytest.raises(RelageError, match=rf"model\.json.*{message}"):
        SavedModel.open(model_directory)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("spec.regressor.head._target_", "external_head.ExternalHead"),
        ("spec.regressor.head._target_", "relage.nets.backbone.timm.models.ResNet"),
        ("spec.regressor.head._target_", "relage.nets.backbone.Path"),
        ("spec.regressor.uncertainty.method._target_", "external_head.ExternalHead"),
        ("spec.architecture.custom", {"_target_": "external_head.ExternalHead"}),
        (
            "spec.architecture.partners",
            [{"name": "", "size": 48, "taps": [], "custom": {"_target_": "external_head.Net"}}],
        ),
    ],
)
def test_external_target_is_not_imported(key, value, model_directory, tmp_path, monkeypatch):
    (tmp_path / "external_head.py").write_text(EXTERNAL_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    edit_description(model_directory, key, value)
    with pytest.raises(RelageError, match="--trust-code"):
        Predictor.load(model_directory)
    assert "external_head" not in sys.modules


def test_trust_code_allows_an_external_head(
    model_directory, synthetic_directory, tmp_path, monkeypatch, run_failing_command
):
    image_file = synthetic_directory / "000001.png"
    expected = Predictor.load(model_directory, precision="fp32").predict(image_file)
    (tmp_path / "trusted_head.py").write_text(EXTERNAL_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    edit_description(model_directory, "spec.regressor.head._target_", "trusted_head.ExternalHead")
    assert "--trust-code" in run_failing_command("predict", model_directory, image_file)
    assert "--trust-code" in run_failing_command("export", model_directory, "-o", tmp_path / "x")
    run_command("predict", model_directory, image_file, "--trust-code")
    assert (
        Predictor.load(model_directory, trust_code=True, precision="fp32").predict(image_file)
        == expected
    )


def test_model_holds_no_file_name_or_subject(demo_run):
    files = list((demo_run / "model").iterdir())
    assert {file.suffix for file in files} == {".json", ".safetensors"}
    for text in (".png", '"s17"', demo_run.parents[1].name):
        assert not any(text.encode() in file.read_bytes() for file in files)


def test_runs_hard_link_a_frozen_backbone(tmp_path):
    first_run = run_training(tmp_path / "first", *SYNTHETIC, *FROZEN)
    second_run = run_training(tmp_path / "second", *SYNTHETIC, *FROZEN, "head=coral")
    backbone = "model/backbone.safetensors"
    assert (first_run / backbone).samefile(second_run / backbone)
    shutil.rmtree(first_run)
    expected = read_predictions(second_run, "test")
    faces = Predictor.load(second_run, precision="fp32").predict(expected["path"])
    np.testing.assert_allclose([face.estimate for face in faces], expected["estimate"], atol=0.01)


def test_best_recipe_predicts_and_exports(tmp_path):
    overrides = ["backbone.name=test_resnet", "backbone.size=48", "backbone.pretrained=false"]
    overrides += ["backbone.partners=[{name:test_vit,size:32,taps:[1],remove:[blocks.5]}]"]
    run = run_training(
        tmp_path / "run", "experiment=best", "data=synthetic", *SYNTHETIC[3:], *overrides
    )
    run_command("export", run, "-o", tmp_path / "model.onnx")
    expected, predictor = read_predictions(run, "test"), Predictor.load(run, precision="fp32")
    crops = np.concatenate([predictor.crops(path) for path in expected["path"]])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    outputs = session.run(ESTIMATES, {"crops": crops})
    np.testing.assert_allclose(np.transpose(outputs), expected[ESTIMATES], atol=0.01)
    estimates = [face.estimate for face in predictor.predict(expected["path"])]
    np.testing.assert_allclose(estimates, expected["estimate"], atol=0.01)


def test_onnx_matches_predictor_at_any_batch_size(demo_run, tmp_path, monkeypatch, capsys):
    # Above this size, as with the best recipe, torch would write the weights to a second file.
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 0)
    onnx_file = tmp_path / "model.onnx"
    run_command("export", demo_run, "-o", onnx_file)
    assert list(tmp_path.iterdir()) == [onnx_file]
    assert onnx_file.stat().st_mode & 0o777 == 0o600
    assert str(ROOT).encode() not in onnx_file.read_bytes()
    session = onnxruntime.InferenceSession(onnx_file)
    expected = read_predictions(demo_run, "test")
    predictor = Predictor.load(demo_run, precision="fp32")
    images = [Image.open(path) for path in expected["path"]]
    images += [image.convert("L") for image in images]  # their quality factor is above 1
    crops = np.concatenate([predictor.crops(image) for image in images])
    rows = np.array([[getattr(f, name) for name in ESTIMATES] for f in predictor.predict(images)])
    assert (rows[:, ESTIMATES.index("upper")] == MAX_AGE).any()
    for count in (1, len(crops)):
        outputs = session.run(ESTIMATES, {"crops": crops[:count]})
        np.testing.assert_allclose(np.transpose(outputs), rows[:count], atol=0.01, rtol=1e-4)

    monkeypatch.chdir(tmp_path)
    Path("run").symlink_to(demo_run)
    shutil.copy(expected["path"].iloc[0], "photo.png")
    capsys.readouterr()
    for example in read_code_blocks("models.md", "python"):
        exec(example)
        estimate = float(re.search(r"\d+\.\d+", capsys.readouterr().out)[0])
        assert estimate == pytest.approx(expected["estimate"].iloc[0], abs=0.5)
