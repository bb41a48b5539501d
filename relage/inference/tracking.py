"""Following faces through a video, and pooling each one's estimates."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import accumulate, count

import numpy as np

from relage.inference.prediction import FacePrediction, Status
from relage.inference.spec import ESTIMATES

MAX_GAP_SECONDS = 1.0  # that a face may be missing from the sampled frames
MAX_DISTANCE = 1.5  # between the centers of two boxes, in sides of the larger one
MIN_SIMILARITY = 0.5  # of two descriptors. After a cut, another person may be at the same position


class Track:
    """One face over time. Its histograms do not grow with the number of frames."""

    def __init__(self, number: int, face: FacePrediction, descriptor: np.ndarray) -> None:
        self.number, self.first, self.last, self.descriptor = number, face, face, descriptor
        self._status_counts = Counter[Status]()
        self._histograms: dict[tuple[Status, str], Counter[float]] = defaultdict(Counter)

    def add_face(self, face: FacePrediction, descriptor: np.ndarray) -> None:
        self.last, self.descriptor = face, descriptor
        self._status_counts[face.status] += 1
        for name in ESTIMATES:
            if (value := getattr(face, name)) is not None:
                self._histograms[face.status, name][float(f"{value:.4g}")] += 1

    def compute_similarity(self, face: FacePrediction, descriptor: np.ndarray) -> float:
        """Return the cosine of the descriptors, or 0 if `face` is too far away."""
        boxes = np.array([self.last.box, face.box])
        distance = np.linalg.norm(np.diff(boxes[:, :2] + boxes[:, 2:], axis=0)) / 2
        is_near = distance <= MAX_DISTANCE * (boxes[:, 2:] - boxes[:, :2]).max()
        return float(self.descriptor @ descriptor) if is_near else 0.0

    def pool_estimates(self) -> FacePrediction:
        """Return the medians over the `ok` frames, or else over those of the most frequent status.

        The bounds and variances are medians too. Most of a face's error is the same in all frames,
        so more frames do not justify a narrower interval.
        """
        counts = self._status_counts
        status: Status = "ok" if counts["ok"] else counts.most_common(1)[0][0]
        medians = {name: _compute_median(self._histograms[status, name]) for name in ESTIMATES}
        pooled = FacePrediction(
            self.first.photo,
            self.first.path,
            status,
            kind="track",
            track=self.number,
            time=self.first.time,
            end_time=self.last.time,
            frame_count=counts[status],
            reference_count=self.last.reference_count,
        )
        return replace(pooled, **medians)  # type: ignore[arg-type]


class Tracker:
    """Assigns the faces of consecutive frames to tracks, the most similar pair first."""

    def __init__(self) -> None:
        self._tracks: list[Track] = []
        self._numbers = count()

    def assign_tracks(
        self, faces: list[FacePrediction], descriptors: list[np.ndarray]
    ) -> list[FacePrediction]:
        """Return the faces of one frame with their `track`."""
        candidates = [
            (track.compute_similarity(face, descriptors[index]), index, track)
            for index, face in enumerate(faces)
            for track in self._tracks
        ]
        matches: dict[int, Track] = {}
        for similarity, index, track in sorted(candidates, key=lambda each: -each[0]):
            if (
                similarity >= MIN_SIMILARITY
                and index not in matches
                and track not in matches.values()
            ):
                matches[index] = track
        for index, face in enumerate(faces):
            if index not in matches:
                matches[index] = Track(next(self._numbers), face, descriptors[index])
                self._tracks.append(matches[index])
            matches[index].add_face(face, descriptors[index])
        return [replace(face, track=matches[index].number) for index, face in enumerate(faces)]

    def close_tracks(self, time: float) -> list[FacePrediction]:
        """End the tracks that were last seen too long before `time`, and pool each one."""
        ended = [each for each in self._tracks if time - (each.last.time or 0) > MAX_GAP_SECONDS]
        self._tracks = [track for track in self._tracks if track not in ended]
        return [track.pool_estimates() for track in ended]


def _compute_median(histogram: Counter[float]) -> float | None:
    """Return the lower median, since a mean with an open bound would have no meaning."""
    values, half = sorted(histogram), histogram.total() / 2
    totals = accumulate(histogram[value] for value in values)
    return next((value for value, total in zip(values, totals, strict=True) if total >= half), None)
