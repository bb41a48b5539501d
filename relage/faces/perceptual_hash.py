"""Perceptual hashes, whose Hamming distance is small for two versions of one image.

Run directories and saved models store both hashes, so their bits are a file format.
"""

from itertools import product

import cv2
import numpy as np

from relage.faces.align import warp_image

FINGERPRINT_BITS = 256
FACE_HASH_BITS = 512

THUMBNAIL_SIZE = 64
# The face region spans eyebrows to chin and cheek to cheek in an aligned crop of this size.
ALIGNED_SIZE = 136
_FACE_REGION = np.s_[51:115, 36:100]

# The four axes of the face hash's histogram, as the Fourier frequencies that are retained.
_ORIENTATION_FREQUENCIES = np.arange(2, 6)  # 0 and 1 mostly encode the direction of the light
_CONTRAST_FREQUENCIES = _SPATIAL_FREQUENCIES = np.arange(4)
_POSITIONS = np.pi * (np.arange(THUMBNAIL_SIZE) + 0.5) / THUMBNAIL_SIZE
# A windowed cosine basis: the borders, which cropping removes, have little weight.
_SPATIAL_BASIS = (
    np.cos(np.outer(_SPATIAL_FREQUENCIES, _POSITIONS)) * np.sin(_POSITIONS) ** 0.75
).astype(np.float32)
# The bits that a horizontal flip inverts, [64] uint8: those with an odd sum of the sine flag, the
# orientation frequency and the column frequency.
MIRROR_MASK = np.packbits(
    [
        (is_sine + orientation + column) % 2  # type: ignore[operator]
        for is_sine, orientation, _, _, column in product(
            (0, 1), _ORIENTATION_FREQUENCIES, _CONTRAST_FREQUENCIES, *[_SPATIAL_FREQUENCIES] * 2
        )
    ]
)


def compute_phash(image: np.ndarray) -> str:
    """Return the `fingerprint` of a whole RGB image, as 64 hex digits.

    The bits say which of the 16×16 lowest DCT coefficients exceed their median.
    """
    coefficients = cv2.dct(make_thumbnail(image).astype(np.float32))[:16, :16]
    return np.packbits(coefficients > np.median(coefficients)).tobytes().hex()


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Resize a whole RGB image to a grayscale thumbnail, [64, 64] uint8."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.resize(gray, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)


def make_face_thumbnail(image: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Return a thumbnail of the inner face, without the background.

    Args:
        image: The RGB image, [height, width, 3] uint8.
        transform: The [2, 3] affine matrix from `image` to an aligned crop of `ALIGNED_SIZE`.
    """
    # Half a pixel moves the face's axis of symmetry onto the region's, as mirroring requires.
    centered = transform - [(0, 0, 0.5), (0, 0, 0)]
    return make_thumbnail(warp_image(image, centered, ALIGNED_SIZE)[_FACE_REGION])


def compute_face_hash(thumbnail: np.ndarray) -> str:
    """Return the `face_hash` of a [64, 64] thumbnail, as 128 hex digits.

    Every pixel votes in a histogram over gradient orientation, local contrast, row and column.
    The bits are the signs of that histogram's low Fourier coefficients. Only four frequencies
    per axis encode position, so the hash tolerates shifts and holds no recognizable image.
    """
    thumbnail = thumbnail.astype(np.float32)
    smoothed = cv2.GaussianBlur(thumbnail, (0, 0), 1.5)
    vertical, horizontal = np.gradient(smoothed)
    magnitude, orientation = np.hypot(horizontal, vertical), np.arctan2(vertical, horizontal)
    # Votes have equal weight, except in flat areas, where the orientation is only noise.
    weight = magnitude / (magnitude + 0.05 * magnitude.mean() + 1e-3)
    contrast = smoothed - cv2.GaussianBlur(thumbnail, (0, 0), 4)
    contrast_angle = np.pi / 2 + np.arctan2(contrast, np.abs(contrast).mean())

    phases = np.multiply.outer(_ORIENTATION_FREQUENCIES, orientation, dtype=np.float32)
    orientation_terms = np.stack([np.cos(phases), np.sin(phases)])
    contrast_terms = weight * np.cos(
        np.multiply.outer(_CONTRAST_FREQUENCIES, contrast_angle, dtype=np.float32)
    )
    votes = orientation_terms[:, :, None] * contrast_terms
    # [cosine or sine, orientation, contrast, row, column]
    coefficients = _SPATIAL_BASIS @ votes @ _SPATIAL_BASIS.T
    return np.packbits(coefficients > 0).tobytes().hex()
