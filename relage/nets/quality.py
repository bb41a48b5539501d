"""Image quality of aligned crops, and the factor by which it widens an interval.

The predicted variances barely react to blur, missing context or missing color, although the error
does. The factor enters the conformal scale, so calibration absorbs its typical value: a model that
is calibrated on tight crops does not pay for them twice. The constants below were fitted to
perturbed validation images of APPA-REAL.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from relage.precision import disable_autocast

WORKING_SIZE = 112  # pixels; a larger crop is averaged down to about this size
FINE_SIGMA, COARSE_SIGMA = 0.7, 1.4  # pixels at the working size
MAX_PADDING_VALUE = 2  # of 255
# Left, top, right and bottom, as fractions of the crop.
FACE_REGION = (0.32, 0.39, 0.68, 0.79)
EYE_REGION = (0.32, 0.43, 0.68, 0.53)
MOUTH_REGION = (0.41, 0.66, 0.59, 0.8)


class CropQuality(NamedTuple):
    """Each tensor is [batch]."""

    sharpness: Tensor  # the face's highest frequency band relative to the next, as an RMS ratio
    mouth_contrast: Tensor  # the vertical gradient at the mouth relative to that at the eyes
    padding: Tensor  # the fraction of black pixels, which is what lies outside the image
    chroma: Tensor  # the face's mean difference between its largest and smallest channel, of 255


def measure_quality(crops: Tensor) -> CropQuality:
    """Measure aligned crops, [batch, size, size, 3] uint8."""
    pixels = crops.permute(0, 3, 1, 2).float()
    pixels = F.avg_pool2d(pixels, max(1, round(crops.shape[1] / WORKING_SIZE)))
    red, green, blue = pixels.unbind(1)
    gray = 0.299 * red + 0.587 * green + 0.114 * blue
    with disable_autocast(crops.device):
        fine, coarse = _blur_images(gray, FINE_SIGMA), _blur_images(gray, COARSE_SIGMA)
    gradients = (fine - fine.roll(1, 1)).abs()
    brightest, darkest = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    high_energy = _average_region((gray - fine).square(), FACE_REGION)
    middle_energy = _average_region((fine - coarse).square(), FACE_REGION)
    eye_gradient = _average_region(gradients, EYE_REGION)
    return CropQuality(
        sharpness=(high_energy / (middle_energy + 1e-3)).sqrt(),
        mouth_contrast=_average_region(gradients, MOUTH_REGION) / (eye_gradient + 1e-3),
        padding=(brightest <= MAX_PADDING_VALUE).float().mean((1, 2)),
        chroma=_average_region(brightest - darkest, FACE_REGION),
    )


def compute_quality_factor(quality: CropQuality) -> Tensor:
    """Return the error's expected ratio to that of a sharp, complete color crop, [batch]."""
    return (
        _interpolate_factor(quality.sharpness, start=0.7, stop=0.45, max_factor=1.55)
        * _interpolate_factor(quality.padding, start=0.3, stop=0.6, max_factor=1.28)
        * _interpolate_factor(quality.chroma, start=12, stop=4, max_factor=1.2)
    )


def _interpolate_factor(values: Tensor, *, start: float, stop: float, max_factor: float) -> Tensor:
    """Rise linearly from 1 at `start` to `max_factor` at `stop`, and stay constant outside."""
    return 1 + (max_factor - 1) * ((values - start) / (stop - start)).clamp(0, 1)


def _blur_images(images: Tensor, sigma: float) -> Tensor:
    positions = torch.arange(images.shape[1], device=images.device).float()
    weights = (-0.5 * ((positions[:, None] - positions) / sigma).square()).softmax(1)
    weights = weights * (weights > 1e-6)  # denormal numbers are slow
    return weights @ images @ weights.T


def _average_region(images: Tensor, region: tuple[float, ...]) -> Tensor:
    left, top, right, bottom = (round(fraction * images.shape[1]) for fraction in region)
    return images[:, top:bottom, left:right].mean((1, 2))
