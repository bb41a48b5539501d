"""`relage train` at CACD's size and a tenth of it: the time and peak memory of each step.

python -m benchmarks.scale NAMES_FILE

The labels are the real file names'. The images are noise that brightens with age, and the
"backbone" projects them to the default recipe's feature dimension. Linux only.
"""

import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import cv2
import numpy as np
import pandas as pd
from torch import Tensor, nn

from relage.cli import main as relage
from relage.data.readers.cacd import NAME
from relage.pipeline.stages.faces import AlignFacesStage

IMAGE_SIZE, FEATURE_DIM = 16, 2304
STEPS = {
    "decoding": "relage.pipeline.stages.faces:AlignFacesStage.build",
    "duplicates": "relage.pipeline.manifest.cluster_duplicates",
    "splits": "relage.pipeline.setup.make_folds",
    "BAR epoch": "relage.pipeline.stages.bar:FitBarStage.build",
    "indexing": "relage.pipeline.stages.bank:BuildBankStage.build",
    "DAR epoch": "relage.pipeline.stages.dar:FitDarStage.build",
    "evaluation": "relage.pipeline.stages.predict:PredictStage.build",
    "tables": "relage.pipeline.job.write_tables",
    "metrics": "relage.pipeline.job.compute_run_metrics",
    "bias and report": "relage.pipeline.job.build_run_report",
}


class Features(nn.Linear):
    def __init__(self) -> None:
        super().__init__(3 * IMAGE_SIZE**2, FEATURE_DIM)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))


def _pop_peak_memory() -> float:
    """Return the peak resident memory since the last call, in GB, mapped files included."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    Path("/proc/self/clear_refs").write_text("5")
    return int(kilobytes) / 1e6


def _measure_training(names: list[str], directory: Path) -> dict[str, str]:
    rng = np.random.default_rng(0)
    (directory / "cacd").mkdir()
    for name in names:
        pixels = rng.integers(0, 128, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8) + int(
            name.partition("_")[0]
        )
        cv2.imwrite(str(directory / "cacd" / name), pixels)
    seconds, peaks = defaultdict[str, float](float), defaultdict[str, float](float)

    def instrument_step(step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_function(*arguments: Any, **keywords: Any) -> Any:
            peaks["all"] = max(peaks["all"], _pop_peak_memory())
            start_time, result = time.perf_counter(), function(*arguments, **keywords)
            seconds[step] += time.perf_counter() - start_time
            peaks[step] = max(peaks[step], _pop_peak_memory())
            return result

        return call_function

    for step, path in STEPS.items():
        owner, _, attribute = path.rpartition(".")
        setattr(resolve_name(owner), attribute, instrument_step(step, resolve_name(path)))
    os.environ |= {"RELAGE_CACHE": str(directory / "cache"), "RELAGE_DATA": str(directory)}
    job = ["data=cacd", "data.align=false", f"backbone.size={IMAGE_SIZE}", "backbone.taps=[]"]
    job += ["+backbone.custom._target_=benchmarks.scale.Features", "bar.phases.both.epochs=1"]
    job += ["dar.rounds=1", "dar.schedule.epochs=1", "dar.keep=always", "stored_views=0"]
    job += ["bar.phases.mean.epochs=0"]
    assert (
        instrument_step("all", relage)(["train", *job, f"hydra.run.dir={directory / 'run'}"]) == 0
    )
    peaks["all"] = max(peaks.values())
    return {step: f"{seconds[step]:.1f} s, {peaks[step]:.1f} GB" for step in seconds}


def _measure_storing(count: int, directory: Path) -> dict[str, str]:
    cv2.imwrite(str(directory / "image.jpg"), np.full((250, 250, 3), 128, np.uint8))
    start_time = time.perf_counter()
    AlignFacesStage([str(directory / "image.jpg")] * count, [], 224, None, None).build(directory)
    return {"storing": f"{time.perf_counter() - start_time:.1f} s, {_pop_peak_memory():.2f} GB"}


def _run_in_subprocess(work: Callable[[Any, Path], dict[str, str]], size: Any) -> dict[str, str]:
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, get_context("spawn")) as p,
    ):
        return p.submit(work, size, Path(directory)).result()


def main(file: Path) -> None:
    names = pd.Series(file.read_text("utf-8").splitlines())
    subjects = pd.factorize(names.str.extract(NAME)["subject"])[0]
    sizes = list(names[subjects % 10 == 0]), list(names)
    print(
        pd.DataFrame(
            {
                f"{len(size):,} samples": _run_in_subprocess(_measure_training, size)
                for size in sizes
            }
        )
    )
    print(
        pd.DataFrame(
            {
                f"{count:,} images": _run_in_subprocess(_measure_storing, count)
                for count in (2000, 20_000)
            }
        )
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
