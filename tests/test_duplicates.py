"""Duplicate detection, and the face store that provides its hashes."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from support import REAL_DATA, needs_real_faces

from relage.cache.stage import StageCache
from relage.data import duplicates
from relage.data.audit import find_problems
from relage.data.duplicates import (
    cluster_duplicates,
    compute_face_distances,
    decode_hashes,
    has_duplicate_in,
    has_face_match_in,
)
from relage.data.readers import appa_real
from relage.data.records import DatasetIndex, FaceRecord
from relage.data.synthetic import generate_dataset
from relage.faces.align import TEMPLATE
from relage.faces.decode import decode_image
from relage.faces.detect import Detection
from relage.faces.perceptual_hash import (
    ALIGNED_SIZE,
    compute_face_hash,
    compute_phash,
    make_face_thumbnail,
    make_thumbnail,
)
from relage.faces.yunet import fetch_detector_weights
from relage.pipeline.manifest import build_manifest

STUB_WEIGHTS = b"stub"


def recompress_image(image):
    ImageOps.scale(image, 0.75).save(buffer := io.BytesIO(), "JPEG", quality=70)
    return Image.open(buffer)


EDITS = [
    recompress_image,
    ImageOps.mirror,
    lambda image: ImageOps.crop(image, (image.width // 20, image.height // 20)),
    lambda image: image.crop((image.width // 20, image.height // 20, *image.size)),
]


def make_texture(seed, size=120):
    """Return a random image that is brighter than the background of `make_scene`."""
    pixels = np.random.default_rng(seed).integers(130, 255, (16, 16), np.uint8)
    return Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC).convert("RGB")


def make_scene(face=None, position=(260, 180)):
    """Return a fixed dark background, with a texture that stands for a face."""
    scene = make_texture(999).resize((640, 480)).point(lambda value: value // 4)
    if face:
        scene.paste(face, position)
    return scene


def detect_bright_region(image, is_upright=False):
    mask = Image.fromarray(image[..., 0] > 100)
    if not (corners := mask.getbbox()):
        return []
    origin, extent = np.array(corners[:2]), np.subtract(corners[2:], corners[:2])
    landmarks = origin - 0.5 + extent * (0.5 + 1.5 * (TEMPLATE - (0.5, 0.6)))
    return [Detection(np.array(corners), landmarks, score=1.0)]


@pytest.fixture
def stub_detector(monkeypatch):
    monkeypatch.setattr("relage.pipeline.stages.faces.Detector", lambda _: detect_bright_region)


def make_manifest(index, directory, detector, size=32, known_framing=None):
    with StageCache(directory / "cache") as cache:
        data = SimpleNamespace(known_framing=known_framing)
        return build_manifest(cache, data, size, detector, index)


def build_samples(images, directory, detector, size=32):
    """Return the manifest's samples, in the order of `images`."""
    records = [FaceRecord(str(directory / f"{index}.bmp"), 30) for index in range(len(images))]
    for image, record in zip(images, records, strict=True):
        image.save(record.path)
    samples = make_manifest(DatasetIndex(records), directory, detector, size).samples
    return samples.set_index("path").loc[[record.path for record in records]]


def assert_edits_are_duplicates(originals, directory, detector):
    images = [*originals, *(edit(image) for edit in EDITS for image in originals)]
    samples = build_samples(images, directory, detector)
    expected = np.arange(len(images)) % len(originals)
    np.testing.assert_array_equal(pd.factorize(samples["duplicate_id"])[0], expected)
    return samples


def test_edited_images_are_duplicates_without_alignment(tmp_path):
    originals = [make_texture(seed) for seed in range(12)]
    assert_edits_are_duplicates(originals, tmp_path, None)


def test_edited_images_are_duplicates_with_alignment(stub_detector, tmp_path):
    originals = [make_scene(make_texture(seed)) for seed in range(4)]
    samples = assert_edits_are_duplicates(originals, tmp_path, STUB_WEIGHTS)
    is_match = has_face_match_in(samples["face_hash"], [samples["face_hash"].iloc[0]])
    np.testing.assert_array_equal(is_match, np.arange(len(samples)) % 4 == 0)


@needs_real_faces
@pytest.mark.parametrize("align", [True, False])
def test_edited_real_faces_are_duplicates(align, tmp_path):
    paths = [next((REAL_DATA / "fgnet").rglob(f"{name}.JPG")) for name in ("001A28", "012A24")]
    originals = [Image.open(path).convert("RGB") for path in paths]
    assert_edits_are_duplicates(originals, tmp_path, fetch_detector_weights() if align else None)


@pytest.mark.parametrize("detector", [STUB_WEIGHTS, None])
def test_fixed_background_does_not_join_subjects(detector, stub_detector, tmp_path):
    scenes = [make_scene(make_texture(seed)) for seed in range(10)]
    assert build_samples(scenes, tmp_path, detector)["duplicate_id"].nunique() == 10


def test_face_hash_is_independent_of_crop_size(stub_detector, tmp_path):
    scenes = [make_scene(make_texture(0))]
    small, large = (build_samples(scenes, tmp_path, STUB_WEIGHTS, size) for size in (32, 224))
    assert small["face_hash"].item() == large["face_hash"].item()


def test_synthetic_dataset_has_no_duplicates(tmp_path):
    generate_dataset(tmp_path, 1200)
    thumbnails = [make_thumbnail(decode_image(path)) for path in tmp_path.glob("*.png")]
    hashes = [compute_face_hash(thumbnail) for thumbnail in thumbnails]
    assert len(set(cluster_duplicates(hashes, thumbnails.__getitem__))) == 1200
    assert len(set(cluster_duplicates(hashes))) == 1200


def test_stored_hash_formats_are_unchanged():
    rows, columns = np.mgrid[:ALIGNED_SIZE, :ALIGNED_SIZE]
    pattern = np.sin(rows * columns / 300) + np.cos(rows / 5 + np.sin(columns / 7) * 3)
    image = np.dstack([(128 + 60 * pattern).astype(np.uint8)] * 3)
    face_hash = compute_face_hash(make_face_thumbnail(image, np.eye(2, 3)))
    expected_face_hash = (
        "c336cfc13249af743e6c0b54144354aa4bb531363e95e9c9f6f601824979ee3d"
        "b748cbc9694a7636094bea95be1c11e6f40a1fc1f84b3e7c2e1f1b4496c364ba"
    )
    expected_fingerprint = "fffce000c03f81f083c18f070f3c9c7309ec3eadb633326eb649349ba5b42d2d"
    # Rounding differs between processors, which can invert the sign of a value near zero.
    assert len(face_hash) == len(expected_face_hash)
    assert (int(face_hash, 16) ^ int(expected_face_hash, 16)).bit_count() <= 8
    assert (int(compute_phash(image), 16) ^ int(expected_fingerprint, 16)).bit_count() <= 2


def test_mirror_mask_matches_hash_of_mirrored_thumbnail():
    thumbnail = make_thumbnail(np.asarray(make_texture(0)))
    hashes = [compute_face_hash(each) for each in (thumbnail, thumbnail[:, ::-1], thumbnail[::-1])]
    original, mirrored, upside_down = decode_hashes(hashes)
    assert compute_face_distances(original, mirrored) <= 2
    assert compute_face_distances(original, upside_down) > 200


def test_format_1_fingerprints_match_recompressed_images():
    images = [make_texture(0), make_texture(1), recompress_image(make_texture(0))]
    fingerprints = pd.Series([compute_phash(np.asarray(image)) for image in images])
    assert has_duplicate_in(fingerprints[1:], [fingerprints[0]]).tolist() == [False, True]


def test_pixel_comparisons_are_linear_in_similar_hashes(monkeypatch):
    calls, count = [], 300
    monkeypatch.setattr(duplicates, "is_same_image", lambda *_: calls.append(None))
    hashes = [code.tobytes().hex() for code in np.packbits(np.eye(count, 512, dtype=bool), axis=1)]
    assert len(set(cluster_duplicates(hashes, lambda _: np.zeros((64, 64))))) == count
    assert count <= len(calls) <= count * duplicates.MAX_REJECTIONS


def test_appa_real_crop_without_central_face_is_replaced_or_skipped(stub_detector, tmp_path):
    def make_crop(seed):
        return make_scene(make_texture(seed)).crop((200, 120, 440, 360))

    images = {  # the crop, and the full image
        "good": (make_crop(0), make_scene(make_texture(1))),
        "empty": (make_scene().crop((0, 0, 200, 200)), make_scene(make_texture(2))),
        "bystander": (make_scene(make_texture(3), (0, 0)), make_scene(make_texture(4))),
        "faceless": (make_scene().crop((0, 0, 210, 210)), make_scene()),
        "crop_only": (make_scene().crop((0, 0, 220, 220)), None),
    }
    (tmp_path / "train").mkdir()
    for name, (crop, full_image) in images.items():
        crop.save(tmp_path / "train" / f"{name}.jpg_face.jpg")
        if full_image:
            full_image.save(tmp_path / "train" / f"{name}.jpg")
    for split, names in {"train": images, "valid": [], "test": []}.items():
        lines = ["file_name,real_age", *(f"{name}.jpg,{age}" for age, name in enumerate(names))]
        (tmp_path / f"gt_avg_{split}.csv").write_text("\n".join(lines))

    index = appa_real.read(str(tmp_path), "real")
    manifest = make_manifest(index, tmp_path, STUB_WEIGHTS, known_framing=(0.5, 0.5, 1.0))
    samples = manifest.samples.sort_values("age")
    assert manifest.skipped == [(index.samples[3].path, "no face")]
    assert samples["age"].tolist() == [0, 1, 2, 4]
    expected = build_samples([make_crop(seed) for seed in (0, 2, 4)], tmp_path, STUB_WEIGHTS)
    assert has_face_match_in(expected["face_hash"], samples["face_hash"].tolist()).all()
    problems = find_problems(samples.assign(given_split="train"), manifest.skipped)
    assert sorted(problems[problems["problem"].str.contains("full image")]["age"]) == [1, 2]
