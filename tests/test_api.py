"""The Python interface, and the examples of docs/python.md and docs/extending.md."""

import importlib
import shlex
import signal
import sys

import numpy as np
import pytest
from support import ESTIMATES, SMALL, SYNTHETIC, read_code_blocks, read_predictions, run_command

import relage
from relage.allocator import configure_allocator
from relage.cache.keys import compute_code_digests


def test_train_model_matches_the_command_and_leaves_the_process_alone(
    demo_run, tmp_path, monkeypatch
):
    monkeypatch.setattr("gc.freeze", None)  # as in `configure_allocator`
    configure_allocator.cache_clear()
    arguments, handlers = list(sys.argv), [signal.getsignal(number) for number in signal.Signals]
    run = relage.train_model(
        [*SYNTHETIC, "dar.schedule.epochs=1"], output_directory=tmp_path / "run"
    )
    assert run.predictions["bar_estimate"].equals(read_predictions(demo_run)["bar_estimate"])
    assert (run.output_directory, run.metrics["test/count"]) == (tmp_path / "run", 48)
    assert (sys.argv, [signal.getsignal(number) for number in signal.Signals]) == (
        arguments,
        handlers,
    )

    config = relage.compose_config([f"run={demo_run}", "data=synthetic", *SMALL[3:]], "evaluate")
    config.data.faces = 240
    evaluation = relage.evaluate_model(config, tmp_path / "evaluation")
    expected = read_predictions(demo_run, "test")[ESTIMATES]
    np.testing.assert_allclose(evaluation.predictions[ESTIMATES], expected, atol=0.01)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["data=fgnt"], "Did you mean 'fgnet'?"),
        ("data=fgnet seed=1", "as a list"),
        (["data=fgnet", "sweep=rounds"], "in a loop"),
    ],
)
def test_wrong_overrides_raise_relage_error(overrides, cause):
    with pytest.raises(relage.RelageError, match=cause):
        relage.train_model(overrides)


def test_notebook_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for cell in read_code_blocks("python.md", "python"):
        exec(cell, namespace)
    assert namespace["run"].metrics["test/count"] == len(namespace["ages"]) == 48
    assert type(namespace["bar"]) is relage.UncertaintyTask
    baseline_error = np.abs(namespace["data"].splits["test"].ages - 40).mean()
    for name in ("bar_metrics", "dar_metrics"):
        assert namespace[name]["test_mae"] < 0.6 * baseline_error


def test_reloading_an_edited_module_changes_its_digest(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_in_notebook.py").write_text("VALUE = 1\n")
    module = importlib.import_module("edited_in_notebook")
    digests = compute_code_digests([module.__name__])
    (tmp_path / "edited_in_notebook.py").write_text("VALUE = 22\n")
    assert compute_code_digests([module.__name__]) == digests  # the old code still runs
    importlib.reload(module)
    assert compute_code_digests([module.__name__]) != digests


def test_every_documented_extension_point_is_used(synthetic_directory, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("\n\n".join(read_code_blocks("extending.md", "python")))
    (tmp_path / "mine.yaml").write_text(*read_code_blocks("extending.md", "yaml"))
    (tmp_path / "images").mkdir()
    for line in (synthetic_directory / "labels.csv").read_text().splitlines()[1:]:
        name, age, subject, _, gender = line.split(",")
        (tmp_path / "images" / f"{subject}_{age}_{gender}_{name}").symlink_to(
            synthetic_directory / name
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (command,) = read_code_blocks("extending.md", "sh")
    run_command(*shlex.split(command)[2:], *SMALL[1:], "logger=csv")

    predictor = relage.Predictor.load("run", device="cpu", precision="fp32", trust_code=True)
    classes = {type(module).__name__ for module in predictor.estimator.model.modules()}
    assert {"Laplace", "Patches", "UniformPairs"} <= classes
    test = read_predictions(tmp_path / "run", "test")
    estimates = [face.estimate for face in predictor.predict(test["path"])]
    np.testing.assert_allclose(estimates, test["estimate"], atol=0.01)
    assert set(test["gender"]) == {"female", "male"}
    bar_log, dar_log = (
        (tmp_path / "run/logs" / stage / "version_0/metrics.csv").read_text()
        for stage in ("bar-all", "dar1")
    )
    assert all(name in bar_log for name in ("loss_std", "loss_gap", "weight_norm"))
    assert all(name in dar_log for name in ("loss_symmetry", "weight_entropy", "weight_norm"))
    with pytest.raises(relage.RelageError, match="trust"):
        relage.Predictor.load("run")


def test_conditional_head_trains_on_the_gender_column(tmp_path):
    run = relage.train_model([*SYNTHETIC, "head=conditional", "dar.rounds=0"], tmp_path)
    test = run.test
    assert run.metrics["test/mae"] < (test["age"] - test["age"].median()).abs().mean()
