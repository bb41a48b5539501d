"""Timing contenders alternately, each in a separate process."""

import os
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import get_context

import numpy as np
import torch

from benchmarks.workload import Measurement, Workload

Contender = Callable[[Workload], Iterator[Measurement]]  # sets up, then yields one per repetition


@dataclass(frozen=True)
class Result:
    measurements: list[Measurement]

    @property
    def median(self) -> float:
        return float(np.median([measurement.seconds for measurement in self.measurements]))

    def __str__(self) -> str:
        seconds, errors = [s.seconds for s in self.measurements], self.measurements[-1].errors
        accuracy = "" if errors is None else f", MAE {np.abs(errors).mean():.2f}"
        time_range = f"{min(seconds):.3g}–{max(seconds):.3g}"
        peak = max(measurement.gigabytes for measurement in self.measurements)
        cpu_seconds = np.median([measurement.cpu_seconds for measurement in self.measurements])
        cpu = f", {cpu_seconds:.3g} CPU s" if cpu_seconds else ""
        return f"{self.median:.3g} s ({time_range}){cpu}, {peak:.2f} GB{accuracy}"


def read_clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def run_contenders(contenders: list[Contender], workload: Workload, repeats: int) -> list[Result]:
    with ExitStack() as stack:
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in contenders
        ]
        pairs = list(zip(workers, contenders, strict=True))
        repetitions = [
            [w.submit(_measure_once, c, workload).result() for w, c in pairs]
            for _ in range(repeats)
        ]
        for worker in workers:
            worker.submit(_close_contenders).result()
    return [Result(list(measurements)) for measurements in zip(*repetitions, strict=True)]


_active_contenders: dict[Contender, Iterator[Measurement]] = {}


def _measure_once(contender: Contender, workload: Workload) -> Measurement:
    if contender not in _active_contenders:
        os.environ["RELAGE_CACHE"] = str(workload.directory / "cache")
        _active_contenders[contender] = contender(workload)
    measurement = next(_active_contenders[contender])
    process_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return measurement._replace(gigabytes=measurement.gigabytes or process_peak)


def _close_contenders() -> None:
    _active_contenders.clear()  # ends any DataLoader workers
