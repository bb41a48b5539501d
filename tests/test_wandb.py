import json
import os
import re
import shutil
import socket
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from support import make_csv_overrides, read_metrics, wait_until
from wandb_files import parse_items, read_records, read_table

from relage.reporting.wandb_tracker import open_tracker
from relage.runs.reader import Run
from relage.settings.wandb import WandbSettings

OFFLINE = WandbSettings(mode="offline", project="relage", entity=None)


def append_rows(file, *rows):
    with file.open("a") as stream:
        stream.writelines(f"\n{json.dumps(row)}" for row in rows)


@pytest.fixture
def mock_init(monkeypatch):
    monkeypatch.setattr("wandb.init", init := Mock())
    return init


def test_sweep_logs_one_run_per_job_without_private_data(
    synthetic_directory, tmp_path, run_failing_command
):
    sweep = tmp_path / "sweep"
    overrides = [
        *make_csv_overrides(synthetic_directory / "labels.csv"),
        "wandb.mode=offline",
        "report.charts=true",
    ]
    overrides += ["trainer.log_every_n_steps=5", "bar.phases.both.epochs=1", "wandb.tags=[paper]"]
    overrides += ["dar.rounds=1", "bar.phases.all.lr=0.005,1e30,0.01", f"hydra.sweep.dir={sweep}"]
    run_failing_command("train", "-m", *overrides)
    files = [
        next(sweep.glob(f"{job}wandb/offline-run-*/*.wandb")) for job in ("0/", "1/", "2/", "")
    ]
    *jobs, summary = runs = [read_records(file) for file in files]

    assert len({run["run"][0].run_id for run in runs}) == 4
    (group,) = {run["run"][0].run_group for run in runs}
    assert re.fullmatch("demo-csv-bar.phases.all.lr-[0-9a-f]{6}", group)
    assert all(run["run"][0].tags == ["paper"] for run in runs)
    assert jobs[0]["run"][0].display_name == "bar.phases.all.lr=0.005"
    assert [job["exit"][0].exit_code for job in jobs] == [0, 1, 0]
    for index in (0, 2):
        final = parse_items(item for record in jobs[index]["summary"] for item in record.update)
        assert final["test/mae"] == pytest.approx(read_metrics(sweep / str(index))["test/mae"])
    rows = [parse_items(record.item) for record in jobs[0]["history"]]
    assert [row["dar1/epoch"] for row in rows if "dar1/valid_mae" in row] == [1, 2]
    axes = {metric.name or metric.glob_name: metric.step_metric for metric in jobs[0]["metric"]}
    assert axes.items() >= {"dar1/*": "dar1/step", "dar1/train_loss": "dar1/epoch"}.items()
    step_metrics = ["step_loss", "lr", "grad_norm", "samples_per_second"]
    dar_terms = ["age", "cross_entropy", "mean", "variance", "difference", "reversed"]
    keys = [f"{stage}/{name}" for stage in ("bar-all", "dar1") for name in step_metrics]
    for key in keys + [f"dar1/loss_{term}" for term in dar_terms]:
        steps = [row[f"{key.partition('/')[0]}/step"] for row in rows if key in row]
        assert len(steps) > 2, key
        assert set(np.diff(steps)) == {5}, key
    # The last job reads its first stage from the cache.
    trained, cached = (
        [
            row["bar-both/step_loss"]
            for record in jobs[index]["history"]
            if "bar-both/step_loss" in (row := parse_items(record.item))
        ]
        for index in (0, 2)
    )
    assert trained == cached != []
    metrics = read_table(files[0], jobs[0]["history"][-1], "tables/all_metrics").set_index("metric")
    assert metrics["test"]["mae"] == pytest.approx(read_metrics(sweep / "0")["test/mae"])
    settings = read_table(files[3], summary["history"][0], "tables/settings")
    assert settings["test/mae"][0] == pytest.approx(metrics["test"]["mae"])
    assert not any(run["artifact"] for run in runs)
    assert not any("predictions" in key for row in rows for key in row)

    private = [tmp_path.name, str(tmp_path.parents[1]), "000007.png", "labels.csv"]
    private += [f"{Path.home()}/", os.environ["WANDB_DATA_DIR"]]
    private += [socket.gethostname()] * (len(socket.gethostname()) > 5)
    for file in files:
        for logged in [file, *filter(lambda f: f.is_file(), file.parent.glob("files/**/*"))]:
            assert not [text for text in private if text.encode() in logged.read_bytes()], logged


def test_online_mode_without_a_key_logs_offline(tmp_path, monkeypatch):
    monkeypatch.setattr("wandb.login", Mock(return_value=False))
    with open_tracker(
        OFFLINE.model_copy(update={"mode": "online"}), tmp_path, None, {}, {}
    ) as tracker:
        append_rows(tmp_path / "metrics.jsonl", {"step": 0, "valid_mae": 1.5})
        tracker.log_stage("bar", tmp_path / "metrics.jsonl")
        settings = tracker._run.settings
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert parse_items(read_records(file)["history"][0].item)["bar/valid_mae"] == 1.5
    # An online run sends these, although the offline file does not contain them.
    assert {settings.program, settings.program_abspath, settings.program_relpath} == {"relage"}


def test_only_an_unfinished_job_resumes_its_run(tmp_path, mock_init):
    def run_attempt(is_interrupted, **config):
        with suppress(SystemExit), open_tracker(OFFLINE, tmp_path, None, {}, config):
            if is_interrupted:
                raise SystemExit
        assert mock_init.call_args.kwargs["resume"] == "allow"
        return mock_init.call_args.kwargs["id"]

    first = run_attempt(is_interrupted=True)
    assert run_attempt(is_interrupted=False) == first
    replacement = run_attempt(is_interrupted=True, overwrite=True)
    assert run_attempt(is_interrupted=True, overwrite=True) == replacement
    other_config = run_attempt(is_interrupted=True, seed=1)
    shutil.rmtree(tmp_path / "wandb")  # the same path on another machine
    assert len({first, replacement, other_config, run_attempt(is_interrupted=True, seed=1)}) == 4


def test_rows_arrive_live_and_once_across_a_restart(tmp_path, mock_init, monkeypatch):
    monkeypatch.setattr("relage.reporting.wandb_tracker.POLL_INTERVAL_SECONDS", 0.01)
    file, log = tmp_path / "metrics.jsonl", mock_init.return_value.log

    with (
        suppress(SystemExit),
        open_tracker(OFFLINE, tmp_path, None, {}, {}) as tracker,
        tracker.poll_stage("bar", file),
    ):
        append_rows(file, {"step": 1, "lr": 0.1})
        wait_until(lambda: log.called)
        append_rows(file, {"step": 2, "lr": 0.2})
        with file.open("a") as stream:
            stream.write('\n{"step": 3, "l')
        raise SystemExit
    assert log.call_count == 2
    with open_tracker(OFFLINE, tmp_path, None, {}, {}) as tracker:
        with tracker.poll_stage("bar", file):
            append_rows(file, {"step": 2, "lr": 0.2}, {"step": 3, "lr": 0.3})
        tracker.log_stage("bar", file)
    expected = [{"bar/step": step, "bar/lr": step / 10} for step in (1, 2, 3)]
    assert [call.args[0] for call in log.call_args_list] == expected


def test_later_folds_log_one_point_per_stage(tmp_path, mock_init):
    file = tmp_path / "metrics.jsonl"
    append_rows(file, *({"step": step, "valid_mae": mae} for step, mae in enumerate([5, 3, 4])))
    with open_tracker(OFFLINE, tmp_path, None, {}, {}) as tracker:
        for fold in range(82):
            tracker.log_stage(f"fold{fold}/dar1", file)
    rows = [call.args[0] for call in mock_init.return_value.log.call_args_list]
    assert len(rows) == 5 * 3 + 82
    assert rows[-1] == {"folds/fold": 81, "folds/dar1_valid_mae": 3}


def test_wandb_error_does_not_end_the_job(tmp_path, mock_init, capsys):
    mock_init.return_value.log.side_effect = OSError("connection lost")
    append_rows(file := tmp_path / "metrics.jsonl", {"step": 1, "lr": 0.1})
    with open_tracker(OFFLINE, tmp_path, None, {}, {}) as tracker:
        with tracker.poll_stage("bar", file):
            pass
        tracker.log_stage("bar", file)
    assert capsys.readouterr().err.count("W&B failed") == 1


@pytest.mark.parametrize(
    ("options", "in_sweep", "debug_reason", "expected"),
    [
        ({}, False, None, {"name": "data=csv seed=1", "group": None, "tags": None}),
        (
            {"name": "a", "group": "b", "notes": "c"},
            False,
            None,
            {"name": "a", "group": "b", "notes": "c"},
        ),
        ({"name": "a", "group": "b"}, True, None, {"name": "a seed=1", "group": "b"}),
        ({"tags": ["a"]}, True, "debug=overfit", {"name": "DEBUG seed=1", "tags": ["a", "debug"]}),
    ],
)
def test_run_labels(tmp_path, mock_init, options, in_sweep, debug_reason, expected):
    overrides = {"data": "csv", "data.labels": "alice.csv", "wandb.entity": "alice", "seed": "1"}
    sweep, varying = (tmp_path, {"seed": "1"}) if in_sweep else (None, overrides)
    settings = OFFLINE.model_copy(update=options)
    with open_tracker(
        settings, tmp_path / "0", sweep, varying, {}, overrides=overrides, debug_reason=debug_reason
    ):
        assert mock_init.call_args.kwargs.items() >= expected.items()


def test_opt_ins_log_the_model_and_the_predictions(tmp_path, demo_run):
    run = Run(demo_run)
    hidden_test_run = Run(demo_run)
    hidden_test_run.record.reports_test = False
    settings = OFFLINE.model_copy(update={"log_model": True, "log_predictions": True})
    with open_tracker(settings, tmp_path, None, {}, {}) as tracker:
        tracker.log_private_outputs(run, settings)
        tracker.log_private_outputs(
            hidden_test_run, settings.model_copy(update={"log_model": False})
        )
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = read_records(file)
    (artifact,) = records["artifact"]
    model_files = {file.name for file in (demo_run / "model").iterdir()}
    assert {entry.path for entry in artifact.manifest.contents} == model_files
    table, without_test = (read_table(file, row, "predictions") for row in records["history"])
    assert table["estimate"].tolist() == run.predictions["estimate"][table["row"]].tolist()
    assert len(table) == len(run.predictions)
    assert not {"path", "subject", "group"} & set(table)
    assert set(without_test["split"]) == {"valid", "calibration"}


def test_relative_paths_are_redacted_from_the_name_and_the_config(tmp_path, mock_init):
    overrides = {"head.prior": "alice.npy", "data": "{root:alice}", "logger.save_dir": "alice"}
    public = {"name": "vit_base_patch32_clip_224.openai", "_target_": "my.models.Backbone"}
    config = {
        "backbone": public | {"partners": [{"weights": "alice"}]},
        "head": {"prior": "alice/prior"},
        "data": {"root": "alice"},
    }
    with open_tracker(OFFLINE, tmp_path / "0", tmp_path, overrides | {"seed": "1"}, config):
        name, sent_config = (mock_init.call_args.kwargs[key] for key in ("name", "config"))
    assert "alice" not in f"{name} {sent_config}"
    assert name.endswith(" seed=1")
    assert sent_config["backbone"].items() >= public.items()
