"""The frames of a video file or a camera, at a chosen rate."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, TypeIs

import cv2
import numpy as np

from relage.errors import RelageError

VIDEO_NAME = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|3gp|wmv|flv|ogv)$", re.IGNORECASE)
CAMERA_PATH = re.compile(r"/dev/(video\d+|v4l/.+)")
MAX_FPS = 1000
MAX_FAILED_READS = 100  # in a row. OpenCV reports a corrupt packet and the end in the same way
END_TOLERANCE = 0.5  # seconds; a container's length includes its audio

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # `VideoReader.problem` reports damage


class Frame(NamedTuple):
    number: int  # among all decoded frames, from 0
    time: float  # seconds since the start
    pixels: np.ndarray  # [height, width, 3] uint8 RGB, upright


def is_video(source: object) -> TypeIs[str | os.PathLike[str]]:
    """Return whether `source` is the path of a video file or of a camera."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = os.fsdecode(source)
    return is_camera(path) or (bool(VIDEO_NAME.search(path)) and not Path(path).is_dir())


def is_camera(path: str | os.PathLike[str]) -> bool:
    return bool(CAMERA_PATH.fullmatch(os.fspath(path)))


def check_sampling(fps: float, duration: float | None) -> None:
    if not 0 < fps <= MAX_FPS:
        raise RelageError(f"fps must be above 0 and at most {MAX_FPS}, got {fps}.")
    if duration is not None and not duration > 0:
        raise RelageError(f"duration must be a positive number of seconds, got {duration}.")


class VideoReader:
    """Iterates over at most `fps` frames per second, for at most `duration` seconds.

    Attributes:
        frame_rate: That of the yielded frames; known once the first one has been read.
        problem: After the iteration, why frames are missing, if any are.
    """

    def __init__(self, path: str, fps: float, duration: float | None = None) -> None:
        self.path, self.fps, self.duration = path, fps, duration or math.inf
        self.is_live, self.frame_rate = is_camera(path), fps
        self.problem: str | None = None

    def __iter__(self) -> Iterator[Frame]:
        with ExitStack() as resources:
            try:
                capture = self._open_capture(resources)
            except OSError as error:
                self.problem = error.strerror
                return
            resources.callback(capture.release)
            if capture.isOpened():
                yield from self._sample_frames(capture)
            else:
                self.problem = (
                    "the camera can't be opened" if self.is_live else "not a readable video"
                )

    def _open_capture(self, resources: ExitStack) -> cv2.VideoCapture:
        if self.is_live:  # with a longer queue, a slow model would lag behind
            capture = cv2.VideoCapture(self.path, cv2.CAP_V4L2)
            capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
            return capture
        # From a stream, or FFmpeg would take the name for a URL or a pattern.
        file = resources.enter_context(Path(self.path).open("rb"))  # noqa: SIM115
        return cv2.VideoCapture(file, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]

    def _sample_frames(self, capture: cv2.VideoCapture) -> Iterator[Frame]:
        native_rate = capture.get(cv2.CAP_PROP_FPS)
        native_rate = native_rate if 0 < native_rate <= MAX_FPS else self.fps
        self.frame_rate, last_period, end = min(self.fps, native_rate), -1, 0.0
        for number, seconds in enumerate(self._grab_frames(capture, native_rate)):
            if seconds >= self.duration:
                return
            end, period = seconds + 1 / native_rate, math.floor((seconds + 0.001) * self.fps)
            if period > last_period and (pixels := _retrieve_pixels(capture)) is not None:
                last_period = period
                yield Frame(number, seconds, pixels)
        declared_end = capture.get(cv2.CAP_PROP_FRAME_COUNT) / native_rate
        if last_period < 0:
            self.problem = "it has no readable frame"
        elif self.is_live:
            self.problem = f"the camera stopped after {end:.1f} s"
        elif end < declared_end - END_TOLERANCE:
            self.problem = f"its frames end after {end:.1f} of {declared_end:.1f} s"

    def _grab_frames(self, capture: cv2.VideoCapture, native_rate: float) -> Iterator[float]:
        """Yield the time of each frame, which `capture` then holds."""
        start, seconds, failure_count = time.monotonic(), -1 / native_rate, 0
        while failure_count < (1 if self.is_live else MAX_FAILED_READS):
            if not capture.grab():
                failure_count += 1
                continue
            timestamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            timestamp = time.monotonic() - start if self.is_live else timestamp
            seconds = timestamp if timestamp > seconds else seconds + 1 / native_rate
            if failure_count and not self.problem:
                self.problem = f"it has corrupt frames before {seconds:.1f} s"
            failure_count = 0
            yield seconds


def _retrieve_pixels(capture: cv2.VideoCapture) -> np.ndarray | None:
    is_decoded, pixels = capture.retrieve()
    if not is_decoded:
        return None
    width, height = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
    if width > 0 and height > 0 and 1 / 4 <= width / height <= 4 and width != height:
        is_sideways = capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
        factors = (1, width / height) if is_sideways else (width / height, 1)
        pixels = cv2.resize(pixels, None, fx=factors[0], fy=factors[1])  # to square pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
