"""A pixel-level test of whether two thumbnails are versions of one image."""

import cv2
import numpy as np

from relage.faces.perceptual_hash import THUMBNAIL_SIZE

MIN_CORRELATION = 0.88  # duplicates reach about 0.98, and similar faces of different people 0.8
# The center is tested too, since a fixed background can dominate an image that is not aligned.
MIN_CENTER_CORRELATION = 0.95
MARGIN = 6  # pixels on each side that are not compared, since cropping may have removed them
_INNER_SIZE = THUMBNAIL_SIZE - 2 * MARGIN
_INNER = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
_CENTER = np.s_[19:-19, 19:-19]  # of the inner region


def is_same_image(left: np.ndarray, right: np.ndarray) -> bool:
    """Return whether two [64, 64] thumbnails agree in detail after affine registration."""
    overall, center = compute_correlations(left, right)
    return overall >= MIN_CORRELATION and center >= MIN_CENTER_CORRELATION


def compute_correlations(left: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    """Return the correlation of two registered thumbnails' detail, overall and in the center."""
    left, right = left.astype(np.float32), right.astype(np.float32)
    try:
        transform = _estimate_transform(left, right)
    except cv2.error:  # the registration diverged
        return 0, 0
    expected = _extract_detail(left)[_INNER]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    actual = cv2.warpAffine(_extract_detail(right), transform, (_INNER_SIZE,) * 2, flags=flags)
    return _compute_correlation(expected, actual), _compute_correlation(
        expected[_CENTER], actual[_CENTER]
    )


def _estimate_transform(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the [2, 3] matrix from the inner region of `left` to `right`."""
    # At half resolution, ECC is faster and converges from a larger displacement.
    template, image = (
        cv2.resize(each, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        for each in (left[_INNER], right)
    )
    initial = np.array([[1, 0, MARGIN / 2], [0, 1, MARGIN / 2]], np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-3)
    mask, blur_size = np.ones(image.shape, np.uint8), 3
    _, transform = cv2.findTransformECC(
        template, image, initial, cv2.MOTION_AFFINE, criteria, mask, blur_size
    )
    transform[:, 2] = 2 * transform[:, 2] + (1 - transform[:, :2].sum(1)) / 2
    return transform


def _extract_detail(thumbnail: np.ndarray) -> np.ndarray:
    """Band-pass filter, and compress the amplitude so that a few strong edges do not dominate."""
    detail = cv2.GaussianBlur(thumbnail, (0, 0), 1) - cv2.GaussianBlur(thumbnail, (0, 0), 2)
    return detail / (np.abs(detail) + np.abs(detail).mean() + 1e-3)


def _compute_correlation(left: np.ndarray, right: np.ndarray) -> float:
    return float(cv2.matchTemplate(left, right, cv2.TM_CCOEFF_NORMED).item())
