"""Batched image augmentation on the device, with independent parameters for each image.

`pixels` is always a float tensor of shape `[batch, 3, size, size]`, with values from 0 to 255.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from relage.precision import disable_autocast
from relage.settings.training import AugmentSettings
from relage.transfers import upload_tensor

# (zoom, rotation in degrees) of the test-time views. Each entry also has a mirrored view.
FIXED_VIEWS = [(1, 0), (1.15, 0), (0.9, 0), (1.05, 7), (1.05, -7), (1.3, 0), (1, 14), (1, -14)]


def to_pixels(crops: Tensor) -> Tensor:
    """Convert uint8 `[batch, size, size, 3]` to pixels, in the channels-last memory format."""
    return crops.permute(0, 3, 1, 2).float()


def render_fixed_view(pixels: Tensor, view: int) -> Tensor:
    """Apply a deterministic test-time augmentation.

    Args:
        pixels: `[batch, 3, size, size]`.
        view: An index from 0 to 15. View 0 is the identity, view 2k applies `FIXED_VIEWS[k]`, and
            view 2k + 1 is its horizontal flip.
    """
    zoom, degrees = FIXED_VIEWS[view // 2]
    if (zoom, degrees) != (1, 0):
        ones = torch.ones_like(pixels[:, 0, 0, 0])
        pixels = apply_affine(pixels, zoom * ones, math.radians(degrees) * ones, 0 * ones, 0 * ones)
    return pixels.flip(3) if view % 2 else pixels


def augment_batch(
    pixels: Tensor, settings: AugmentSettings, generator: torch.Generator | None = None
) -> Tensor:
    """Apply a random flip, affine transform, color jitter, black border and erasure.

    Args:
        pixels: `[batch, 3, size, size]`.
        settings: The `augment` config. `flip` and `grey` are probabilities themselves; each
            other augmentation applies to an image with `probability`.
        generator: A CPU generator, or None for the global one of the pixels' device.

    Returns:
        Pixels of the same shape, in the channels-last memory format.
    """
    device = generator.device if generator else pixels.device
    samples = torch.rand(17, len(pixels), generator=generator, device=device)
    samples = upload_tensor(samples, pixels.device)
    use_affine, use_jitter, use_erasure, use_border = samples[:4] < settings.probability
    zoom, angle, shift_x, shift_y = use_affine * (2 * samples[5:9] - 1)
    brightness, contrast, saturation = use_jitter * (2 * samples[9:12] - 1)
    flip, (grey, border, left, top, side) = samples[4], samples[12:]
    pixels = apply_affine(
        pixels,
        zoom=1 + settings.zoom * zoom,
        angle=math.radians(settings.rotation) * angle,
        shift_x=settings.shift * shift_x,
        shift_y=settings.shift * shift_y,
        is_flipped=flip < settings.flip,
    )
    pixels = apply_color_jitter(
        pixels,
        brightness=1 + settings.brightness * brightness,
        contrast=1 + settings.contrast * contrast,
        saturation=(1 + settings.saturation * saturation) * (grey >= settings.grey),
    )

    # Aligning a tightly cropped image leaves a black border, which is widest at the top.
    border = use_border * border * settings.border
    visible = _make_box_mask(pixels, border, 1.5 * border, 1 - border, 1 - border / 2)
    if settings.erase:
        side = use_erasure * side * settings.erase
        visible &= ~_make_box_mask(pixels, left, top, left + side, top + side)
    return (pixels * visible).contiguous(memory_format=torch.channels_last)


def apply_affine(
    pixels: Tensor,
    zoom: Tensor,
    angle: Tensor,
    shift_x: Tensor,
    shift_y: Tensor,
    is_flipped: Tensor | None = None,
) -> Tensor:
    """Resample each image bilinearly, with black outside its bounds.

    Args:
        pixels: `[batch, 3, size, size]`.
        zoom: The magnification about the center, `[batch]`.
        angle: The counterclockwise rotation in radians, `[batch]`.
        shift_x: The sampling window's offset to the right as a fraction of `size`, `[batch]`.
        shift_y: Its offset downward, in the same unit.
        is_flipped: Whether to mirror the image first, `[batch]`.
    """
    cos, sin = angle.cos() / zoom, angle.sin() / zoom
    matrices = torch.stack([cos, -sin, 2 * shift_x, sin, cos, 2 * shift_y], dim=1).view(-1, 2, 3)
    if is_flipped is not None:
        matrices[:, 0] *= 1 - 2 * is_flipped[:, None]
    # `F.affine_grid` would round the coordinates under TF32.
    size = pixels.shape[-1]
    axis = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
    per_x, per_y, offset = matrices[:, None, None].unbind(-1)
    grid = (per_x * axis[:, None] + offset) + per_y * axis[:, None, None]
    with disable_autocast(pixels.device):
        return F.grid_sample(pixels, grid, align_corners=False)


def apply_color_jitter(
    pixels: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor
) -> Tensor:
    """Scale saturation, then contrast, then brightness, by `[batch]` factors; 1 is the identity."""
    red, green, blue = pixels.split(1, dim=1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue  # ITU-R BT.601
    pixels = luma.lerp(pixels, _unsqueeze_to_4d(saturation))
    pixels = luma.mean((2, 3), keepdim=True).lerp(pixels, _unsqueeze_to_4d(contrast))
    return (pixels * _unsqueeze_to_4d(brightness)).clamp_(0, 255)


def _make_box_mask(
    pixels: Tensor, left: Tensor, top: Tensor, right: Tensor, bottom: Tensor
) -> Tensor:
    """Return `[batch, 1, size, size]`, true inside boxes whose edges are fractions of `size`."""
    size = pixels.shape[-1]
    x = (torch.arange(size, device=pixels.device) + 0.5) / size
    y = x[:, None]
    in_columns = (x > _unsqueeze_to_4d(left)) & (x < _unsqueeze_to_4d(right))
    in_rows = (y > _unsqueeze_to_4d(top)) & (y < _unsqueeze_to_4d(bottom))
    return in_columns & in_rows


def _unsqueeze_to_4d(values: Tensor) -> Tensor:
    return values[:, None, None, None]
