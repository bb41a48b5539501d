"""The images, the trained run and the settings that all contenders use."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from relage.commands.compose import compose_job
from relage.commands.hydra_job import resolve_config
from relage.data.readers import fgnet
from relage.data.records import FaceRecord
from relage.data.synthetic import render_face
from relage.hardware import Accelerator
from relage.settings.base import parse_settings
from relage.settings.job import TrainSettings

IMAGE_COUNT, IMAGES_PER_SUBJECT = 1002, 12  # as in FG-NET
STOPWATCH = Path(__file__).with_name("stopwatch.py")


class Measurement(NamedTuple):
    seconds: float
    errors: np.ndarray | None = None  # estimate − age, if the contender estimates ages
    gigabytes: float = 0.0  # the peak memory, if the contender ran in a subprocess
    cpu_seconds: float = 0.0  # likewise


@dataclass(frozen=True)
class Workload:
    directory: Path
    is_real: bool  # FG-NET with pretrained weights, or synthetic images with random weights
    accelerator: Accelerator

    @property
    def run(self) -> Path:
        return self.directory / "run"

    @property
    def labels(self) -> pd.DataFrame:
        return pd.read_csv(self.directory / "labels.csv")

    @property
    def image_directory(self) -> Path:
        return Path(self.labels["path"][0]).parent

    @property
    def overrides(self) -> list[str]:
        return [
            "data=csv",
            f"data.labels={self.directory / 'labels.csv'}",
            f"data.align={self.is_real}",
            f"backbone.pretrained={self.is_real}",
            f"trainer.accelerator={self.accelerator}",
        ]

    def compose_settings(self, *overrides: str) -> TrainSettings:
        config, _ = compose_job("train", [*self.overrides, *overrides])
        return parse_settings(TrainSettings, resolve_config(config))

    def prepare_run(self) -> None:
        samples = fgnet.read(None).samples if self.is_real else self._generate_images()
        labels = pd.DataFrame(samples)[["path", "age", "subject"]]
        labels.to_csv(self.directory / "labels.csv", index=False)
        self.time_relage("train", *self.overrides, "dar.keep=always", f"hydra.run.dir={self.run}")
        self.time_relage("predict", self.run, labels["path"][0])  # compiles the graphs

    def time_relage(self, *arguments: object, cache: Path | None = None) -> Measurement:
        return self.time_python("-m", "relage", *arguments, cache=cache)

    def time_python(
        self, *arguments: object, cache: Path | None = None, python: str = sys.executable
    ) -> Measurement:
        """Return the time and the peak memory of a whole process."""
        environment = os.environ | {"RELAGE_CACHE": str(cache or self.directory / "cache")}
        command = [sys.executable, "-S", str(STOPWATCH), python, *map(str, arguments)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(result.stderr)
        seconds, *usage = map(float, result.stdout.split())
        return Measurement(seconds, None, *usage)

    def _generate_images(self) -> list[FaceRecord]:
        rng, samples = np.random.default_rng(0), []
        (self.directory / "images").mkdir()
        for index in range(IMAGE_COUNT):
            path, subject = (
                self.directory / "images" / f"{index:04}.jpg",
                index // IMAGES_PER_SUBJECT,
            )
            age = float(rng.integers(1, 70))
            render_face(subject, age, rng).resize((440, 440)).save(path)
            samples.append(FaceRecord(str(path), age, str(subject)))
        return samples
