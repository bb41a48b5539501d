"""Tests on the data sets in RELAGE_DATA. The only pretrained backbone is ResNet-18."""

import io
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageFilter
from support import (
    ESTIMATES,
    REAL_DATA,
    needs_real_faces,
    read_metrics,
    read_predictions,
    run_command,
    run_training,
)

from relage import Predictor
from relage.csv_io import read_csv
from relage.faces.align import TEMPLATE, transform_points
from relage.faces.crop import Cropper
from relage.faces.decode import decode_image
from relage.faces.detect import Detector
from relage.faces.yunet import fetch_detector_weights

pytestmark = [needs_real_faces, pytest.mark.xdist_group("real")]
RECIPE = ["backbone=resnet18", "backbone.size=96", "stored_views=0", "wandb.mode=disabled"]
RECIPE += ["trainer.accelerator=cpu", "trainer.precision=fp32", "dar.rounds=0"]


def load_portrait(name):
    return Image.open(next((REAL_DATA / "fgnet").rglob(f"{name}.JPG"))).convert("RGB")


def scale_image(image, factor, resample=Image.Resampling.LANCZOS):
    return image.resize([int(side * factor) for side in image.size], resample)


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def fgnet_run(tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("fgnet"), "data=fgnet", *RECIPE)


@pytest.fixture(scope="module")
def predictor(fgnet_run):
    return Predictor.load(fgnet_run, precision="fp32")


@pytest.fixture
def zero_novelty(predictor, monkeypatch):
    """Keeps `unfamiliar` from taking precedence over the other statuses."""
    monkeypatch.setattr(
        predictor.estimator.model.novelty, "forward", lambda features: 0 * features[:, 0]
    )


@pytest.fixture(scope="module")
def detector():
    return Detector(fetch_detector_weights())


@pytest.fixture(scope="module")
def portrait():
    """Its face is about 250 pixels wide."""
    return load_portrait("001A28")


def test_predictor_matches_fgnet_run(fgnet_run, predictor):
    test, splits = read_predictions(fgnet_run, "test"), read_csv(fgnet_run / "splits.csv")
    assert len(splits) >= 0.99 * 1002
    median_age = splits.query("split == 'train'")["age"].median()
    assert read_metrics(fgnet_run)["test/mae"] < (test["age"] - median_age).abs().mean()
    assert (test["quality_factor"][:40] > 1.1).any()
    faces = pd.DataFrame(predictor.predict(test["path"][:40])).query("face == 0")
    np.testing.assert_allclose(faces[ESTIMATES], test[ESTIMATES][:40], atol=0.01)


def test_crop_is_independent_of_the_file_format(portrait, detector):
    exif = Image.Exif()
    exif[274] = 6
    encodings = {
        "EXIF": encode_image(portrait.rotate(90, expand=True), "JPEG", exif=exif),
        "grayscale": encode_image(portrait.convert("L"), "JPEG"),
        "16-bit": encode_image(Image.fromarray(np.uint16(portrait.convert("L")) * 257), "TIFF"),
        "palette": encode_image(portrait.quantize(), "PNG"),
        "alpha": encode_image(portrait.convert("RGBA"), "WEBP"),
        "CMYK": encode_image(portrait.convert("CMYK"), "JPEG"),
        "50 megapixels": encode_image(scale_image(portrait, 16, Image.Resampling.BICUBIC), "JPEG"),
    }

    def compute_gray_crop(source):
        (crop,) = Cropper(112, detector)(decode_image(source))
        return crop.pixels.mean(2)

    expected = compute_gray_crop(portrait)
    assert np.corrcoef(expected.T.ravel(), expected.ravel())[0, 1] < 0.5
    for name, content in encodings.items():
        assert np.corrcoef(expected.ravel(), compute_gray_crop(content).ravel())[0, 1] > 0.85, name


@pytest.mark.parametrize("name", ["009A05", "001A28", "003A60"])
def test_rotated_image_gives_the_upright_estimate(name, predictor):
    image = load_portrait(name)
    images = [image.rotate(degrees, expand=True) for degrees in (0, 90, 180, 270)]
    upright, *rotated = predictor.predict(images)
    assert [face.estimate for face in rotated] == pytest.approx([upright.estimate] * 3, abs=1)
    assert {face.status for face in rotated} == {upright.status}
    left, top, right, bottom = upright.box
    expected_box = (top, image.width - right, bottom, image.width - left)
    assert rotated[0].box == pytest.approx(expected_box, abs=2)


def test_upright_portrait_needs_no_rotated_scan(portrait, detector, monkeypatch):
    shapes, run_network = [], detector._network

    def record_shape(image):
        shapes.append(image.shape)
        return run_network(image)

    monkeypatch.setattr(detector, "_network", record_shape)
    detector(np.asarray(scale_image(portrait, 6)))
    assert len(shapes) == 3  # the coarse scan, the fine scan and the landmark refinement


@pytest.mark.usefixtures("zero_novelty")
def test_degraded_face_gets_a_status(portrait, predictor):
    masked = portrait.copy()
    ImageDraw.Draw(masked).rectangle((110, 310, 335, 465), "lightblue")
    upscaled = scale_image(portrait, 20 / 250).resize(portrait.size)
    images = [portrait, portrait.filter(ImageFilter.GaussianBlur(6.5)), upscaled, masked]
    statuses = [face.status for face in predictor.predict(images)]
    assert statuses == ["ok", "blurred", "blurred", "occluded"]


@pytest.mark.usefixtures("zero_novelty")
def test_inverted_crop_is_misaligned(portrait, predictor, monkeypatch):
    monkeypatch.setattr("relage.faces.detect._find_orientation", lambda *_: 2)
    assert predictor.predict(portrait)[0].status == "misaligned"


@pytest.mark.parametrize("name", ["001A33", "040A21", "068A04", "069A10"])
def test_parts_of_a_large_face_are_not_faces(name, detector):
    image = load_portrait(name)
    enlarged = scale_image(image, 4032 / max(image.size), Image.Resampling.BILINEAR)
    assert len(detector(np.asarray(enlarged))) == 1


def test_small_faces_in_a_large_image_are_found(detector):
    canvas = Image.new("RGB", (4032, 3024), (120, 125, 115))
    for index, path in enumerate(sorted((REAL_DATA / "fgnet").rglob("*.JPG"))[::63]):
        image = load_portrait(path.stem)
        face_width = detector(np.asarray(image))[0].size[0]
        origin = (index % 4 * 1000 + 300, index // 4 * 750 + 150)
        canvas.paste(scale_image(image, 36 / face_width), origin)
    assert len(detector(np.asarray(canvas))) in (15, 16)


def test_every_face_gets_a_row_and_a_blank_image_gets_one(predictor, portrait):
    crowd = np.tile(np.array(scale_image(portrait, 0.5)), (3, 4, 1))
    *faces, blank = predictor.predict([crowd, np.zeros((300, 300, 3), np.uint8)])
    assert [face.face for face in faces] == list(range(12))
    assert (blank.photo, blank.status) == (1, "no_face")


def test_face_is_aligned_inside_a_given_box(predictor, portrait):
    canvas = Image.new("RGB", (1400, 600))
    canvas.paste(portrait)
    canvas.paste(load_portrait("003A60"), (450, 0))
    detected = sorted(predictor.predict(canvas), key=lambda face: face.box)
    boxes = [np.add(face.box, (15, -25, 30, 10)) for face in detected] + [(1200, 100, 1350, 300)]
    *faces, empty = predictor.predict(canvas, boxes=boxes)
    assert all(face.estimate is not None for face in faces)
    expected_crops = sorted(predictor.cropper(np.asarray(canvas)), key=lambda crop: crop.box)
    for box, expected in zip(boxes[:2], expected_crops, strict=True):
        crop = predictor.cropper.align_in_box(np.asarray(canvas), box)
        landmarks = transform_points(TEMPLATE * 96, cv2.invertAffineTransform(expected.transform))
        np.testing.assert_allclose(
            transform_points(landmarks, crop.transform), TEMPLATE * 96, atol=2
        )
    assert (empty.status, empty.face, empty.box) == ("no_face", 2, boxes[2])


def test_four_threads_match_one_thread_with_detection(fgnet_run, predictor):
    paths = read_predictions(fgnet_run, "test")["path"][:12]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predictor.predict, paths)) == list(map(predictor.predict, paths))


def test_check_finds_utkface_duplicates_and_malformed_names(tmp_path):
    run_command("check", "data=utkface", "data.align=false", "size=96", f"hydra.run.dir={tmp_path}")
    problems = read_csv(tmp_path / "problems.csv").groupby("problem")
    assert problems.size()["malformed name"] == 8
    assert problems["set"].nunique()["duplicates"] >= 95
    assert problems["set"].nunique()["duplicates with conflicting ages"] >= 54


def test_utkface_bias_table_matches_its_predictions(tmp_path):
    run = run_training(
        tmp_path, "data=utkface", "data.align=false", *RECIPE, "bar.phases.both.epochs=3"
    )
    test = pd.read_csv(run / "predictions.csv").query("split == 'test'")
    errors = test["estimate"] - test["age"]
    crossed = test["gender"] + " · " + test["ethnicity"]
    for name, subgroups in [("ethnicity", test["ethnicity"]), ("gender_ethnicity", crossed)]:
        table = pd.read_csv(run / "tables" / f"error_by_{name}.csv", index_col="group")
        expected = errors.groupby(subgroups).agg(["size", "mean", lambda x: x.abs().mean()])
        np.testing.assert_allclose(table.sort_index()[["samples", "signed error", "MAE"]], expected)
