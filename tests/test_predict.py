import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter
from support import ESTIMATES, read_predictions, run_command

from relage import Predictor, RelageError


@pytest.fixture(scope="module")
def predictor(demo_run):
    return Predictor.load(demo_run, device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def image_file(synthetic_directory):
    return synthetic_directory / "000001.png"


def test_copied_model_reproduces_run_predictions(demo_run, tmp_path, empty_cache):
    model = shutil.copytree(demo_run / "model", tmp_path / "m")
    expected, output_file = read_predictions(demo_run, "test"), tmp_path / "ages.csv"
    run_command("predict", model, *expected["path"], "--precision", "fp32", "-o", output_file)
    actual = pd.read_csv(output_file)
    assert actual["path"].tolist() == expected["path"].tolist()
    np.testing.assert_allclose(actual[ESTIMATES], expected[ESTIMATES], atol=0.01)
    assert not empty_cache.exists()


def test_every_input_type_gives_the_same_estimate(predictor, image_file):
    image = Image.open(image_file)
    sources = [image_file, str(image_file), image_file.read_bytes(), image, np.array(image)]
    sources += [np.array(image)[None], np.array([str(image_file)])]
    estimates = [predictor.predict(source)[0].estimate for source in sources]
    assert estimates[0] is not None
    assert len(set(estimates)) == 1


def test_every_file_gets_a_row_with_its_status(demo_run, image_file, tmp_path, capsys):
    directory, annotation_directory = tmp_path / "images", tmp_path / "annotated"
    (directory / "nested").mkdir(parents=True)
    image = Image.open(image_file)
    image.save(directory / "nested" / "=FACE.JPG", "PNG")
    image.resize((20, 20)).save(directory / "tiny.png")
    Image.new("RGB", (96, 96), "magenta").save(directory / "blank.png")
    (directory / "cut.png").write_bytes(image_file.read_bytes()[:900])
    (directory / "notes.txt").touch()
    (directory / "unmounted").symlink_to("absent")
    run_command("predict", demo_run, directory, "--format", "jsonl", "--draw", annotation_directory)
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    expected_statuses = ["unfamiliar", "unreadable", "ok", "tiny", "unreadable"]
    assert [row["status"] for row in rows] == expected_statuses
    assert [row["estimate"] is None for row in rows] == [False, True, False, False, True]
    assert [file.stat().st_mode & 0o777 for file in annotation_directory.iterdir()] == [0o600] * 3


def test_blurred_face_gets_a_status(predictor, image_file, monkeypatch):
    monkeypatch.setattr(
        predictor.estimator.model.novelty, "forward", lambda features: 0 * features[:, 0]
    )
    (face,) = predictor.predict(Image.open(image_file).filter(ImageFilter.GaussianBlur(6)))
    assert face.status == "blurred"


def test_annotation_never_replaces_a_file(demo_run, image_file, tmp_path):
    (tmp_path / "000001.jpg").write_text("existing")
    run_command("predict", demo_run, image_file, image_file, "--draw", tmp_path)
    assert (tmp_path / "000001.jpg").read_text() == "existing"
    assert {file.stem for file in tmp_path.iterdir()} == {"000001", "000001-2", "000001-3"}


def test_existing_output_needs_overwrite(demo_run, image_file, tmp_path, run_failing_command):
    output_file = tmp_path / "ages.csv"
    output_file.write_text("existing")
    assert "--overwrite" in run_failing_command("predict", demo_run, image_file, "-o", output_file)
    assert output_file.read_text() == "existing"
    run_command("predict", demo_run, image_file, "-o", output_file, "--overwrite")
    assert len(pd.read_csv(output_file)) == 1


@pytest.mark.parametrize(
    ("command", "output_name"),
    [
        (["predict", "run", "images", "--format=csv"], "images/face.png"),
        (["predict", "run", "images/face.png", "--format=csv"], "images/../images/face.png"),
        (["predict", "run", "images"], "run/predictions.csv"),
        (["predict", "run/model", "images", "--format=jsonl"], "run/model/model.json"),
        (["export", "run"], "run/model/weights.safetensors"),
    ],
)
def test_output_never_replaces_an_input(
    command, output_name, demo_run, image_file, tmp_path, monkeypatch, run_failing_command
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_run, "run")
    (tmp_path / "images").mkdir()
    shutil.copy(image_file, "images/face.png")
    content = (tmp_path / output_name).read_bytes()
    assert "is an input" in run_failing_command(*command, "-o", output_name, "--overwrite")
    assert (tmp_path / output_name).read_bytes() == content


def test_command_fails_if_no_input_is_readable(demo_run, tmp_path, run_failing_command):
    (tmp_path / "clip.mp4").write_bytes(b"\0\0\0\x18ftypisom")
    message = run_failing_command(
        "predict", demo_run, tmp_path / "clip.mp4", "-o", tmp_path / "a.csv"
    )
    assert "clip.mp4': not a readable video" in message
    assert not (tmp_path / "a.csv").exists()


def test_stream_consumes_inputs_lazily(predictor, image_file):
    images = repeat(image_file, 10_000)
    assert len(list(islice(predictor.stream(images), 5))) == 5
    assert len(list(images)) > 9_800


def test_four_threads_match_one_thread(predictor, synthetic_directory):
    files = sorted(synthetic_directory.glob("*.png"))[:16]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predictor.predict, files)) == list(map(predictor.predict, files))


def test_each_box_gets_one_row_in_order(predictor, synthetic_directory):
    images = [np.array(Image.open(synthetic_directory / f"00000{n}.png")) for n in (1, 2)]
    size, expected = len(images[0]), [face.estimate for face in predictor.predict(images)]
    boxes = [(size, 0, 2 * size, size), (0, 0, size, size), (900, 900, 990, 990)]
    right, left, outside = predictor.predict(np.hstack(images), boxes=np.float32(boxes))
    assert abs(expected[0] - expected[1]) > 2
    assert [left.estimate, right.estimate] == pytest.approx(expected, abs=0.5)
    assert [(face.face, face.box) for face in (right, left, outside)] == list(enumerate(boxes))
    assert outside.status == "no_face"
    detected, empty = predictor.predict(images, boxes=[None, []])
    assert (detected.estimate, empty.status) == (pytest.approx(expected[0], abs=0.01), "no_face")


@pytest.mark.parametrize(
    "boxes", [[(0, 0, 9, 9)], [[(9, 0, 5, 9)]], [[(0, 0, np.nan, 9)]], ["text"], [], [None, None]]
)
def test_invalid_boxes_are_rejected(boxes, predictor, image_file):
    with pytest.raises(RelageError, match="boxes"):
        predictor.predict([image_file], boxes=boxes)


def test_details_hold_the_embedding_and_the_references(predictor, demo_run):
    train_samples = pd.read_csv(demo_run / "splits.csv").query("split == 'train'")
    (path, age), spec = train_samples.iloc[0][["path", "age"]], predictor.estimator.model.spec
    (plain,), (face,) = predictor.predict(path), predictor.predict(path, details=True)
    assert plain == face
    assert plain.embedding is None
    assert face.embedding.shape == (spec.embedding_width,)
    assert face.reference_ages.shape == (spec.refinement.retrieval.references,)
    assert face.reference_weights.sum() == pytest.approx(1)
    assert face.reference_ages @ face.reference_weights == pytest.approx(face.estimate, abs=10)
    bank = predictor.estimator.model.refiner.bank
    assert bank.ages[(bank.keys.numpy() @ face.embedding).argmax()] == age
