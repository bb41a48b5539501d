import json

import numpy as np
import pytest
import torch
from ddp_cases import run_one_dar_step
from support import (
    ESTIMATES,
    SYNTHETIC,
    read_metrics,
    read_predictions,
    run_command,
    start_process,
    wait_for_exit,
)

from relage.training.distributed import run_on_ranks
from relage.training.gpu_assignment import select_slot_gpus

needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=needs_two_gpus)])
def test_ddp_matches_single_process_gradients_bank_and_metrics(accelerator, tmp_path):
    for devices in (1, 2):
        (tmp_path / str(devices)).mkdir()
        run_on_ranks(
            devices, "test", run_one_dar_step, tmp_path / str(devices), devices, accelerator
        )
    expected = torch.load(tmp_path / "1" / "rank0.pt")
    assert expected[0].abs().max() > 1e-3
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / "2" / f"rank{rank}.pt"), expected)
    (one,), (two,) = (json.loads((tmp_path / n / "history.json").read_text()) for n in "12")
    assert two == pytest.approx(one, rel=1e-5)


def test_sweep_on_two_devices_completes_every_job(tmp_path):
    sweep = ["-m", *SYNTHETIC, "data=synthetic", "trainer.devices=2", "seed=0,1", "dar.rounds=1"]
    sweep += ["bar.phases.all.min_steps=0", "dar.schedule.min_steps=0"]
    wait_for_exit(start_process("train", *sweep, f"hydra.sweep.dir={tmp_path}"))
    assert sorted(job.parent.name for job in tmp_path.glob("*/job.json")) == ["0", "1"]
    first, second = (read_predictions(tmp_path / job, "test") for job in "01")
    assert first["path"].is_unique
    assert first["path"].equals(second["path"])
    assert not first["estimate"].equals(second["estimate"])
    assert all((tmp_path / job / "model" / "model.json").is_file() for job in "01")


def test_two_devices_match_one_on_odd_sized_evaluation(tmp_path, monkeypatch):
    frozen = ["backbone.tune=0", "bar.phases.both.epochs=1", "dar.rounds=0"]
    run_command("train", *SYNTHETIC, *frozen, f"hydra.run.dir={tmp_path / 'run'}")
    job = [f"run={tmp_path / 'run' / 'model'}", "data=synthetic", "data.faces=301"]
    job += ["trainer.accelerator=cpu", "trainer.precision=fp32", "wandb.mode=disabled"]
    monkeypatch.setattr("relage.pipeline.stages.feature_store.MIN_SAMPLES_FOR_DISTRIBUTED", 0)
    for devices in "12":
        monkeypatch.setenv("RELAGE_CACHE", str(tmp_path / f"cache{devices}"))
        run_command(
            "evaluate", *job, f"trainer.devices={devices}", f"hydra.run.dir={tmp_path / devices}"
        )
    assert read_metrics(tmp_path / "2")["test/count"] % 2 == 1
    assert read_metrics(tmp_path / "2") == pytest.approx(read_metrics(tmp_path / "1"), rel=1e-4)
    one, two = (read_predictions(tmp_path / devices)[ESTIMATES] for devices in "12")
    np.testing.assert_allclose(two, one, atol=1e-3)


def test_parallel_jobs_get_different_gpus():
    assert [select_slot_gpus(slot, 1, ["4", "6"]) for slot in range(3)] == [["4"], ["6"], ["4"]]
    assert select_slot_gpus(1, 2, list("0123")) == ["2", "3"]


def test_stages_on_cached_features_start_no_ranks(tmp_path, monkeypatch):
    monkeypatch.delattr("relage.training.distributed.TCPStore")
    frozen = ["backbone.tune=0", "bar.folds=null", "bar.phases.both.epochs=1", "dar.rounds=1"]
    run_command("train", *SYNTHETIC, *frozen, "trainer.devices=2", f"hydra.run.dir={tmp_path}")
    assert set(json.loads((tmp_path / "run.json").read_text())["folds"][0]["histories"]) >= {
        "bar-both",
        "dar1",
    }
