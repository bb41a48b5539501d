import cv2
import numpy as np
import pytest
import torch

from relage.inference.prediction import MIN_MOUTH_CONTRAST, MIN_SHARPNESS
from relage.nets.quality import (
    compute_quality_factor,
    measure_quality,
)

BLOCKS = np.random.default_rng(0).integers(30, 226, (28, 28, 3), np.uint8)
CROP = BLOCKS.repeat(8, 0).repeat(8, 1)


def measure_crop(crop):
    return measure_quality(torch.from_numpy(crop[None]))


def test_sharpness_falls_with_blur_and_ignores_contrast():
    crops = [CROP, CROP // 3, *(cv2.GaussianBlur(CROP, (0, 0), sigma) for sigma in (1, 5))]
    sharp, dim, soft, blurred = (measure_crop(crop).sharpness.item() for crop in crops)
    assert dim == pytest.approx(sharp, rel=0.02)
    assert sharp > soft > MIN_SHARPNESS > blurred


def test_each_degradation_raises_the_quality_factor():
    tight = np.pad(CROP[40:-40, 40:-40], [(40, 40), (40, 40), (0, 0)])
    crops = [CROP, tight, CROP[..., [0, 0, 0]], cv2.GaussianBlur(CROP, (0, 0), 3)]
    clean, *degraded = (compute_quality_factor(measure_crop(crop.copy())).item() for crop in crops)
    assert clean == 1
    assert min(degraded) > 1.15


def test_covered_mouth_has_low_contrast():
    masked = CROP.copy()
    masked[130:200, 60:165] = np.random.default_rng(0).normal(200, 4, (70, 105, 3))
    contrasts = [measure_crop(crop).mouth_contrast.item() for crop in (masked, CROP)]
    assert contrasts[0] < MIN_MOUTH_CONTRAST < contrasts[1]
