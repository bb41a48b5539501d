"""Contenders that need no training: the pretrained models and their peer, as whole processes."""

import os
import sys
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from benchmarks.workload import Measurement, Workload

PEER_PYTHON = os.environ.get("PEER_PYTHON", f"{sys.prefix}/peer/bin/python")
PEER_SCRIPT = Path(__file__).with_name("peer_predict.py")
VIDEO_SECONDS, VIDEO_FRAME_RATE = 20, 30


def _time_after_first_use(
    workload: Workload, model: str, *arguments: object
) -> Iterator[Measurement]:
    workload.time_relage("predict", model, workload.labels["path"][0])
    while True:
        yield workload.time_relage("predict", model, *arguments)


def _add_errors(measurement: Measurement, workload: Workload, file: Path) -> Measurement:
    rows = pd.read_csv(file).drop_duplicates("path").merge(workload.labels, on="path")
    return measurement._replace(errors=(rows["estimate"] - rows["age"]).dropna().to_numpy())


def time_one_photo(workload: Workload) -> Iterator[Measurement]:
    return _time_after_first_use(workload, "pretrained", workload.labels["path"][0])


def time_small_model(workload: Workload) -> Iterator[Measurement]:
    file = workload.directory / "small.csv"
    arguments = workload.image_directory, "-o", file, "--overwrite"
    for measurement in _time_after_first_use(workload, "pretrained-small", *arguments):
        yield _add_errors(measurement, workload, file)


def time_peer(workload: Workload) -> Iterator[Measurement]:
    file, labels = workload.directory / "peer.csv", workload.directory / "labels.csv"
    while True:
        measurement = workload.time_python(PEER_SCRIPT, file, labels, python=PEER_PYTHON)
        yield _add_errors(measurement, workload, file)


def write_video(file: Path, image_file: str, seconds: int) -> None:
    """Write a 720p video in which the image moves across a textured background."""
    writer = cv2.VideoWriter(
        str(file), cv2.VideoWriter.fourcc(*"mp4v"), VIDEO_FRAME_RATE, (1280, 720)
    )
    noise = np.random.default_rng(0).integers(0, 256, (45, 80, 3), np.uint8)
    background, image = cv2.resize(noise, (1280, 720)), cv2.imread(image_file)
    assert image is not None
    image = cv2.resize(image, (420, 500))
    for index in range(seconds * VIDEO_FRAME_RATE):
        frame, left = background.copy(), round(430 + 400 * np.sin(index / 40))
        frame[100:600, left : left + 420] = image
        writer.write(frame)
    writer.release()


def time_video(workload: Workload) -> Iterator[Measurement]:
    write_video(file := workload.directory / "clip.mp4", workload.labels["path"][0], VIDEO_SECONDS)
    return _time_after_first_use(workload, "pretrained-small", file, "--fps", 10)


def get_video_duration(workload: Workload) -> Iterator[Measurement]:
    return repeat(Measurement(VIDEO_SECONDS))
