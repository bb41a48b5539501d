"""Normalization of `Predictor`'s arguments to one entry per image."""

import os
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from relage.errors import RelageError
from relage.faces.crop import Box
from relage.faces.decode import ImageSource
from relage.faces.image_files import walk_images

Images = ImageSource | Iterable[ImageSource]

MAX_COORDINATE = 2**31


def iter_images(images: Images) -> Iterator[ImageSource]:
    """Yield each image, with directories replaced by the images below them."""
    for image in _wrap_single_image(images):
        if _is_directory(image):
            yield from walk_images(Path(image))
        else:
            yield image


def iter_images_with_boxes(
    images: Images, boxes: Iterable[Any] | None
) -> Iterator[tuple[ImageSource, list[Box] | None]]:
    """Yield each image with its validated boxes, or with None if its faces must be detected."""
    if boxes is None:
        yield from ((image, None) for image in iter_images(images))
        return
    entries, missing = [boxes] if _is_single_image(images) else boxes, object()
    for image, entry in zip_longest(_wrap_single_image(images), entries, fillvalue=missing):
        if image is missing or entry is missing or _is_directory(image):
            raise RelageError("boxes needs exactly one entry per image, and no directory.")
        yield image, None if entry is None else _parse_boxes(entry)  # type: ignore[misc]


def _is_single_image(images: Images) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim != 4 and images.dtype.kind not in "OU"  # or a batch, or paths
    return isinstance(images, str | bytes) or not isinstance(images, Iterable)


def _wrap_single_image(images: Any) -> Iterable[Any]:
    return [images] if _is_single_image(images) else images


def _is_directory(image: object) -> bool:
    return isinstance(image, str | os.PathLike) and Path(image).is_dir()


def _parse_boxes(entry: Any) -> list[Box]:
    error = RelageError(
        "An image's boxes must be a list of (left, top, right, bottom) in pixels, with "
        f"left < right and top < bottom. Got {entry!r:.100}."
    )
    try:
        boxes = np.asarray(entry, float).round()
    except (TypeError, ValueError) as cause:
        raise error from cause
    if boxes.size == 0:
        return []
    is_valid = boxes.shape[1:] == (4,) and (np.abs(boxes) < MAX_COORDINATE).all()
    if not (is_valid and (boxes[:, :2] < boxes[:, 2:]).all()):
        raise error
    return [tuple(box) for box in boxes.astype(int).tolist()]
