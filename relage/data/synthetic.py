"""Rendered faces of fictitious subjects, whose age a model can learn."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

IMAGE_SIZE = 96
IMAGES_PER_SUBJECT = 6
AGE_LIMIT = 80  # years, exclusive


def generate_dataset(directory: Path, count: int) -> None:
    """Write `count` PNG images and their `labels.csv` into `directory`."""
    rows = []
    for index in range(count):
        subject, rng = index // IMAGES_PER_SUBJECT, np.random.default_rng((0, index))
        age = int(rng.integers(1, AGE_LIMIT))
        age_std = 1 + age / 25
        name = f"{index:06}.png"
        render_face(subject, age + rng.normal(0, age_std), rng).save(
            directory / name, compress_level=1
        )
        rows.append((name, age, f"s{subject}", age_std, ("female", "male")[subject % 2]))
    labels = pd.DataFrame(rows, columns=["path", "age", "subject", "age_std", "gender"])
    labels.to_csv(directory / "labels.csv", index=False)


def render_face(subject: int, age: float, rng: np.random.Generator) -> Image.Image:
    """Render a face that lengthens with age, as its eyes shrink, wrinkles darken and hair grays.

    Args:
        subject: Seeds the skin color, hair color and proportions.
        age: The apparent age, in years.
        rng: Samples the position, the background and the mouth.
    """
    subject_rng = np.random.default_rng((1, subject))
    skin = subject_rng.uniform(0.55, 1) * np.array([245, 200, 170])
    hair = subject_rng.uniform((20, 10, 0), (110, 60, 30))
    half_width, eye_gap = subject_rng.uniform(22, 28), subject_rng.uniform(9, 13)
    aging = np.clip(age / AGE_LIMIT, 0, 1.1)
    x, y = IMAGE_SIZE / 2 + rng.uniform(-3, 3, 2)
    half_height = 24 + 14 * aging**0.6

    background = rng.integers(70, 190, (6, 6, 3), dtype=np.uint8)
    image = Image.fromarray(background).resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC)
    canvas = ImageDraw.Draw(image)

    def draw_ellipse(dx: float, dy: float, width: float, height: float, color: np.ndarray) -> None:
        box = (x + dx - width, y + dy - height, x + dx + width, y + dy + height)
        canvas.ellipse(box, fill=tuple(color.clip(0, 255).astype(int).tolist()))

    draw_ellipse(0, -8, half_width + 6, half_height, hair + (235 - hair) * aging)
    draw_ellipse(0, 2, half_width, half_height, skin)
    for wrinkle in range(3):
        draw_ellipse(0, -12 - 4 * wrinkle, 14, 0.7, skin * (1 - 0.6 * aging))
    for side in (-1, 1):
        draw_ellipse(side * eye_gap, -2, 6 - 2 * aging, 5 - 3 * aging, np.full(3, 250))
        draw_ellipse(side * eye_gap, -2, 2, 2, hair / 2)
    draw_ellipse(0, half_height / 2 + 2, 8, rng.uniform(1, 4), np.array([170, 60, 70]))
    return image
