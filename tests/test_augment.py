from math import cos, radians, sin

import pytest
import torch
from torch.testing import assert_close

from relage.nets.augment import augment_batch, render_fixed_view, to_pixels
from relage.settings.training import AugmentSettings

SIZE = 16
DISABLED = dict.fromkeys(AugmentSettings.model_fields, 0) | {"probability": 1}
ENABLED = dict.fromkeys(AugmentSettings.model_fields, 0.4)


def make_coordinate_image():
    """Red is the column index and green the row index, so outputs show where they were sampled."""
    rows, columns = torch.meshgrid(torch.arange(SIZE), torch.arange(SIZE), indexing="ij")
    return torch.stack([columns, rows, torch.full_like(rows, 100)]).float()[None]


def assert_pixels_close(actual, expected):
    assert_close(actual, expected, rtol=0, atol=1e-3)


@pytest.fixture
def augment(monkeypatch):
    """Apply only the given augmentations, with every uniform sample equal to `uniform`.

    At the default of 0.75, a symmetric parameter is half of its limit.
    """

    def apply_augmentation(pixels, uniform=0.75, **settings):
        monkeypatch.setattr(torch, "rand", lambda *shape, **_: torch.full(shape, uniform))
        return augment_batch(pixels, AugmentSettings(**DISABLED | settings))

    return apply_augmentation


def test_to_pixels_moves_the_channel_axis():
    crops = torch.tensor([[[[1, 2, 3], [4, 5, 255]]]], dtype=torch.uint8)
    assert_close(to_pixels(crops), torch.tensor([[[[1.0, 4]], [[2, 5]], [[3, 255]]]]))


def test_zero_limits_and_zero_probability_are_the_identity(augment):
    image = make_coordinate_image()
    assert_pixels_close(augment(image), image)
    assert_pixels_close(augment(image, **ENABLED | {"probability": 0, "flip": 0, "grey": 0}), image)


def test_flip_reverses_columns(augment):
    output = augment(make_coordinate_image(), flip=1)
    assert output[0, :, 2, 3].tolist() == pytest.approx([12, 2, 100])


def test_shift_is_a_fraction_of_the_size_and_pads_with_black(augment):
    image = make_coordinate_image()
    expected = torch.zeros_like(image)
    expected[..., :-2, :-2] = image[..., 2:, 2:]  # 0.125 × 16 pixels
    assert_pixels_close(augment(image, shift=0.25), expected)


def test_zoom_magnifies_about_the_center(augment):
    output = augment(make_coordinate_image(), zoom=0.5)
    assert output[0, :2, 0, 15].tolist() == pytest.approx([7.5 + 7.5 / 1.25, 7.5 - 7.5 / 1.25])


def test_rotation_is_counterclockwise_in_degrees(augment):
    image = make_coordinate_image()
    assert_pixels_close(augment(image, rotation=180), image.rot90(1, (2, 3)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # The two pixels' lumas are 124.2 and 20, with a mean of 72.1.
        ({"brightness": 0.8}, [[255, 140, 70], [28, 28, 28]]),
        ({"contrast": 0.4}, [[225.58, 105.58, 45.58], [9.58, 9.58, 9.58]]),
        ({"saturation": 1}, [[237.9, 87.9, 12.9], [20, 20, 20]]),
        ({"grey": 1}, [[124.2, 124.2, 124.2], [20, 20, 20]]),
    ],
)
def test_color_jitter_matches_hand_computed_values(augment, settings, expected):
    row = torch.tensor([[200, 100, 50], [20, 20, 20]], dtype=torch.uint8)
    output = augment(to_pixels(row.expand(1, 2, 2, 3)), **settings)
    assert_pixels_close(output[0, :, 0].T, torch.tensor(expected).float())


def test_border_blacks_out_more_of_the_top_than_of_the_bottom(augment):
    expected = torch.zeros(1, 3, SIZE, SIZE)
    expected[..., 3:15, 2:14] = 1  # a border of 0.5 × 0.25 × 16 = 2 pixels at the sides
    assert_pixels_close(augment(torch.ones_like(expected), uniform=0.5, border=0.25), expected)


def test_erase_blacks_out_a_square(augment):
    expected = torch.ones(1, 3, SIZE, SIZE)
    expected[..., 8:12, 8:12] = 0  # from the center, with a side of 0.5 × 0.5 × 16 pixels
    assert_pixels_close(augment(torch.ones_like(expected), uniform=0.5, erase=0.5), expected)


def test_parameters_are_per_image_and_determined_by_the_generator():
    images = make_coordinate_image().expand(400, -1, -1, -1)
    settings = AugmentSettings(**DISABLED | {"probability": 0.25, "brightness": 0.5})
    first, repeated, other_seed = (
        augment_batch(images, settings, torch.Generator().manual_seed(seed)) for seed in (0, 0, 1)
    )
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other_seed)
    blue = first[:, 2, 0, 0]
    assert ((blue - 100).abs() > 1e-3).float().mean() == pytest.approx(0.25, abs=0.06)
    assert 50 <= blue.min() < 60
    assert 140 < blue.max() <= 150


def test_fixed_view_zero_is_the_identity():
    image = make_coordinate_image()
    assert torch.equal(render_fixed_view(image, 0), image)


@pytest.mark.parametrize(
    ("view", "zoom", "degrees"),
    [
        (0, 1, 0),
        (2, 1.15, 0),
        (4, 0.9, 0),
        (6, 1.05, 7),
        (8, 1.05, -7),
        (10, 1.3, 0),
        (12, 1, 14),
        (14, 1, -14),
    ],
)
def test_fixed_view_applies_its_transform_and_the_next_view_flips_it(view, zoom, degrees):
    image, angle = make_coordinate_image(), radians(degrees)
    x, y = 12 - 7.5, 5 - 7.5  # row 5, column 12, relative to the center
    expected = [
        7.5 + (x * cos(angle) - y * sin(angle)) / zoom,
        7.5 + (x * sin(angle) + y * cos(angle)) / zoom,
    ]
    output = render_fixed_view(image, view)
    assert output[0, :2, 5, 12].tolist() == pytest.approx(expected)
    assert torch.equal(render_fixed_view(image, view + 1), output.flip(3))
