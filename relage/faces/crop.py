"""The single path from an image to face crops, shared by training, `check` and prediction."""

from dataclasses import dataclass, replace

import numpy as np

from relage.faces.align import compute_square_transform, estimate_similarity_transform, warp_image
from relage.faces.detect import Detection, Detector

Box = tuple[int, int, int, int]  # left, top, right, bottom, in pixels of the decoded image

WHOLE_IMAGE = (0.5, 0.5, 1.0)


@dataclass(frozen=True)
class Crop:
    """One aligned face."""

    pixels: np.ndarray  # [size, size, 3] uint8
    box: Box
    transform: np.ndarray  # [2, 3], from the image to `pixels`
    score: float = 1.0  # the detector's confidence in the aligned face, from 0 to 1


@dataclass(frozen=True)
class Cropper:
    """Aligns faces to crops of `size` pixels. Without a detector, an image is already a crop."""

    size: int
    detector: Detector | None

    def __call__(self, image: np.ndarray, *, is_upright: bool = False) -> list[Crop]:
        """Return the faces of an RGB image, the most prominent first. See `Detector.__call__`."""
        if self.detector is None:
            return [self.crop_square(image, WHOLE_IMAGE)]
        return [self._align_face(image, face) for face in self.detector(image, is_upright)]

    def align_in_box(self, image: np.ndarray, box: Box) -> Crop | None:
        """Return the face in `box`, or None if the box holds no face or is outside the image."""
        left, top, right, bottom = visible_box = _clip_box(np.array(box), image.shape)
        if left == right or top == bottom:
            return None
        if self.detector is None:
            height, width = image.shape[:2]
            side = max(right - left, bottom - top) / max(height, width)
            square = ((left + right) / 2 / width, (top + bottom) / 2 / height, side)
            return replace(self.crop_square(image, square), box=visible_box)
        face = self.detector.detect_in_box(image, visible_box)
        return self._align_face(image, face) if face else None

    def crop_square(self, image: np.ndarray, square: tuple[float, float, float]) -> Crop:
        """Crop `square`: center x, center y and side, as fractions of the image."""
        transform = compute_square_transform(square, image.shape, self.size)
        box = (0, 0, image.shape[1], image.shape[0])
        return Crop(warp_image(image, transform, self.size), box, transform)

    def _align_face(self, image: np.ndarray, face: Detection) -> Crop:
        transform = estimate_similarity_transform(face.landmarks, self.size)
        box = _clip_box(face.box, image.shape)
        return Crop(warp_image(image, transform, self.size), box, transform, face.score)


def _clip_box(box: np.ndarray, image_shape: tuple[int, ...]) -> Box:
    return tuple(box.round().clip(0, 2 * image_shape[1::-1]).astype(int).tolist())
