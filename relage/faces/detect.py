"""Face detection with YuNet, over several scales and the four orientations of an image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from relage.faces.align import (
    estimate_similarity_transform,
    resize_quickly,
    transform_points,
    warp_image,
)
from relage.faces.yunet import MIN_SCORE, NMS_IOU, STRIDES, YuNet

# YuNet finds faces of about 15 to 300 pixels, so an image is scanned at several long-side lengths.
BLURRED_SIDE, COARSE_SIDE, FINE_SIDE, FINEST_SIDE = 128, 256, 1280, 2560
PORTRAIT_FACE_FRACTION = 0.05  # of the long side; a larger face skips the slow finest scan
PADDING = 32  # pixels
REFINEMENT_SIDE, REFINEMENT_ZOOM = 160, 0.7
UPRIGHT_SCORE = 0.915  # sideways and inverted faces score below it
CONFIDENT_SCORE = 0.85  # ears, chins and background score below it
MIN_ROTATED_SCORE = 0.75

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)


@dataclass(frozen=True)
class Detection:
    """One face, in the pixel coordinates of the image as given."""

    box: np.ndarray  # left, top, right, bottom
    landmarks: np.ndarray  # [5, 2]: the eyes, the nose and the corners of the mouth
    score: float  # from 0 to 1; after refinement, of the aligned face

    @property
    def size(self) -> np.ndarray:
        return self.box[2:] - self.box[:2]

    @property
    def center(self) -> np.ndarray:
        return (self.box[:2] + self.box[2:]) / 2


Scan = Callable[[int, int], list[Detection]]  # takes the long side and the quarter turns


class Detector:
    """A thread-safe face detector.

    Args:
        weights: The content of YuNet's ONNX file.
    """

    def __init__(self, weights: bytes) -> None:
        self._network = YuNet(weights)

    def __call__(self, image: np.ndarray, is_upright: bool = False) -> list[Detection]:
        """Return the faces of an RGB image, the most prominent (large and central) first.

        Args:
            is_upright: Skips the search for the orientation, as for the frames of a video.
        """
        image_side = max(image.shape[:2])
        overview = _resize_image(image, min(image_side, FINE_SIDE))  # faster to resize further

        @cache
        def resize_to_side(side: int) -> np.ndarray:
            return _resize_image(overview if side <= FINE_SIDE else image, side)

        @cache
        def scan_at_size(side: int, quarter_turns: int) -> list[Detection]:
            return self._scan_image(resize_to_side(side), quarter_turns, image.shape)

        fine_side = int(np.clip(image_side, 2 * COARSE_SIDE, FINE_SIDE))
        finest_side = max(min(image_side, FINEST_SIDE), fine_side)
        sides = [COARSE_SIDE, BLURRED_SIDE, fine_side, finest_side]
        turns = 0 if is_upright else _find_orientation(scan_at_size, sides)
        faces = scan_at_size(COARSE_SIDE, turns)
        if not faces or image_side > 2 * COARSE_SIDE:
            faces = faces + scan_at_size(fine_side, turns)
        if not faces:
            faces = scan_at_size(BLURRED_SIDE, turns)
        if not any(face.size.max() > PORTRAIT_FACE_FRACTION * image_side for face in faces):
            faces = faces + scan_at_size(finest_side, turns)
        faces = _remove_parts(_suppress_overlaps(faces))
        refined_faces = [self._refine_landmarks(image, face) for face in faces]
        return sorted(refined_faces, key=lambda face: -_compute_prominence(face, image.shape))

    def detect_in_box(self, image: np.ndarray, box: tuple[int, int, int, int]) -> Detection | None:
        """Return the face that overlaps `box` (left, top, right, bottom) most, if one is in it."""
        start, stop = np.array(box[:2]), np.array(box[2:])
        margin = (stop - start).max() // 2
        origin, end = np.maximum(start - margin, 0), stop + margin
        faces = [
            Detection(face.box + np.tile(origin, 2), face.landmarks + origin, face.score)
            for face in self(image[origin[1] : end[1], origin[0] : end[0]])
        ]
        return max(
            (face for face in faces if ((start <= face.center) & (face.center <= stop)).all()),
            key=lambda face: float(_intersect_area(face.box, np.array(box))),
            default=None,
        )

    def _scan_image(
        self, resized: np.ndarray, quarter_turns: int, image_shape: tuple[int, ...]
    ) -> list[Detection]:
        """Detect in `resized`, rotated counterclockwise, and map the faces back to the image."""
        rotated = np.rot90(resized, quarter_turns)
        margins = [(PADDING, PADDING + -side % STRIDES[-1]) for side in rotated.shape[:2]]
        rows = self._network(np.pad(rotated, [*margins, (0, 0)]))
        rows[:, 2:4] += rows[:, :2]
        # Two box corners and five landmarks, as fractions of the image.
        points = (rows[:, :14].reshape(-1, 7, 2) - PADDING + 0.5) / rotated.shape[1::-1]
        for _ in range(quarter_turns):
            points = np.stack([1 - points[..., 1], points[..., 0]], axis=-1)
        points = points * image_shape[1::-1] - 0.5
        return [
            Detection(np.sort(face_points[:2], axis=0).ravel(), face_points[2:], float(score))
            for face_points, score in zip(points, rows[:, 14], strict=True)
        ]

    def _refine_landmarks(self, image: np.ndarray, face: Detection) -> Detection:
        """Detect again at a fixed scale, so that the landmarks do not depend on the image size."""
        transform = estimate_similarity_transform(face.landmarks, REFINEMENT_SIDE, REFINEMENT_ZOOM)
        rows = self._network(warp_image(image, transform, REFINEMENT_SIDE, is_draft=True))
        inverse = cv2.invertAffineTransform(transform)
        candidates = transform_points(rows[:, 4:14].reshape(-1, 5, 2), inverse)
        shifts = np.abs(candidates - face.landmarks).mean(axis=(1, 2))
        if shifts.min(initial=np.inf) >= face.size.min() / 4:  # none, or an adjacent face
            return Detection(face.box, face.landmarks, 0.0)
        return Detection(face.box, candidates[shifts.argmin()], float(rows[shifts.argmin(), 14]))


def _find_orientation(scan_at_size: Scan, sides: list[int]) -> int:
    """Return the counterclockwise quarter turns at which a face scores highest."""
    top_scores = np.zeros(4)
    for side in sides:
        for turns in (0, 2, 1, 3):
            top_scores[turns] = max(
                [top_scores[turns], *(f.score for f in scan_at_size(side, turns))]
            )
            if top_scores[turns] >= UPRIGHT_SCORE:
                return turns
        if top_scores.max() >= CONFIDENT_SCORE:
            break
    return int(top_scores.argmax()) if top_scores.max() >= MIN_ROTATED_SCORE else 0


def _resize_image(image: np.ndarray, long_side: int) -> np.ndarray:
    scale = long_side / max(image.shape[:2])
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    return resize_quickly(image, (width, height))


def _suppress_overlaps(faces: list[Detection]) -> list[Detection]:
    boxes = [[*face.box[:2], *face.size] for face in faces]
    indices = cv2.dnn.NMSBoxes(boxes, [face.score for face in faces], MIN_SCORE, NMS_IOU)
    return [faces[index] for index in indices]


def _remove_parts(faces: list[Detection]) -> list[Detection]:
    """At a fine scale, YuNet reports the ears, chin and other parts of a large face as faces."""
    boxes = np.reshape([face.box for face in faces], (-1, 4))
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]

    def is_part(face: Detection) -> bool:
        overlaps = _intersect_area(face.box, boxes) / face.size.prod()
        overlaps[sizes.prod(1) <= face.size.prod()] = 0
        if face.score >= CONFIDENT_SCORE:
            return bool((overlaps > 0.75).any())
        is_adjacent = (np.abs(centers - face.center) < sizes).all(1)
        return bool(((overlaps > 0.5) | is_adjacent & (sizes.max(1) > 2 * face.size.max())).any())

    return [face for face in faces if not is_part(face)]


def _intersect_area(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the area that `box` has in common with each of `boxes`, which is [..., 4]."""
    sides = np.minimum(box[2:], boxes[..., 2:]) - np.maximum(box[:2], boxes[..., :2])
    return sides.clip(min=0).prod(-1)


def _compute_prominence(face: Detection, image_shape: tuple[int, ...]) -> float:
    offset = face.center / image_shape[1::-1] - 0.5
    return float(face.size.prod() * np.exp(-8 * offset @ offset))
