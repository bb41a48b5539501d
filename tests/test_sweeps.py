import shutil

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf
from support import ROOT, SYNTHETIC, make_csv_overrides, read_metrics, read_predictions, run_command

from relage.evaluation.comparison import compare_paired_errors
from relage.runs.reader import find_runs

SHORT = [*SYNTHETIC, "bar.phases.all.epochs=1", "dar.schedule.epochs=1", "report.gallery=false"]
GRID_SWEEPS = [f for f in sorted(ROOT.glob("experiments/sweep/*")) if f.stem != "optuna"]
FIRST_JOB_FAILS = [*SHORT, "dar.rounds=0", "bar.phases.all.lr=1e30,1e-2"]


def read_job_counts(directory):
    return pd.read_csv(directory / "results.csv")[["seeds", "failed"]].to_numpy().tolist()


def test_sweep_trains_shared_bar_once_and_has_one_row_per_setting(tmp_path, empty_cache):
    directory = tmp_path / "sweep"
    run_command("train", "sweep=retrieval", *SHORT, "seed=0,1,2", f"hydra.sweep.dir={directory}")
    results = pd.read_csv(directory / "results.csv")
    assert results["retrieval.method"].tolist() == ["nearest", "random"]
    maes = pd.Series([read_metrics(directory / str(job))["test/mae"] for job in range(6)])
    assert results["test/mae"].tolist() == pytest.approx([maes[:3].mean(), maes[3:].mean()])
    assert results["test/mae_std"][0] == pytest.approx(maes[:3].std())
    assert results["difference"][1] == pytest.approx(maes[3:].mean() - maes[:3].mean(), abs=1e-5)
    assert len(list(empty_cache.glob("stages/bar-*"))) == 3

    tables = [read_predictions(directory / str(job), "test") for job in range(6)]
    errors = np.array([(table["estimate"] - table["age"]).abs() for table in tables])
    _, low, high, verdict = compare_paired_errors(errors[3:] - errors[:3], tables[0]["group"])
    assert results["verdict"].tolist() == ["reference", verdict]
    interval = results.loc[1, ["difference_low", "difference_high"]].tolist()
    assert interval == pytest.approx([low, high], abs=0.1 * (high - low))


def test_data_size_sweep_plots_each_metric(tmp_path):
    subset = ["uncertainty=dropout,flipout", "data.fraction=1.0,0.25", "report.charts=auto"]
    run_command("train", "-m", "sweep=data_size", *SHORT, *subset, f"hydra.sweep.dir={tmp_path}")
    assert len(pd.read_csv(tmp_path / "results.csv")) == 4
    assert len(list(tmp_path.glob("figures/*_against_data_size.pdf"))) == 5
    assert not (tmp_path / "0" / "figures").exists()
    run_command("report", tmp_path / "0")
    assert (tmp_path / "0" / "figures" / "training_loss.pdf").is_file()


@pytest.mark.parametrize("file", GRID_SWEEPS, ids=lambda file: file.stem)
def test_each_swept_value_changes_config(file, capsys):
    for key, values in OmegaConf.load(file).hydra.sweeper.params.items():
        configs = set()
        for value in values.split(","):
            run_command(
                "train", "data=fgnet", f"sweep={file.stem}", f"{key}={value}", "--cfg", "job"
            )
            configs.add(capsys.readouterr().out)
        assert len(configs) == len(values.split(","))


@pytest.mark.parametrize(
    "launcher",
    ["hydra.sweeper.max_batch_size=1", "launcher=local", "hydra/launcher=submitit_local"],
)
def test_failed_job_does_not_end_sweep(launcher, tmp_path, run_failing_command):
    overrides = launcher, *FIRST_JOB_FAILS, f"hydra.sweep.dir={tmp_path}"
    assert "1 of 2 jobs failed" in run_failing_command("train", "-m", *overrides)
    assert read_job_counts(tmp_path) == [[0, 1], [1, 0]]
    assert "NaN" in (tmp_path / "0" / "failure.txt").read_text()
    assert "NaN" in (tmp_path / "report.html").read_text()


@pytest.fixture
def earlier_sweep(demo_run, tmp_path):
    """A directory with three finished jobs, the first of which `SYNTHETIC` repeats."""
    for number in range(3):
        shutil.copytree(demo_run, tmp_path / str(number))
    return tmp_path


def test_report_excludes_jobs_of_earlier_sweep(earlier_sweep, capsys):
    run_command("train", "-m", *SYNTHETIC, f"hydra.sweep.dir={earlier_sweep}")
    assert "already finished" in capsys.readouterr().err
    assert [run.directory.name for run in find_runs(earlier_sweep)] == ["0"]
    run_command("report", earlier_sweep)
    assert "1 finished, 0 failed" in capsys.readouterr().err
    assert read_metrics(earlier_sweep / "2") == read_metrics(earlier_sweep / "0")


def test_failed_job_is_not_represented_by_run_that_it_would_replace(
    earlier_sweep, run_failing_command
):
    overrides = "dar.rounds=-1", "overwrite=true", f"hydra.sweep.dir={earlier_sweep}"
    assert "1 of 1 jobs failed" in run_failing_command("train", "-m", *SYNTHETIC, *overrides)
    run_command("report", earlier_sweep)
    assert read_job_counts(earlier_sweep) == [[0, 1]]
    assert (earlier_sweep / "0" / "metrics.json").is_file()


def test_sweep_over_other_finished_runs_is_refused(earlier_sweep, run_failing_command):
    overrides = "seed=0,1", f"hydra.sweep.dir={earlier_sweep}"
    assert "seed=0, not 1" in run_failing_command("train", "-m", *SYNTHETIC, *overrides)
    assert sorted(path.name for path in earlier_sweep.iterdir()) == ["0", "1", "2"]


def test_baselines_omit_conditional_head_for_table_without_gender(
    image_directory, tmp_path, capsys
):
    labels = pd.read_csv(image_directory / "labels.csv")
    labels.drop(columns="gender").to_csv(image_directory / "plain.csv", index=False)
    overrides = [
        *make_csv_overrides(f"{image_directory}/plain.csv,{image_directory}/labels.csv"),
        *("bar.phases.all.epochs=1", "dar.rounds=0", "report.gallery=false", "report.test=false"),
        *("head=conditional", f"hydra.sweep.dir={tmp_path / 'sweep'}"),
    ]
    run_command("train", "sweep=baselines", *overrides)
    assert capsys.readouterr().err.count("plain.csv has no label column 'gender'") == 1
    [run] = find_runs(tmp_path / "sweep")
    assert run.is_finished
    assert run.config["data"]["labels"].endswith("labels.csv")
    assert run.config["head"]["attribute"] == "gender"
    heads = OmegaConf.load(ROOT / "experiments/sweep/baselines.yaml").hydra.sweeper.params.head
    assert "conditional" in heads.split(",")


@pytest.mark.parametrize(
    ("sweep", "expected"), [("sweep=baselines", "has no jobs"), ("-m", "1 of 1 jobs failed")]
)
def test_conditional_head_alone_fails_without_its_column(
    sweep, expected, tmp_path, run_failing_command
):
    overrides = *SHORT, "head=conditional", "head.attribute=absent", f"hydra.sweep.dir={tmp_path}"
    message = run_failing_command("train", sweep, *overrides)
    assert expected in message
    assert "label column 'absent'" in message
