"""Trainer arguments, callbacks, loggers and debug modes from the command line."""

import pandas as pd
import pytest
import torch
from support import ESTIMATES, SYNTHETIC, read_metrics, read_predictions, run_training
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb_files import parse_items, read_records

from relage import RelageError
from relage.hardware import Hardware
from relage.runs.reader import Run

SHORT = [*SYNTHETIC, "bar.phases.all.epochs=2", "dar.rounds=1", "dar.schedule.epochs=1"]
SHORT += ["report.gallery=false"]
ALL_STAGES = [*SHORT, "identity.schedule.epochs=1", "dar.encoder=bank"]


def read_csv_log(run, stage):
    return pd.read_csv(run / "logs" / stage / "version_0" / "metrics.csv")


@pytest.mark.parametrize("devices", [1, 2])
def test_arguments_callbacks_and_loggers_reach_every_stage(devices, tmp_path):
    overrides = [
        f"trainer.devices={devices}",
        "trainer.precision=bf16-mixed",
        "trainer.gradient_clip_val=1",
        "trainer.accumulate_grad_batches=2",
        "trainer.log_every_n_steps=2",
        "+trainer.limit_train_batches=4",
        "logger=[tensorboard,csv]",
        "wandb.mode=offline",
        "+callbacks.record._target_=user_code.RecordStages",
        f"+callbacks.record.path={tmp_path / 'stages.txt'}",
        "+callbacks.best._target_=pytorch_lightning.callbacks.ModelCheckpoint",
        "+callbacks.best.monitor=valid_mae",
    ]
    run = run_training(tmp_path / "run", *ALL_STAGES, *overrides)
    records = {
        tuple(line.split()[:3]) for line in (tmp_path / "stages.txt").read_text().splitlines()
    }
    step_counts = {"UncertaintyTask": "4", "IdentityTask": "2", "DarTask": "2"}
    assert records == {
        (task, str(rank), step_counts[task]) for task in step_counts for rank in range(devices)
    }
    wandb_history = read_records(next(run.glob("wandb/offline-run-*/*.wandb")))["history"]
    wandb_keys = {key for record in wandb_history for key in parse_items(record.item)}
    for stage in ("bar-all", "identity", "dar1"):
        assert {f"{stage}/step_loss", f"{stage}/grad_norm", f"{stage}/train_loss"} <= wandb_keys
        events = EventAccumulator(str(run / "logs" / stage / "version_0")).Reload()
        assert {"step_loss", "lr", "grad_norm", "samples_per_second"} <= set(
            events.Tags()["scalars"]
        )
        (logged,) = [pd.read_csv(file) for file in run.glob(f"logs/{stage}/*/metrics.csv")]
        history = Run(run).record.folds[0].histories[stage]
        assert logged["train_loss"].dropna().tolist() == pytest.approx(
            [e["train_loss"] for e in history]
        )
    terms = {"age", "cross_entropy", "mean", "variance", "difference", "reversed"}
    assert {f"loss_{term}" for term in terms} <= set(logged)
    assert len(list(run.glob("logs/*/*/checkpoints/*.ckpt"))) == 2  # the stages that validate


def test_arguments_and_callbacks_miss_the_cache_and_loggers_do_not(tmp_path, empty_cache):
    def train_and_count_entries(name, *overrides):
        run = run_training(tmp_path / name, *SHORT, "dar.rounds=0", *overrides)
        return read_predictions(run)[ESTIMATES], len(list(empty_cache.glob("stages/bar-*")))

    expected, _ = train_and_count_entries("plain")
    estimates, entry_count = train_and_count_entries("logged", "logger=csv")
    assert (estimates.equals(expected), entry_count) == (True, 1)
    assert read_csv_log(tmp_path / "logged", "bar-all")["valid_mae"].count() == 2
    estimates, entry_count = train_and_count_entries("clipped", "trainer.gradient_clip_val=0.01")
    assert (estimates.equals(expected), entry_count) == (False, 2)
    timer = "+callbacks.timer._target_=pytorch_lightning.callbacks.Timer"
    assert train_and_count_entries("timed", timer)[1] == 3


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("+trainer.gradient_clip=1", "Did you mean 'gradient_clip_val'?"),
        ("trainer.gradient_clip_val=abc", "gradient_clip_val"),
        ("+trainer.num_nodes=2", "one node"),
        ("+trainer.strategy=fsdp", "not a kind of ddp"),
        ("trainer.devices=[70]", "distinct GPUs"),
        ("logger=tensorbord", "Did you mean 'tensorboard'?"),
        ("debug=fast", "Did you mean"),
        ("+callbacks.a._target_=pytorch_lightning.callbacks.EarlyStoping", "'EarlyStopping'"),
        ("+callbacks.a._target_=torch.nn.ReLU", "not a subclass of Callback"),
        (
            "+callbacks.a._target_=pytorch_lightning.callbacks.EarlyStopping "
            "+callbacks.a.monitor=valid/mae",
            "Did you mean 'valid_mae'?",
        ),
        ("dar.task._target_=relage.BarTask", "not a subclass of DarTask"),
        ("dar.task._target_=__main__.Task", "Move it to a module"),
        ("dar.loss.distance=hubber", "'huber'"),
        ("head=conditional head.attribute=ethnicity", "label column 'ethnicity'"),
    ],
)
def test_wrong_option_fails_before_any_image_is_aligned(
    overrides, cause, run_failing_command, monkeypatch
):
    monkeypatch.delattr("relage.pipeline.setup.build_manifest")
    assert cause in run_failing_command("train", *SYNTHETIC, *overrides.split())


def test_chosen_gpus_map_to_ranks(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    hardware = Hardware.resolve("auto", (3, 1), "fp32")
    assert [str(hardware.get_device(rank)) for rank in range(hardware.devices)] == [
        "cuda:3",
        "cuda:1",
    ]
    assert Hardware.resolve("gpu", -1, "fp32").devices == 4
    with pytest.raises(RelageError, match="distinct"):
        Hardware.resolve("auto", (1, 1))


def test_fast_dev_run_trains_one_step_per_stage_on_limited_data(tmp_path):
    record = ["+callbacks.record._target_=user_code.RecordStages"]
    record += [f"+callbacks.record.path={tmp_path / 'stages.txt'}"]
    run = run_training(
        tmp_path / "run", *ALL_STAGES, "debug=fast_dev_run", "data.limit=200", *record
    )
    assert [line.split()[2] for line in (tmp_path / "stages.txt").read_text().splitlines()] == [
        "1"
    ] * 3
    assert len(Run(run).splits) == 200
    assert Run(run).record.debug == "debug=fast_dev_run"
    assert "test/mae" in read_metrics(run)


def test_overfit_repeats_one_batch(tmp_path):
    frozen = ["backbone.tune=0", "bar.phases.both.epochs=1", "bar.phases.both.batch_size=8"]
    frozen += ["bar.phases.both.lr=0.03", "bar.trunk.dropout=0", "uncertainty=none", "dar.rounds=0"]
    history = (
        Run(run_training(tmp_path, *SHORT, *frozen, "debug=overfit"))
        .record.folds[0]
        .histories["bar-both"]
    )
    assert len(history) == 40
    assert history[-1]["train_loss"] < 0.15 * history[0]["train_loss"]


def test_profiler_reports_even_if_the_stage_was_cached(tmp_path, caplog):
    for name in ("first", "second"):
        caplog.clear()
        run_training(tmp_path / name, *SHORT, "dar.rounds=0", "debug=profiler")
        assert "run_training_batch" in caplog.text
