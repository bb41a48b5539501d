"""The face store: every distinct image is decoded, aligned and hashed once."""

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from relage.cache.arrays import create_array, write_array_rows
from relage.cache.stage import CachedFile, Stage
from relage.console import show_progress
from relage.faces.align import compute_square_transform
from relage.faces.crop import Crop, Cropper
from relage.faces.decode import ImageDecodeError, decode_image
from relage.faces.detect import Detector
from relage.faces.perceptual_hash import (
    ALIGNED_SIZE,
    THUMBNAIL_SIZE,
    compute_face_hash,
    compute_phash,
    make_face_thumbnail,
    make_thumbnail,
)
from relage.threads import map_in_threads

NO_FACE = "no face"
MIN_CROP_FACE_WIDTH = 0.25  # as a fraction of the width of a publisher's crop


class AlignmentResult(NamedTuple):
    """What the face store records about one image."""

    problem: str | None  # why the image is skipped
    detected: int = 0  # the number of faces
    fingerprint: str = ""
    face_hash: str = ""
    used_full_image: bool = False


class AlignedFace(NamedTuple):
    """The pixels that the face store holds for one image."""

    crop: np.ndarray  # [size, size, 3] uint8, the network's input
    thumbnail: np.ndarray  # [64, 64] uint8, for duplicate detection; independent of `size`


@dataclass(frozen=True)
class AlignFacesStage(Stage):
    """Writes `crops.npy`, `thumbnails.npy` and `results.json`, each with one row per image.

    Args:
        paths: The image files.
        content_hashes: The files' hashes, which replace `paths` in the cache key.
        size: The side of a crop, in pixels.
        detector: YuNet's weights, or None if the images are already aligned.
        known_framing: The (center x, center y, side) to crop if no face is detected, as fractions
            of the image. With None, such an image is skipped.
        full_images: By row, the image that a publisher's crop was extracted from. It replaces a
            crop that is not centered on a face.
    """

    name = "faces"

    paths: list[str] = field(compare=False)
    content_hashes: list[str]
    size: int
    detector: bytes | None
    known_framing: tuple[float, float, float] | None
    full_images: dict[int, CachedFile] = field(default_factory=dict)

    def build(self, directory: Path) -> None:
        cropper = Cropper(self.size, Detector(self.detector) if self.detector else None)
        image_count = len(self.paths)
        crops_path, thumbnails_path = directory / "crops.npy", directory / "thumbnails.npy"
        create_array(crops_path, (image_count, self.size, self.size, 3), np.uint8)
        create_array(thumbnails_path, (image_count, THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)
        results = []
        with show_progress("Aligning faces", image_count) as advance:
            aligned = map_in_threads(partial(self._align_image, cropper), range(image_count))
            for row, (result, face) in enumerate(aligned):
                results.append(result._asdict())
                if face:
                    write_array_rows(crops_path, row, face.crop[None])
                    write_array_rows(thumbnails_path, row, face.thumbnail[None])
                advance(1)
        (directory / "results.json").write_text(json.dumps(results))

    def _align_image(
        self, cropper: Cropper, row: int
    ) -> tuple[AlignmentResult, AlignedFace | None]:
        try:
            image = decode_image(self.paths[row])
            fingerprint, crops = compute_phash(image), cropper(image)
            used_full_image = row in self.full_images and not _is_centered_on_face(image, crops)
            if used_full_image:
                image = decode_image(self.full_images[row].path)
                crops = cropper(image)
        except ImageDecodeError as error:
            return AlignmentResult(f"unreadable: {error}"), None
        known_framing = None if used_full_image else self.known_framing
        if not (crops or known_framing):
            return AlignmentResult(NO_FACE), None
        face = select_face(cropper, image, crops, known_framing)
        face_hash = compute_face_hash(face.thumbnail)
        return AlignmentResult(None, len(crops), fingerprint, face_hash, used_full_image), face


def select_face(
    cropper: Cropper,
    image: np.ndarray,
    crops: list[Crop],
    known_framing: tuple[float, float, float] | None,
) -> AlignedFace:
    """Return the most prominent face of `image`.

    `crops` is `cropper(image)`. If it is empty, `known_framing` is required.
    """
    if cropper.detector is None:
        return AlignedFace(crops[0].pixels, make_thumbnail(image))
    if known_framing and not crops:
        pixels = cropper.crop_square(image, known_framing).pixels
        transform = compute_square_transform(known_framing, image.shape, ALIGNED_SIZE)
    else:
        pixels, transform = crops[0].pixels, crops[0].transform * (ALIGNED_SIZE / cropper.size)
    return AlignedFace(pixels, make_face_thumbnail(image, transform))


def _is_centered_on_face(image: np.ndarray, crops: list[Crop]) -> bool:
    if not crops:
        return False
    (height, width, _), (left, top, right, bottom) = image.shape, crops[0].box
    contains_center = left < width / 2 < right and top < height / 2 < bottom
    return contains_center and right - left >= MIN_CROP_FACE_WIDTH * width
