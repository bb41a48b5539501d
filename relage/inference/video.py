"""The predictions for a video: of each sampled frame, and of each track."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby

import numpy as np

from relage.faces.video import Frame, VideoReader
from relage.inference.estimator import EstimatedFace, PendingFace
from relage.inference.prediction import FacePrediction
from relage.inference.tracking import Tracker
from relage.threads import map_in_threads

# Receives a frame's RGB pixels, its predictions, and the rate of the sampled frames per second.
type FrameCallback = Callable[[np.ndarray, list[FacePrediction], float], object]
type FaceFinder = Callable[[FacePrediction, np.ndarray], list[PendingFace]]
type FaceEstimator = Callable[[Iterable[PendingFace]], Iterator[EstimatedFace]]


def iter_video_predictions(
    reader: VideoReader,
    input_index: int,
    find_faces: FaceFinder,
    estimate_faces: FaceEstimator,
    on_frame: FrameCallback | None,
) -> Iterator[FacePrediction]:
    """Yield each frame's faces, each track when it ends, and last any problem of the video."""
    template, tracker = FacePrediction(input_index, reader.path, "no_face", kind="frame"), Tracker()

    def find_in_frame(frame: Frame) -> list[PendingFace]:
        return find_faces(replace(template, frame=frame.number, time=frame.time), frame.pixels)

    try:
        for frame, faces in _estimate_frames(reader, find_in_frame, estimate_faces):
            predictions = [face.prediction for face in faces]
            if faces[0].outputs:
                descriptors = [face.outputs["descriptors"] for face in faces]
                predictions = tracker.assign_tracks(predictions, descriptors)
            if on_frame:
                on_frame(frame.pixels, predictions, reader.frame_rate)
            yield from predictions
            yield from tracker.close_tracks(frame.time)
    except KeyboardInterrupt:
        if not reader.is_live:  # for a camera, this is the normal end
            raise
    yield from tracker.close_tracks(math.inf)
    if reader.problem:
        yield replace(template, status="unreadable", kind="video", problem=reader.problem)


def _estimate_frames(
    reader: VideoReader,
    find_faces: Callable[[Frame], list[PendingFace]],
    estimate_faces: FaceEstimator,
) -> Iterator[tuple[Frame, list[EstimatedFace]]]:
    """A file is read ahead, for throughput. A camera is not, for latency."""
    if reader.is_live:
        yield from ((frame, list(estimate_faces(find_faces(frame)))) for frame in reader)
        return
    queue = deque[Frame]()

    def read_frames() -> Iterator[Frame]:
        for frame in reader:
            queue.append(frame)
            yield frame

    pending = map_in_threads(find_faces, read_frames(), items_per_thread=2)
    estimated = estimate_faces(chain.from_iterable(pending))
    for _, faces in groupby(estimated, lambda face: face.prediction.frame):
        yield queue.popleft(), list(faces)
