"""ONNX Runtime and int8, against the same model in PyTorch."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ESTIMATES, ROOT, SYNTHETIC, read_predictions, run_training
from torch import nn

from relage import Predictor, RelageError
from relage.devices import selects_int8
from relage.inference.onnx_backend import OnnxBackend
from relage.nets.onnx_export import ExportError, convert_to_onnx
from relage.nets.quantization import quantize_linear_layers
from relage.onnx_session import create_session
from relage.runs.reader import Run
from relage.settings.model import BackboneSpec, NetworkSpec

CLIP = {"name": "vit_base_patch32_clip_quickgelu_224.openai", "size": 224, "taps": ()}
OTHER = CLIP | {"name": "vit_small_patch16_224"}


@pytest.fixture(autouse=True)
def _cpu_without_bf16(monkeypatch):
    monkeypatch.setattr("relage.inference.backend.has_native_bf16", lambda: False)


def list_estimates(faces):
    return [[getattr(face, name) for name in ESTIMATES] for face in faces]


def test_onnx_backend_matches_pytorch(demo_run):
    paths = list(read_predictions(demo_run, "test")["path"][:11])
    options = {"details": True, "references": {paths[1]: [(paths[0], 30)]}}
    onnx, eager = (Predictor.load(demo_run, device="cpu", precision=p) for p in ("auto", "fp32"))
    assert isinstance(onnx.estimator.backend, OnnxBackend)
    actual, expected = onnx.predict(paths, **options), eager.predict(paths, **options)
    np.testing.assert_allclose(list_estimates(actual), list_estimates(expected), atol=0.01)
    assert [face.reference_count for face in actual[:3]] == [0, 1, 0]
    for name in ("embedding", "reference_ages", "reference_weights"):
        np.testing.assert_allclose(getattr(actual[0], name), getattr(expected[0], name), atol=1e-3)


def test_int8_survives_outlier_channels_and_ignores_the_rest_of_the_batch():
    torch.manual_seed(0)
    network, inputs = nn.Sequential(nn.Linear(256, 64)), torch.randn(6, 5, 256)
    inputs[..., 7] *= 60
    inputs[1:3] *= torch.tensor([0, 1000]).view(2, 1, 1)
    network[0].weight.data[:, 7] /= 60
    expected = network(inputs).detach().numpy()
    quantize_linear_layers(network)
    program = convert_to_onnx(network, {"inputs": inputs}, ["outputs"])
    session = create_session(program.model_proto.SerializeToString(), thread_count=1)
    (together,), (alone,) = (session.run(None, {"inputs": x.numpy()}) for x in (inputs, inputs[:1]))
    np.testing.assert_array_equal(together[:1], alone)
    np.testing.assert_array_equal(together[1], expected[1])
    # Without the rotation, a step of the 255 levels would be as large as a typical input.
    assert np.std(together[3:] - expected[3:]) < 0.07 * np.std(expected[3:])


def test_int8_run_is_reproduced_by_prediction(tmp_path):
    backbone = [
        "backbone.name=test_vit",
        "backbone.size=48",
        "backbone.tune=0",
        "backbone.taps=[-2]",
    ]
    backbone += ["backbone.window={left:0.1,top:0.2,side:0.75,size:32}"]
    recipe = [
        "bar.phases.both.epochs=1",
        "bar.folds=null",
        "dar.rounds=0",
        "trainer.precision=int8",
    ]
    run = run_training(tmp_path / "run", *SYNTHETIC, *backbone, *recipe)
    expected = read_predictions(run, "test")
    assert Run(run).record.hardware["precision"] == "int8"
    int8, fp32 = (
        Predictor.load(run, precision=p).predict(expected["path"]) for p in ("int8", "fp32")
    )
    np.testing.assert_allclose(list_estimates(int8), expected[ESTIMATES], atol=0.005)
    assert 0.001 < np.abs([face.estimate for face in fp32] - expected["estimate"]).mean() < 1

    script = "import sys, relage; relage.Predictor.load(sys.argv[1], precision='int8')"
    script += ".predict(sys.argv[2]); print({'torch', 'pandas', 'scipy'} & set(sys.modules))"
    command = [sys.executable, "-c", script, run, expected["path"].iloc[0]]
    (home := tmp_path / "home").mkdir()
    environment = {"HOME": home, "PYTHONPATH": ROOT, "RELAGE_CACHE": os.environ["RELAGE_CACHE"]}
    assert subprocess.check_output(command, text=True, env=environment) == "set()\n"
    assert not list(home.iterdir())  # ONNX Runtime's telemetry would store an identifier


@pytest.mark.parametrize(
    ("precision", "architecture", "tune", "expected"),
    [
        ("auto", CLIP, 0, True),
        ("auto", CLIP, 3, False),
        ("auto", OTHER, 0, False),
        ("auto", CLIP | {"partners": [NetworkSpec(**OTHER)]}, 0, False),
        ("fp32", CLIP, 0, False),
        ("int8", OTHER, 3, True),
    ],
)
def test_int8_is_the_default_only_where_it_was_measured(precision, architecture, tune, expected):
    assert selects_int8(precision, BackboneSpec(**architecture), tune) is expected


def test_model_without_a_graph_runs_in_pytorch(demo_run, empty_cache, monkeypatch, capsys):
    def fail_export(stage):
        raise ExportError("No such operator.")

    monkeypatch.setattr(
        "relage.inference.graph_stage.PrefixGraphStage.convert_network", fail_export
    )
    assert not isinstance(Predictor.load(demo_run, device="cpu").estimator.backend, OnnxBackend)
    assert "No such operator" in capsys.readouterr().err
    with pytest.raises(RelageError, match="No such operator"):
        Predictor.load(demo_run, precision="int8")


def test_prediction_needs_no_writable_cache(demo_run, synthetic_directory, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RELAGE_CACHE", str(tmp_path / "file" / "cache"))
    (face,) = Predictor.load(demo_run).predict(synthetic_directory / "000001.png")
    assert face.status == "ok"
