import errno
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support import (
    ESTIMATES,
    SYNTHETIC,
    read_predictions,
    run_training,
    start_process,
    wait_for_exit,
    wait_until,
)

from relage.atomic_io import TEMP_NAME
from relage.cache.arrays import write_array_rows
from relage.cache.stage import CachedFile, StageCache
from relage.data.sampler import TrainingBatchSampler
from relage.hardware import Hardware
from relage.nets.backbone import Backbone
from relage.nets.weights import save_weights
from relage.pipeline.stages.backbone import BackboneArtifact
from relage.pipeline.stages.features import ExtractFeaturesStage, View
from relage.settings.model import BackboneSpec

LONGER = [*SYNTHETIC, "bar.phases.all.epochs=10", "dar.rounds=1"]


def list_checkpoints(cache):
    return list(cache.glob("stages/bar-*.partial/last.ckpt"))


def list_children(process):
    files = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for file in files for pid in file.read_text().split()]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def zero_row(file, row):
    np.load(file, mmap_mode="r+")[row] = 0


@pytest.fixture(scope="module")
def uninterrupted_predictions(tmp_path_factory):
    return read_predictions(run_training(tmp_path_factory.mktemp("uninterrupted"), *LONGER))[
        ESTIMATES
    ]


@pytest.mark.xdist_group("uninterrupted")
@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_resumed_run_matches_uninterrupted_run(
    signal_number, status, uninterrupted_predictions, empty_cache, tmp_path, monkeypatch
):
    process = start_process("train", *LONGER, f"hydra.run.dir={tmp_path / 'run'}")
    (checkpoint,) = wait_until(lambda: list_checkpoints(empty_cache))
    os.killpg(process.pid, signal_number)
    assert "Traceback" not in wait_for_exit(process, status)
    assert checkpoint.exists()

    epochs, set_epoch = [], TrainingBatchSampler.set_epoch
    monkeypatch.setattr(
        TrainingBatchSampler,
        "set_epoch",
        lambda self, epoch: epochs.append(epoch) or set_epoch(self, epoch),
    )
    assert read_predictions(run_training(tmp_path / "run", *LONGER))[ESTIMATES].equals(
        uninterrupted_predictions
    )
    assert epochs[0] > 0


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="finds the ranks in /proc")
def test_killed_rank_or_parent_leaves_no_process_and_resumes(empty_cache, tmp_path, monkeypatch):
    job = [*LONGER, "dar.rounds=0", "bar.phases.all.epochs=12", "trainer.devices=2"]
    job += ["bar.phases.all.min_steps=0"]

    def count_epochs():
        with suppress(ValueError, StopIteration):
            return len(json.loads(next(empty_cache.glob("*/bar-*/history.json")).read_text()))
        return 0

    def start_training(finished_epochs):
        process = start_process("train", *job, f"hydra.run.dir={tmp_path / 'run'}")
        wait_until(lambda: count_epochs() > finished_epochs + 1)
        children = list_children(process)
        is_rank = [b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in children]
        return process, children, children[is_rank.index(True)]

    process, children, rank = start_training(0)
    os.kill(rank, signal.SIGKILL)
    assert "exited with code -9. Rerun the command" in wait_for_exit(process, 1)
    wait_until(lambda: not any(map(is_running, children)))

    process, children, _ = start_training(count_epochs())
    process.kill()
    wait_for_exit(process, -9)
    wait_until(lambda: not any(map(is_running, children)))
    assert count_epochs() < 12
    (list_checkpoints(empty_cache)[0].parent / TEMP_NAME.format("killed")).touch()
    resumed = read_predictions(run_training(tmp_path / "run", *job))[ESTIMATES]
    assert not list(empty_cache.glob(f"stages/*/{TEMP_NAME.format('*')}"))
    monkeypatch.setenv("RELAGE_CACHE", str(tmp_path / "other_cache"))
    assert resumed.equals(
        read_predictions(run_training(tmp_path / "uninterrupted", *job))[ESTIMATES]
    )


def test_concurrent_jobs_compute_each_stage_once(empty_cache, tmp_path):
    (tmp_path / "counted.py").write_text(
        "import os, torch\n"
        "def adam(*args, **options):\n"
        f"    print(os.getpid(), file=open({str(tmp_path / 'fits')!r}, 'a'), flush=True)\n"
        "    return torch.optim.Adam(*args, **options)\n"
    )
    job = [*SYNTHETIC, "dar.rounds=1", "optimizer._target_=counted.adam"]
    runs = [tmp_path / f"run{number}" for number in range(3)]
    for process in [
        start_process("train", *job, f"hydra.run.dir={run}", cwd=tmp_path) for run in runs
    ]:
        wait_for_exit(process)
    assert len((tmp_path / "fits").read_text().split()) == 2  # the BAR and the DAR
    assert len({(run / "predictions.csv").read_bytes() for run in runs}) == 1


@pytest.mark.parametrize(
    ("damage", "valid_offsets"),
    [
        (lambda directory: None, [0, 32, 64]),
        (lambda directory: zero_row(directory / "features.npy", 40), [0, 64]),
        (lambda directory: os.truncate(directory / "features.log", 50), [0]),
        (lambda directory: os.truncate(directory / "features.npy", 0), []),
    ],
)
def test_interrupted_extraction_reuses_valid_batches(damage, valid_offsets, tmp_path, monkeypatch):
    np.save(
        tmp_path / "crops.npy", np.random.default_rng(0).integers(0, 256, (150, 32, 32, 3), "u1")
    )
    architecture = BackboneSpec(name="test_vit", size=32, taps=())
    save_weights(Backbone(architecture).state_dict(), tmp_path / "weights")
    backbone = BackboneArtifact(architecture, CachedFile(tmp_path / "weights", ""))
    source = CachedFile(tmp_path / "crops.npy", "")
    stage = ExtractFeaturesStage(
        source=source, view=View(0), backbone=backbone, precision="fp32", hardware=Hardware()
    )
    stage.build(tmp_path)
    written = []

    def write_until(limit):
        def write_rows(path, offset, rows):
            if offset >= limit:
                raise KeyboardInterrupt
            written.append(offset)
            write_array_rows(path, offset, rows)

        written.clear()
        monkeypatch.setattr("relage.cache.arrays.write_array_rows", write_rows)

    with StageCache(tmp_path / "cache") as cache:
        write_until(96)
        with pytest.raises(KeyboardInterrupt):
            cache.get(stage)
        damage(*cache.root.glob("stages/*.partial"))
        write_until(150)
        (features,) = cache.get(stage).values()
    assert sorted(written + valid_offsets) == [0, 32, 64, 96, 128]
    assert features.path.read_bytes() == (tmp_path / "features.npy").read_bytes()


def test_full_disk_is_reported_and_retry_succeeds(
    demo_run, tmp_path, run_failing_command, monkeypatch
):
    def write_half(path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setenv("RELAGE_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch:
        patch.setattr("relage.cache.arrays.write_array_rows", write_half)
        assert "disk is full" in run_failing_command(
            "train", *SYNTHETIC, f"hydra.run.dir={tmp_path / 'run'}"
        )
    assert not (tmp_path / "run" / "metrics.json").exists()
    retried = run_training(tmp_path / "run", *SYNTHETIC)
    assert read_predictions(retried)[ESTIMATES].equals(read_predictions(demo_run)[ESTIMATES])
