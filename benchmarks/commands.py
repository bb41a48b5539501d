"""Contenders that are whole processes."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.workload import Measurement, Workload

FROZEN_STAGES = ("backbone", "faces", "features", "prefix")


def _make_temp_directory(workload: Workload) -> Path:
    return Path(tempfile.mkdtemp(dir=workload.directory))


def _delete_trained_stages(cache: Path) -> None:
    for entry in (cache / "stages").iterdir():
        if not entry.name.startswith(FROZEN_STAGES):
            shutil.rmtree(entry)


def _read_test_errors(directory: Path) -> np.ndarray:
    test = pd.concat(map(pd.read_csv, directory.glob("*/predictions.csv"))).query("split == 'test'")
    return (test["estimate"] - test["age"]).to_numpy()


def _make_cache(workload: Workload, with_features: bool) -> Path:
    cache = _make_temp_directory(workload)
    if with_features:
        shutil.copytree(workload.directory / "cache" / "stages", cache / "stages")
        _delete_trained_stages(cache)
    return cache


def time_sweep(workload: Workload, with_features: bool = False) -> Iterator[Measurement]:
    while True:
        directory = _make_temp_directory(workload)
        job = ["-m", "sweep=references", *workload.overrides, f"hydra.sweep.dir={directory}"]
        measurement = workload.time_relage(
            "train", *job, cache=_make_cache(workload, with_features)
        )
        yield measurement._replace(errors=_read_test_errors(directory))


def time_sequential_jobs(workload: Workload, with_features: bool = False) -> Iterator[Measurement]:
    while True:
        directory, cache, jobs = (
            _make_temp_directory(workload),
            _make_cache(workload, with_features),
            [],
        )
        for count in (10, 5, 2, 1):
            job = [f"retrieval.references={count}", "dar.rounds=1", "dar.keep=always"]
            job += [*workload.overrides, f"hydra.run.dir={directory / str(count)}"]
            jobs.append(workload.time_relage("train", *job, cache=cache))
            _delete_trained_stages(cache)
        seconds, peak = sum(job.seconds for job in jobs), max(job.gigabytes for job in jobs)
        yield Measurement(seconds, _read_test_errors(directory), peak)


def time_sweep_on_features(workload: Workload) -> Iterator[Measurement]:
    return time_sweep(workload, with_features=True)


def time_sequential_jobs_on_features(workload: Workload) -> Iterator[Measurement]:
    return time_sequential_jobs(workload, with_features=True)


def time_predict(workload: Workload) -> Iterator[Measurement]:
    while True:
        options = [
            "--device",
            workload.accelerator,
            "-o",
            _make_temp_directory(workload) / "ages.csv",
        ]
        yield workload.time_relage("predict", workload.run, workload.image_directory, *options)


def time_plain_predict(workload: Workload) -> Iterator[Measurement]:
    script, model = Path(__file__).with_name("plain_predict.py"), workload.run / "model"
    while True:
        yield workload.time_python(script, model, workload.image_directory, workload.accelerator)


def time_cached_train(workload: Workload) -> Iterator[Measurement]:
    while True:
        job = [
            *workload.overrides,
            "dar.keep=always",
            f"hydra.run.dir={_make_temp_directory(workload)}",
        ]
        yield workload.time_relage("train", *job)


def time_help(workload: Workload) -> Iterator[Measurement]:
    while True:
        yield workload.time_relage("--help")


def time_lightning_import(workload: Workload) -> Iterator[Measurement]:
    while True:
        yield workload.time_python("-c", "import pytorch_lightning")


def _time_fine_tuning(workload: Workload, devices: int) -> Iterator[Measurement]:
    job = [*workload.overrides, "backbone=resnet18", "backbone.tune=all", "dar.rounds=0"]
    job += ["bar.phases.all.batch_size=128"]
    while True:
        directory = _make_temp_directory(workload)
        overrides = [f"trainer.devices={devices}", f"hydra.run.dir={directory / 'run'}"]
        measurement = workload.time_relage("train", *job, *overrides, cache=directory)
        yield measurement._replace(errors=_read_test_errors(directory))


def time_two_devices(workload: Workload) -> Iterator[Measurement]:
    return _time_fine_tuning(workload, 2)


def time_one_device(workload: Workload) -> Iterator[Measurement]:
    return _time_fine_tuning(workload, 1)
