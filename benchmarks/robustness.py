"""Statuses and coverage on perturbed test images: `python -m benchmarks.robustness RUN`."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from relage import Predictor
from relage.csv_io import read_csv
from relage.faces.align import transform_points
from relage.faces.crop import Crop
from relage.faces.decode import decode_image

Perturbation = Callable[[Image.Image, Crop], Image.Image]

# From the bridge of the nose to below the chin, as fractions of the aligned crop.
MASK_OUTLINE = np.array(
    [(0.5, 0.54), (0.73, 0.6), (0.7, 0.8), (0.58, 0.92), (0.42, 0.92), (0.3, 0.8), (0.27, 0.6)]
)
MASK_COLOR = (150, 195, 225)


def rotate_image(image: Image.Image, _face: Crop, degrees: int) -> Image.Image:
    return image.rotate(degrees, Image.Resampling.BICUBIC, expand=True)


def rotate_by_right_angle(image: Image.Image, face: Crop) -> Image.Image:
    """The face's position selects the angle, as a reproducible pseudorandom choice."""
    return image.rotate(90 * (1 + sum(face.box) % 3), expand=True)


def blur_image(image: Image.Image, face: Crop, fraction: float) -> Image.Image:
    """Apply a Gaussian whose standard deviation is `fraction` of the face's width."""
    return image.filter(ImageFilter.GaussianBlur(fraction * (face.box[2] - face.box[0])))


def upscale_image(image: Image.Image, face: Crop, face_width: int) -> Image.Image:
    """Downsample until the face is `face_width` pixels wide, and restore the image's size."""
    scale = face_width / (face.box[2] - face.box[0])
    size = round(scale * image.width), round(scale * image.height)
    return image.resize(size, Image.Resampling.LANCZOS).resize(image.size)


def draw_mask(image: Image.Image, face: Crop) -> Image.Image:
    to_image = cv2.invertAffineTransform(face.transform)
    outline = transform_points(MASK_OUTLINE * len(face.pixels), to_image)
    masked = image.copy()
    ImageDraw.Draw(masked).polygon(outline.ravel().tolist(), MASK_COLOR)
    return masked


PERTURBATIONS: dict[str, Perturbation] = {
    "none": lambda image, _: image,
    "rotation by 90°, 180° or 270°": rotate_by_right_angle,
    "rotation by 30°": partial(rotate_image, degrees=30),
    "rotation by 45°": partial(rotate_image, degrees=45),
    "blur of 1%": partial(blur_image, fraction=0.01),
    "blur of 2.5%": partial(blur_image, fraction=0.025),
    "upscaled from 40 pixels": partial(upscale_image, face_width=40),
    "upscaled from 20 pixels": partial(upscale_image, face_width=20),
    "grayscale": lambda image, _: image.convert("L"),
    "tight crop": lambda image, face: image.crop(face.box),
    "mask": draw_mask,
}


def select_samples(
    predictor: Predictor, predictions: pd.DataFrame, count: int
) -> Iterator[tuple[Image.Image, Crop, float]]:
    """Yield the image, main face and age of `count` random rows with a detected face."""
    for path, age in predictions.sample(frac=1, random_state=0)[["path", "age"]].to_numpy():
        image = decode_image(path)
        if crops := predictor.cropper(image):
            yield Image.fromarray(image), crops[0], age
            if (count := count - 1) == 0:
                return


def format_row(
    predictor: Predictor, name: str, samples: list[tuple[Image.Image, Crop, float]]
) -> str:
    images = (PERTURBATIONS[name](image, face) for image, face, _ in samples)
    faces = pd.DataFrame(face for face in predictor.stream(images) if not face.face)
    faces["age"] = [age for _, _, age in samples]
    accepted = faces[faces["status"] == "ok"]
    coverage = accepted["age"].between(accepted["lower"], accepted["upper"]).mean()
    mae = (accepted["estimate"] - accepted["age"]).abs().mean()
    metrics = f"{coverage:.1%} | {mae:.2f}" if len(accepted) else " | "
    counts = Counter(faces["status"][faces["status"] != "ok"]).most_common()
    other_statuses = ", ".join(f"{count} `{status}`" for status, count in counts)
    return f"| {name} | {len(accepted)} | {metrics} | {other_statuses} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run whose images are still in place")
    parser.add_argument("--count", type=int, default=300, help="the number of test images")
    parser.add_argument("--only", nargs="+", choices=PERTURBATIONS, default=PERTURBATIONS)
    options = parser.parse_args()
    predictor = Predictor.load(options.run)
    predictions = read_csv(options.run / "predictions.csv").query("split == 'test'")
    samples = list(select_samples(predictor, predictions, options.count))
    print(f"| Perturbation | `ok`, of {len(samples)} | Coverage | MAE | Other statuses |")
    print("|---|---|---|---|---|")
    for name in options.only:
        print(format_row(predictor, name, samples), flush=True)


if __name__ == "__main__":
    main()
