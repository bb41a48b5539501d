"""The annotation files of the Facial Age Estimation Benchmark."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import REAL_DATA, SMALL, needs_real_faces, read_metrics, run_command

from relage import RelageError, compose_config
from relage.cache.stage import StageCache
from relage.commands.hydra_job import resolve_config
from relage.data.readers import benchmark
from relage.data.splits import make_folds
from relage.data.synthetic import render_face
from relage.pipeline.manifest import build_manifest
from relage.settings.data import DataSettings


def write_annotations(directory, annotations):
    (directory / "labels.json").write_text(json.dumps(annotations))
    return str(directory / "labels.json")


def make_annotation(path, partition=0, **fields):
    return {"img_path": path, "age": 30, "folder": partition} | fields


def test_ten_partitions_give_the_five_published_folds(synthetic_directory, tmp_path):
    annotations = [
        make_annotation(f"AgeDB/{index:06}.png", index // 6 % 10, id_num=index // 6)
        for index in range(120)
    ]
    index = benchmark.read(write_annotations(tmp_path, annotations), str(synthetic_directory))
    data = DataSettings(**resolve_config(compose_config(["data=benchmark"]))["data"])
    with StageCache() as cache:
        samples = build_manifest(cache, data, 32, None, index).samples
    partitions = samples["path"].map(lambda path: str(int(Path(path).stem) // 6 % 10))
    layouts = [
        "/".join(
            "".join(sorted(set(partitions[pd.Series(fold.splits).isin(names)])))
            for names in (["train"], ["valid", "calibration"], ["test"])
        )
        for fold in make_folds(samples, data)
    ]
    assert layouts == [
        "012345/67/89",
        "234567/89/01",
        "456789/01/23",
        "056789/12/34",
        "016789/23/45",
    ]


@pytest.mark.parametrize("image_directory", ["ChaLearn2016", "archive/renamed", "."])
def test_three_partitions_are_fixed_splits_in_any_directory(image_directory, tmp_path):
    directory = tmp_path / image_directory
    for name in ("train/0.JPG", "valid/1.jpg_face.jpg", "train/2.jpg"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    annotations = [
        make_annotation("ChaLearn2016/train/0.jpg", 0, std_age=2.5, gender="F"),
        make_annotation("ChaLearn2016/valid/1.jpg", 1, id_num=0, database="A"),
        make_annotation("ChaLearn2016/test/2.jpg", 2),
        make_annotation("ChaLearn2016/test/3.jpg", 2, age=-1),
    ]
    index = benchmark.read(write_annotations(tmp_path, annotations), str(tmp_path))
    train, valid, test = index.samples
    assert [record.fold_splits for record in index.samples] == [("train",), ("valid",), ("test",)]
    assert (train.age_std, train.attributes, train.subject) == (2.5, {"gender": "female"}, None)
    assert train.path == str(directory / "train/0.JPG")
    assert (valid.path, valid.subject) == (str(directory / "valid/1.jpg_face.jpg"), "A:0")
    assert test.path == str(directory / "test/2.jpg")  # not the file of that name in train/
    assert [file.reason for file in index.skipped] == ["unknown age"]


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ([], "at least 1 item"),
        ({"images": []}, "a JSON list"),
        ([{"img_path": "A/0.jpg", "age": 3}], r"\[0\]\['folder'\]: Field required"),
        ([make_annotation("A/0.jpg", 10)], "folder=10"),
        ([make_annotation("A/0.jpg")], "no files like A/0.jpg"),
    ],
)
def test_invalid_annotations_are_rejected(annotations, message, tmp_path):
    with pytest.raises(RelageError, match=message):
        benchmark.read(write_annotations(tmp_path, annotations), str(tmp_path))


def test_fgnet_is_evaluated_but_not_trained_on(demo_run, tmp_path, run_failing_command):
    rng = np.random.default_rng(0)
    for index in range(6):
        render_face(1000 + index, 30, rng).save(tmp_path / f"{index}.png")
    annotations = [
        make_annotation(f"FG-NET/images/{index}.png", 77 + index, database="FG-NET")
        for index in range(6)
    ]
    labels = write_annotations(tmp_path, annotations)
    data = ["data=benchmark", f"data.labels={labels}", f"data.root={tmp_path}", "data.align=false"]
    message = run_failing_command("train", *SMALL, *data, f"hydra.run.dir={tmp_path}/train")
    assert "relage evaluate" in message
    assert "data.folds" in message
    options = ["split=test", "wandb.mode=disabled", "report.gallery=false"]
    run_command("evaluate", f"run={demo_run}", *data, *options, f"hydra.run.dir={tmp_path}/run")
    assert read_metrics(tmp_path / "run")["test/count"] == 6


@needs_real_faces
@pytest.mark.parametrize(
    ("file_name", "directory_name", "split_sizes"),
    [
        ("FG-Net.json", "fgnet", {"test": 1002}),
        ("CLAP2016.json", "appa_real", {"train": 4113, "valid": 1500, "test": 1978}),
    ],
)
def test_real_annotation_files_match_the_images(file_name, directory_name, split_sizes):
    if not (file := REAL_DATA / "benchmark" / file_name).is_file():
        pytest.skip(f"RELAGE_DATA has no benchmark/{file_name}")
    samples = pd.DataFrame(benchmark.read(str(file), str(REAL_DATA / directory_name)).samples)
    assert samples["split"].value_counts().to_dict() == split_sizes
    assert samples["path"].map(lambda path: Path(path).is_file()).mean() >= 0.9996
