import html
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf
from scipy import stats
from support import (
    ESTIMATES,
    ROOT,
    SYNTHETIC,
    read_metrics,
    read_predictions,
    run_command,
    run_training,
)

from relage.commands import search
from relage.errors import RelageError
from relage.pipeline import train as train_module
from relage.reporting.parameter_importance import compute_importances
from relage.reporting.search_report import format_repeat_command
from relage.runs.layout import TrialRecord
from relage.runs.reader import Run

SEARCH = [
    *("train", "-m", "sweep=optuna", *SYNTHETIC, "dar.rounds=0", "bar.phases.all.epochs=1"),
    "hydra.sweeper.sampler.n_startup_trials=1",  # the second batch depends on the first's results
]
HOLD_LOCK = """
import pathlib, sys
from relage.runs.writer import RunWriter
with RunWriter(pathlib.Path(sys.argv[1])).lock_directory():
    print("locked", flush=True)
    sys.stdin.read()
"""
FORMAT_1_RUN = ROOT / "tests" / "formats" / "1"


def intercept_trials(monkeypatch, errors):
    """Return the numbers of the trials that train. Those in `errors` raise their error instead."""
    numbers = []

    def train_trial(context, *args, train_job=train_module.train_job):
        numbers.append(number := context.output_directory.name)
        if error := errors.pop(number, None):
            raise error
        return train_job(context, *args)

    monkeypatch.setattr(train_module, "train_job", train_trial)
    return numbers


def test_search_survives_failure_resumes_and_hides_test_scores(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trained = intercept_trials(monkeypatch, {"0": MemoryError(), "3": SystemExit(137)})
    command = *SEARCH, "hydra.sweeper.n_trials=4", "bar.phases.all.lr=interval(1e-3,1e-2)"
    with pytest.raises(SystemExit):
        run_command(*command)
    run_command(*command)
    assert trained == ["0", "1", "2", "3", "3"]

    [directory] = tmp_path.glob("outputs/*")
    results = pd.read_csv(directory / "results.csv")
    maes = {trial: read_metrics(directory / str(trial))["valid/mae"] for trial in (1, 2, 3)}
    best = min(maes, key=maes.get)
    assert results["state"].tolist() == ["failed", "finished", "finished", "finished"]
    assert results["valid/mae"][1:].tolist() == pytest.approx(list(maes.values()))
    assert "memory" in (directory / "0" / "failure.txt").read_text()
    output = capsys.readouterr().err
    assert f"Trial {best}: validation MAE {maes[best]:.3f}" in output
    assert "test samples" not in output

    page = (directory / "report.html").read_text()
    run_command("report", directory)
    assert (directory / "report.html").read_text() == page
    assert str(tmp_path) not in page
    for file in [directory / "results.csv", *directory.glob("*/metrics.json")]:
        assert "test/" not in file.read_text()

    repeat_command = output.rpartition("Repeat")[2].splitlines()[0].strip()
    assert repeat_command in html.unescape(page)
    repeated = run_training(
        tmp_path / "best", *shlex.split(repeat_command)[2:], "report.gallery=false"
    )
    assert read_metrics(repeated)["valid/mae"] == maes[best]
    assert "test/mae" in read_metrics(repeated)


def test_search_without_result_fails_and_retries_its_trials(
    tmp_path, monkeypatch, run_failing_command
):
    trained = intercept_trials(monkeypatch, {"0": MemoryError()})
    command = *SEARCH, "hydra.sweeper.n_trials=1", f"hydra.sweep.dir={tmp_path}"
    assert "1 of 1 jobs failed" in run_failing_command(*command)
    assert OmegaConf.load(tmp_path / "optimization_results.yaml").best_value == np.inf
    run_command(*command, "data.limit=200")
    assert trained == ["0", "0"]
    assert "debug runs are not ranked" in (tmp_path / "report.html").read_text()


def test_search_stops_while_earlier_trial_is_running(tmp_path, run_failing_command):
    # A process never conflicts with its own locks.
    command = [sys.executable, "-c", HOLD_LOCK, tmp_path / "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        overrides = "hydra.sweeper.n_trials=2", f"hydra.sweep.dir={tmp_path}"
        message = run_failing_command(*SEARCH, *overrides)
    assert "Another job is writing" in message
    assert not list(tmp_path.iterdir())


def test_default_directory_depends_on_search_but_not_on_trial_count(
    monkeypatch, run_failing_command
):
    def report_directory(launcher, *args, **kwargs):
        raise RelageError(str(launcher._writer.directory))

    monkeypatch.setattr(search.SearchLauncher, "launch", report_directory)
    directories = [
        run_failing_command(*SEARCH, override)
        for override in ("seed=0", "hydra.sweeper.n_trials=9", "seed=1", "age_balance=0,1")
    ]
    assert directories[0] == directories[1]
    assert len(set(directories)) == 3


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("seed=0,1", "seed is not a hyperparameter"),
        ("age_balance=interval(1,0)", "Optuna failed"),
        ("age_balanse=interval(0,1)", "Did you mean 'age_balance'"),
        ("hydra.sweeper.params=null", "search space is empty"),
        ("hydra.sweeper.storage=sqlite:///study.db", "resumes from its sweep directory"),
        ("hydra.sweeper.direction=maximize", "minimizes valid/mae"),
    ],
)
def test_invalid_search_is_refused(override, expected, run_failing_command):
    assert expected in run_failing_command(*SEARCH, override)


def test_importance_finds_nonmonotonic_and_categorical_effects():
    generator = np.random.default_rng(0)
    parameters = pd.DataFrame(
        {
            "unused": generator.random(40),
            "lr": 10 ** generator.uniform(-4, -2, 40),
            "head": generator.choice(["dldl", "coral"], 40),
            "constant": 1.0,
        }
    )
    objective = (np.log10(parameters["lr"]) + 3) ** 2 + 0.3 * (parameters["head"] == "coral")
    table = compute_importances(parameters, objective).set_index("parameter")
    assert table.index.tolist() == ["lr", "head", "unused"]
    assert (table["p_value"] < 0.05).tolist() == [True, True, False]
    groups = [ranks for _, ranks in objective.rank().groupby(parameters["head"])]
    assert table["p_value"]["head"] == pytest.approx(stats.f_oneway(*groups).pvalue)
    assert compute_importances(parameters[:3], objective[:3]).empty


def test_repeat_command_is_quoted_and_shareable_form_has_no_path():
    arguments = ["+a=[1,2]", "sweep=optuna", "data.labels='Jo Doe/$x.csv'", "wandb.entity=jo"]
    trial = TrialRecord(parameters={"a": "[1,2]"}, arguments=[*arguments, "report.test=false"])
    expected = ["relage", "train", *arguments[2:], "+a=[1,2]", "report.test=true"]
    assert shlex.split(format_repeat_command(trial, redact=False)) == expected
    assert "jo" not in format_repeat_command(trial, redact=True).lower()


def assert_same_predictions(run, expected_run):
    predictions, expected = (read_predictions(r)[ESTIMATES] for r in (run, expected_run))
    pd.testing.assert_frame_equal(predictions, expected)


def compose_config(capsys, *arguments):
    capsys.readouterr()
    run_command(*arguments, "--cfg", "job", "--resolve")
    return OmegaConf.create(capsys.readouterr().out)


def test_repeated_training_has_same_config_and_predictions(demo_run, tmp_path):
    repeated = run_training(tmp_path / "run", f"repeat={demo_run}", "report.gallery=false")
    assert_same_predictions(repeated, demo_run)
    expected = Run(demo_run).config
    expected["report"]["gallery"] = False
    assert Run(repeated).config == expected
    assert Run(repeated).overrides == Run(demo_run).overrides | {"report.gallery": "false"}


def test_repeated_evaluation_has_same_predictions(tmp_path, run_failing_command):
    first, second = tmp_path / "first", tmp_path / "it's (second)"
    overrides = "data=synthetic", "data.faces=100", "wandb.mode=disabled", "report.gallery=false"
    run_command("evaluate", f"run={FORMAT_1_RUN}", *overrides, f"hydra.run.dir={second}")
    run_command("evaluate", f"repeat={second}", f"hydra.run.dir={first}")
    assert_same_predictions(first, second)
    assert "relage evaluate" in run_failing_command("train", f"repeat={first}")


def test_format_1_run_is_repeated_with_defaults_for_later_options(tmp_path):
    repeated = run_training(tmp_path / "repeated", f"repeat={FORMAT_1_RUN}")
    saved = OmegaConf.load(FORMAT_1_RUN / "config.yaml")
    assert OmegaConf.merge(Run(repeated).config, saved) == Run(repeated).config
    assert Run(repeated).config["trainer"]["accumulate_grad_batches"] == 1
    # The stored predictions have the rounding of another CPU, so its command is the reference.
    overrides = [f"{key}={value}" for key, value in Run(FORMAT_1_RUN).overrides.items()]
    assert_same_predictions(repeated, run_training(tmp_path / "original", *overrides))


def test_repeat_takes_overrides_and_inherits_no_permission(tmp_path, capsys):
    run = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    text = (run / "config.yaml").read_text().replace("overwrite: false", "overwrite: true")
    (run / "config.yaml").write_text(text.replace("project: relage", "project: a${b}"))
    overrides = "head=coral", "data=fgnet", "seed=3", "backbone.size=64"
    config = compose_config(capsys, "train", f"repeat={run}", *overrides)
    assert config.head == OmegaConf.load(ROOT / "conf/head/coral.yaml")
    assert (config.data.align, "faces" in config.data) == (True, False)
    assert (config.seed, config.backbone.size, config.backbone.tune) == (3, 64, 3)
    assert not config.overwrite
    assert OmegaConf.to_container(config.wandb)["project"] == "a${b}"


def test_repeat_never_replaces_its_source(tmp_path, run_failing_command):
    run = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    arguments = f"repeat={run}", f"hydra.run.dir={run}", "overwrite=true"
    assert "is an input" in run_failing_command("train", *arguments)
    assert "not a run directory" in run_failing_command("train", f"repeat={tmp_path}")
