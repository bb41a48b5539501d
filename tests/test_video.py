import os
import re
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from support import run_command

from relage import FacePrediction, Predictor, RelageError
from relage.constants import MAX_AGE
from relage.data.synthetic import render_face
from relage.faces.video import VideoReader
from relage.inference.tracking import Tracker

FRAME_RATE = 20
FACE = FacePrediction(
    0, "clip.mp4", "ok", box=(0, 0, 50, 50), estimate=30, lower=24, upper=36, time=0
)
FIRST_FACE, SECOND_FACE = np.eye(2)


def write_video(path, scenes, codec="mp4v"):
    """Each of `scenes` is (subject, age, seconds)."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), FRAME_RATE, (96, 96))
    for subject, age, seconds in scenes:
        image = render_face(subject, age, np.random.default_rng(0)).resize((96, 96))
        for _ in range(seconds * FRAME_RATE):
            writer.write(np.array(image)[..., ::-1].copy())
    writer.release()
    return path


@pytest.fixture(scope="module")
def predictor(demo_run):
    return Predictor.load(demo_run, device="cpu", precision="fp32")


@pytest.fixture
def video_file(tmp_path):
    return write_video(tmp_path / "clip.mp4", [(1, 15, 2), (2, 65, 2)])


def test_command_writes_frames_tracks_and_a_video(
    demo_run, video_file, synthetic_directory, tmp_path
):
    image_file, output_file = synthetic_directory / "000001.png", tmp_path / "ages.csv"
    video_file = video_file.rename(tmp_path / os.fsdecode(b"concat:%d \xff.MP4"))
    options = [
        "--fps",
        4,
        "--precision",
        "fp32",
        "-o",
        output_file,
        "--draw",
        tmp_path / "annotated",
    ]
    run_command("predict", demo_run, image_file, video_file, image_file, *options)
    rows = pd.read_csv(output_file, encoding_errors="replace")
    frames, tracks = rows.query("kind == 'frame'"), rows.query("kind == 'track'")
    assert rows["kind"].iloc[[0, -1]].tolist() == ["image", "image"]
    assert frames["frame"].tolist() == list(range(0, 80, 5))
    assert frames["time"].tolist() == pytest.approx(np.arange(16) / 4)
    assert frames["track"].tolist() == [0] * 8 + [1] * 8
    assert tracks[["time", "end_time"]].to_numpy().tolist() == [[0, 1.75], [2, 3.75]]
    for track in tracks.itertuples():
        pooled = frames[(frames["track"] == track.track) & (frames["status"] == track.status)]
        assert track.frame_count == len(pooled) > 0
    assert tracks["estimate"].diff().iloc[1] > 20
    (annotated_file,) = (tmp_path / "annotated").glob("*.mp4")
    assert annotated_file.stat().st_mode & 0o777 == 0o600
    assert [frame.time for frame in VideoReader(str(annotated_file), 100)] == pytest.approx(
        frames["time"]
    )


@pytest.mark.parametrize(
    ("fps", "duration", "count"), [(3, None, 12), (100, None, 80), (0.1, None, 1), (5, 1, 5)]
)
def test_frame_rate_and_duration(fps, duration, count, video_file):
    reader = VideoReader(str(video_file), fps, duration)
    assert (len(list(reader)), reader.problem) == (count, None)


@pytest.mark.parametrize("options", [{"fps": 0}, {"fps": np.nan}, {"duration": -1}, {"boxes": []}])
def test_invalid_video_options_are_rejected(options, predictor, video_file):
    with pytest.raises(RelageError, match=next(iter(options))):
        predictor.predict(video_file, **options)


def test_truncated_video_gives_what_was_read(demo_run, tmp_path, capsys):
    file = write_video(tmp_path / "clip.avi", [(1, 30, 4)], "MJPG")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    run_command("predict", demo_run, file, "--precision", "fp32")
    output, messages = capsys.readouterr()
    assert output.count(" s, track 0\n") == 10
    assert "track 0: median of" in output
    assert re.search(r"may be damaged: its frames end after (1\.9|2\.0) of 4\.0 s", messages)


def test_long_video_holds_few_frames(predictor, tmp_path, monkeypatch):
    file, frames, counts = write_video(tmp_path / "clip.mp4", [(1, 30, 20)]), [], []

    def retrieve_pixels(capture):
        frames.append(weakref.ref(pixels := capture.retrieve()[1]))
        return pixels

    monkeypatch.setattr("relage.faces.video._retrieve_pixels", retrieve_pixels)
    for _ in predictor.stream(file, fps=FRAME_RATE):
        counts.append(sum(frame() is not None for frame in frames))
    assert len(frames) == 400
    assert max(counts) < 150


def test_camera_is_read_without_lag_until_interrupted(predictor, video_file, monkeypatch):
    capture, positions = cv2.VideoCapture(str(video_file)), []

    def record_position(pixels, faces, frame_rate):
        positions.append(capture.get(cv2.CAP_PROP_POS_FRAMES) - faces[0].frame)
        if len(positions) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(VideoReader, "_open_capture", lambda *_: capture)
    rows = list(predictor.stream("/dev/video99", fps=1000, on_frame=record_position))
    assert positions == [1, 1, 1]
    assert [row.kind for row in rows] == ["frame", "frame", "track"]


def test_pooling_does_not_narrow_the_interval():
    tracker = Tracker()
    for offset in np.tile([-2, 0, 2], 100):
        face = replace(FACE, estimate=30 + offset, lower=24 + offset, upper=36 + offset)
        tracker.assign_tracks([face], [FIRST_FACE])
    tracker.assign_tracks([replace(FACE, upper=MAX_AGE)], [FIRST_FACE])
    for _ in range(400):
        tracker.assign_tracks([replace(FACE, status="blurred", estimate=60)], [FIRST_FACE])
    (track,) = tracker.close_tracks(10)
    assert (track.estimate, track.lower, track.upper) == (30, 24, 36)
    assert (track.status, track.frame_count) == ("ok", 301)


def test_tracks_follow_appearance_and_position():
    tracker, beside, distant = Tracker(), (40, 0, 90, 50), (900, 0, 950, 50)

    def assign_tracks(*faces):
        boxes, descriptors = zip(*faces, strict=True)
        assigned = tracker.assign_tracks([replace(FACE, box=box) for box in boxes], descriptors)
        return [face.track for face in assigned]

    assert assign_tracks((FACE.box, FIRST_FACE), (beside, SECOND_FACE)) == [0, 1]
    assert assign_tracks((FACE.box, SECOND_FACE), (beside, FIRST_FACE)) == [1, 0]
    assert assign_tracks((distant, FIRST_FACE), (FACE.box, SECOND_FACE), (beside, SECOND_FACE)) == [
        2,
        1,
        3,
    ]
    assert tracker.close_tracks(0.9) == []
    assert len(tracker.close_tracks(1.1)) == 4
    assert assign_tracks((FACE.box, SECOND_FACE)) == [4]
