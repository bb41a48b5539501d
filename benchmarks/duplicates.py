"""Duplicate detection on real faces: false matches, recall, and the time at CACD's size.

python -m benchmarks.duplicates WORK_DIRECTORY [tuning | test] [--faces N] [--duplicates N]

The data sets come from RELAGE_DATA. Each is shuffled and halved: the thresholds are chosen on the
tuning half and reported on the test half. The thumbnails are cached in WORK_DIRECTORY, which
also receives a contact sheet of the closest pairs, because the data sets have true duplicates.
These files show real faces.
"""

import argparse
import io
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from omegaconf import OmegaConf
from PIL import Image, ImageOps
from scipy.stats import norm

from relage.data.duplicates import (
    MAX_CANDIDATE_DISTANCE,
    MAX_UNVERIFIED_DISTANCE,
    cluster_duplicates,
    compute_face_distances,
    decode_hashes,
)
from relage.faces.crop import Cropper
from relage.faces.decode import decode_image
from relage.faces.detect import Detector
from relage.faces.image_files import walk_images
from relage.faces.perceptual_hash import FACE_HASH_BITS, compute_face_hash
from relage.faces.yunet import fetch_detector_weights
from relage.pipeline.stages.faces import select_face

DATASETS = ("utkface", "fairface", "fgnet")
PARTS = ("tuning", "test")
CACD_SIZE = 159_449
CONTACT_SHEET_PAIRS = 60
# For the few images with no detection. FairFace's crops are framed much as UTKFace's are.
KNOWN_FRAMING = tuple(
    OmegaConf.load(Path(__file__).parents[1] / "conf/data/utkface.yaml").known_framing
)

Edit = Callable[[Image.Image], Image.Image]


def crop_sides(image: Image.Image, fractions: tuple[float, ...]) -> Image.Image:
    """Remove `fractions` of the left, top, right and bottom."""
    border = np.round(np.multiply(fractions, image.size * 2)).astype(int)
    return ImageOps.crop(image, tuple(border.tolist()))


def recompress_image(image: Image.Image) -> Image.Image:
    """Scale to 75% and encode as JPEG at quality 50."""
    ImageOps.scale(image, 0.75).save(buffer := io.BytesIO(), "JPEG", quality=50)
    return Image.open(buffer)


EDITS: dict[str, Edit] = {
    "recompressed": recompress_image,
    "mirrored": ImageOps.mirror,
    "cropped all sides": partial(crop_sides, fractions=(0.05,) * 4),
    "cropped two sides": partial(crop_sides, fractions=(0.05, 0.05, 0, 0)),
    "all three": lambda image: recompress_image(ImageOps.mirror(crop_sides(image, (0.05,) * 4))),
}


def load_thumbnails(paths: list[str], edit: Edit, cropper: Cropper, cache_path: Path) -> np.ndarray:
    """Return the thumbnail of each edited image, [images, 64, 64] uint8."""
    if not cache_path.exists():
        images = (decode_image(edit(Image.fromarray(decode_image(path)))) for path in paths)
        faces = (select_face(cropper, image, cropper(image), KNOWN_FRAMING) for image in images)
        np.save(cache_path, [face.thumbnail for face in faces])
    return np.load(cache_path)


def compute_hashes(thumbnails: np.ndarray) -> list[str]:
    return [compute_face_hash(thumbnail) for thumbnail in thumbnails]


def find_closest_pairs(hashes: list[str], thumbnails: np.ndarray) -> pd.DataFrame:
    """Compare all pairs exhaustively, and return the candidates, the closest first.

    Pairs at distance 0 are left out: they are identical files, and would fill the contact sheet.
    """
    codes, pairs = decode_hashes(hashes), []
    cluster_ids = cluster_duplicates(hashes, thumbnails.__getitem__)
    for left in range(1, len(codes)):
        distances = compute_face_distances(codes[left], codes[:left])
        for right in np.flatnonzero((distances > 0) & (distances <= MAX_CANDIDATE_DISTANCE)):
            is_match = cluster_ids[left] == cluster_ids[right]
            pairs.append((int(distances[right]), is_match, left, right))
    return pd.DataFrame(sorted(pairs), columns=["distance", "is_match", "left", "right"])


def save_contact_sheet(pairs: pd.DataFrame, paths: list[str], target: Path) -> None:
    """Label each pair with its distance: green for a match, and red for a rejected pair."""
    size, columns = 96, 6
    sheet = np.zeros((CONTACT_SHEET_PAIRS // columns * size, columns * 2 * size, 3), np.uint8)
    for number, (distance, is_match, *indices) in enumerate(pairs[:CONTACT_SHEET_PAIRS].to_numpy()):
        tile = np.hstack([cv2.resize(decode_image(paths[i]), (size, size)) for i in indices])
        color = (0, 255, 0) if is_match else (255, 0, 0)
        cv2.putText(tile, str(distance), (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, color, 2)
        top, left = number // columns * size, number % columns * 2 * size
        sheet[top : top + size, left : left + 2 * size] = tile
    Image.fromarray(sheet).save(target)


def measure_dataset(
    paths: list[str], duplicate_count: int, cropper: Cropper, prefix: Path
) -> tuple[dict[str, object], np.ndarray]:
    """Return the metrics and the thumbnails of `paths`. Output files start with `prefix`."""
    thumbnails = load_thumbnails(
        paths, Image.Image.copy, cropper, Path(f"{prefix}-{len(paths)}.npy")
    )
    hashes = compute_hashes(thumbnails)
    pairs = find_closest_pairs(hashes, thumbnails)
    save_contact_sheet(pairs, paths, Path(f"{prefix}-closest.png"))
    unverified_count = (pairs["distance"] <= MAX_UNVERIFIED_DISTANCE).sum()
    metrics: dict[str, object] = {
        "faces": len(paths),
        "candidates": len(pairs),
        "matches": f"{pairs['is_match'].sum()} ({unverified_count})",
    }
    count = min(duplicate_count, len(paths))
    for name, edit in EDITS.items():
        edited = load_thumbnails(paths[:count], edit, cropper, Path(f"{prefix}-{name}-{count}.npy"))
        all_hashes, all_thumbnails = [*hashes, *compute_hashes(edited)], [*thumbnails, *edited]
        verified, unverified = (
            np.mean(cluster_ids[:count] == cluster_ids[len(paths) :])
            for cluster_ids in (
                cluster_duplicates(all_hashes, all_thumbnails.__getitem__),
                cluster_duplicates(all_hashes),
            )
        )
        metrics[name] = f"{100 * verified:.1f} ({100 * unverified:.1f})"
    return metrics, thumbnails


def time_clustering(thumbnails: np.ndarray) -> float:
    """Return the seconds to cluster `CACD_SIZE` simulated hashes, of which 10% are duplicates.

    The bits are thresholded Gaussians with the mean and covariance of the real hashes, since
    correlated bits fill the buckets less evenly than independent ones do. The pixel comparisons
    run on the real `thumbnails`, which are repeated.
    """
    rng = np.random.default_rng(0)
    real_bits = np.unpackbits(decode_hashes(compute_hashes(thumbnails)), axis=1).astype(np.float32)
    correlation = np.sin(np.pi / 2 * np.corrcoef(real_bits.T))  # thresholding undoes the sine
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    factor = (eigenvectors * np.sqrt(eigenvalues.clip(0))).astype(np.float32)
    latent = rng.standard_normal((CACD_SIZE, FACE_HASH_BITS), np.float32) @ factor.T
    bits = latent < norm.ppf(real_bits.mean(0))
    count = CACD_SIZE // 10
    bits[-count:] = bits[:count] ^ (rng.random((count, FACE_HASH_BITS)) < 0.1)
    simulated = [code.tobytes().hex() for code in np.packbits(bits, axis=1)]
    rows = np.arange(CACD_SIZE) % (CACD_SIZE - count) % len(thumbnails)
    start = time.process_time()
    cluster_duplicates(simulated, lambda index: thumbnails[rows[index]])
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("part", choices=PARTS, nargs="?", default="test")
    parser.add_argument("--faces", type=int, default=4000, help="at most, per data set")
    parser.add_argument("--duplicates", type=int, default=200, help="per data set and edit")
    arguments = parser.parse_args()
    arguments.work_directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    detector, results = Detector(fetch_detector_weights()), {}
    aligned: list[np.ndarray] = []
    for dataset in DATASETS:
        paths = list(walk_images(Path(os.environ["RELAGE_DATA"], dataset)))
        order = np.random.default_rng(0).permutation(len(paths))[PARTS.index(arguments.part) :: 2]
        paths = [paths[index] for index in order[: arguments.faces]]
        for mode, cropper in (("aligned", Cropper(16, detector)), ("whole", Cropper(16, None))):
            prefix = arguments.work_directory / f"{arguments.part}-{dataset}-{mode}"
            results[dataset, mode], thumbnails = measure_dataset(
                paths, arguments.duplicates, cropper, prefix
            )
            aligned.extend(thumbnails if cropper.detector else [])
    print("Pairs of images, and recall in percent. In parentheses: by the hash alone.")
    print(pd.DataFrame.from_dict(results, orient="index").to_string())
    print(
        f"Clustering {CACD_SIZE:,} hashes: {time_clustering(np.array(aligned)):.1f} s of CPU time"
    )


if __name__ == "__main__":
    main()
