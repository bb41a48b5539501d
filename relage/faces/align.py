"""Alignment to one landmark template, so that a model transfers between data sets.

A transform is a 2×3 similarity matrix from image coordinates to crop coordinates.
"""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np

# The eyes, the nose and the corners of the mouth, as fractions of the crop size.
TEMPLATE = np.array([(0.379, 0.477), (0.621, 0.477), (0.5, 0.628), (0.395, 0.727), (0.605, 0.727)])
ANTIALIAS_BELOW_SCALE = 0.8


def estimate_similarity_transform(
    landmarks: np.ndarray, size: int, zoom: float = 1.0
) -> np.ndarray:
    """Return the least-squares similarity from `landmarks` to the template.

    Args:
        landmarks: [5, 2], as (x, y) in pixels.
        size: The side of the crop, in pixels.
        zoom: The scale of the template about the crop's center.
    """
    source = landmarks @ (1, 1j)  # a similarity is linear in complex numbers
    target = ((TEMPLATE - 0.5) * zoom + 0.5) @ (size, size * 1j)
    centered = source - source.mean()
    factor = np.vdot(centered, target) / np.vdot(centered, centered)
    shift = target.mean() - factor * source.mean()
    return np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
    )


def compute_square_transform(
    square: tuple[float, float, float], shape: tuple[int, ...], size: int
) -> np.ndarray:
    """Return the transform that maps `square` to a crop of `size` pixels.

    Args:
        square: Center x, center y and side, as fractions of the width, height and longer side.
        shape: The image's shape, starting with (height, width).
        size: The side of the crop, in pixels.
    """
    center_x, center_y, side = square
    height, width = shape[:2]
    scale = size / (side * max(height, width))
    shift = size / 2 - scale * np.array([center_x * width, center_y * height]) + (scale - 1) / 2
    return np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])


def warp_image(
    image: np.ndarray, transform: np.ndarray, size: int, *, is_draft: bool = False
) -> np.ndarray:
    """Return the [size, size, 3] crop for `transform`. Pixels outside `image` are black.

    Args:
        is_draft: Use faster filters, which suffice for detection.
    """
    scale = float(np.hypot(transform[0, 0], transform[1, 0]))
    if scale < ANTIALIAS_BELOW_SCALE:
        resize = resize_quickly if is_draft else partial(cv2.resize, interpolation=cv2.INTER_AREA)
        image, transform = _downsample_region(image, transform, size, scale, resize)
    interpolation = cv2.INTER_LINEAR if is_draft else cv2.INTER_CUBIC
    return cv2.warpAffine(image, transform, (size, size), flags=interpolation)


def resize_quickly(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resize to (width, height) by halving: area averaging is slow for any other factor."""
    halving_count = max(0, int(np.log2(min(np.divide(image.shape[1::-1], size)))))
    image = cv2.resize(image, [side << halving_count for side in size])
    for _ in range(halving_count):
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return image


def transform_points(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply a 2×3 `transform` to points of shape [..., 2]."""
    return points @ transform[:, :2].T + transform[:, 2]


def _downsample_region(
    image: np.ndarray,
    transform: np.ndarray,
    size: int,
    scale: float,
    resize: Callable[..., np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Downsample the source region and adjust `transform`: `warpAffine` alone would alias."""
    corners = np.array([(0, 0), (0, size), (size, 0), (size, size)])
    source_corners = transform_points(corners, cv2.invertAffineTransform(transform))
    extent = np.array(image.shape[1::-1])
    start = (source_corners.min(0) - 2 / scale).clip(0, extent - 1).astype(int)
    stop = (source_corners.max(0) + 2 / scale).clip(start + 1, extent).astype(int)
    target_size = np.maximum(1, np.round((stop - start) * scale)).astype(int)
    region = image[start[1] : stop[1], start[0] : stop[0]]
    downsampled = resize(region, target_size.tolist())
    step = (stop - start) / target_size
    to_image = np.vstack([np.column_stack([np.diag(step), start + (step - 1) / 2]), (0, 0, 1)])
    return downsampled, transform @ to_image
