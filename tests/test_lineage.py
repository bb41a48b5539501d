"""Samples and subjects that shaped a model, or an ancestor, are never scored by it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from support import (
    ROOT,
    make_csv_overrides,
    read_metrics,
    read_predictions,
    run_command,
    run_training,
)

from relage import RelageError
from relage.csv_io import read_csv
from relage.data.lineage import Exposure, Lineage, hash_subject
from relage.runs.lineage_file import read_lineage, write_lineage
from relage.runs.reader import Run

FORMAT_1_RUN = ROOT / "tests" / "formats" / "1"
SHORT = [
    "bar.phases.all.epochs=1",
    "bar.phases.all.min_steps=0",
    "dar.rounds=0",
    "report.gallery=false",
]


def write_labels(labels, source_directory, file):
    labels.assign(path=[source_directory / name for name in labels["path"]]).to_csv(
        file, index=False
    )
    return file


def evaluate_model(model, labels, directory, *overrides):
    data = ["data=csv", f"data.labels={labels}", "data.align=false", "wandb.mode=disabled"]
    run_command("evaluate", f"run={model}", *data, *overrides, f"hydra.run.dir={directory}")
    return directory


def list_subjects(run, *splits):
    samples = read_csv(run / "splits.csv")
    return set(samples["subject"][samples["split"].isin(splits)])


@pytest.fixture(scope="module")
def labels(synthetic_directory):
    return pd.read_csv(synthetic_directory / "labels.csv")


@pytest.fixture(scope="module")
def first_visit_run(labels, synthetic_directory, tmp_path_factory):
    """Trained on four of the six images of each of the first 24 subjects."""
    directory = tmp_path_factory.mktemp("first_visit")
    subset = labels[(labels.index % 6 < 4) & (labels.index < 144)]
    file = write_labels(subset, synthetic_directory, directory / "labels.csv")
    return run_training(directory / "run", *make_csv_overrides(file), *SHORT)


@pytest.mark.xdist_group("lineage")
def test_descendants_of_a_copied_model_never_test_its_subjects(
    first_visit_run, labels, synthetic_directory, tmp_path
):
    model = shutil.copytree(first_visit_run / "model", tmp_path / "copied")
    known = list_subjects(first_visit_run, "train", "valid", "calibration")
    new_people = write_labels(labels[144:], synthetic_directory, tmp_path / "new.csv")
    child = run_training(
        tmp_path / "child", *make_csv_overrides(new_people), *SHORT, f"init_from={model}"
    )
    everyone = make_csv_overrides(synthetic_directory / "labels.csv")
    grandchild = run_training(
        tmp_path / "grandchild", *everyone, *SHORT, f"init_from={child / 'model'}"
    )

    trained = list_subjects(first_visit_run, "train", "valid") | list_subjects(
        child, "train", "valid"
    )
    known |= list_subjects(child, "train", "valid", "calibration")
    assert not list_subjects(grandchild, "test") & known
    assert not list_subjects(grandchild, "calibration") & trained
    assert Run(grandchild).record.lineage_excluded_count == 6 * len(known)
    assert 6 * len(known) in read_metrics(grandchild).values()


@pytest.mark.xdist_group("lineage")
def test_evaluate_excludes_new_images_of_known_subjects(
    first_visit_run, labels, synthetic_directory, tmp_path
):
    second_visit = labels[(labels.index % 6 >= 4) & (labels.index < 144)]
    file = write_labels(second_visit, synthetic_directory, tmp_path / "labels.csv")
    result = evaluate_model(first_visit_run, file, tmp_path / "default")
    unknown = list_subjects(first_visit_run, "test")
    assert set(read_predictions(result)["subject"]) == unknown
    assert Run(result).record.lineage_excluded_count == 2 * (24 - len(unknown))

    other_site = evaluate_model(
        first_visit_run, file, tmp_path / "site", "data.subject_namespace=b"
    )
    assert len(read_predictions(other_site)) == 48
    legacy = evaluate_model(first_visit_run, file, tmp_path / "random", "data.protocol=random")
    assert Run(legacy).record.shared_subject_count == 24 - len(unknown)


@pytest.mark.xdist_group("lineage")
def test_mirrored_training_image_without_subject_is_excluded(first_visit_run, tmp_path):
    samples = read_csv(first_visit_run / "splits.csv").groupby("split").first()
    for split in ("train", "test"):
        ImageOps.mirror(Image.open(samples["path"][split])).save(tmp_path / f"{split}.jpg")
    (tmp_path / "labels.csv").write_text("path,age\ntrain.jpg,30\ntest.jpg,30\n")
    result = evaluate_model(first_visit_run, tmp_path / "labels.csv", tmp_path / "run")
    assert read_predictions(result)["path"].tolist() == [str(tmp_path / "test.jpg")]


def test_format_1_run_excludes_what_it_lists(synthetic_directory, tmp_path):
    result = evaluate_model(FORMAT_1_RUN, synthetic_directory / "labels.csv", tmp_path)
    known = list_subjects(FORMAT_1_RUN, "train", "valid", "calibration")
    assert not set(read_predictions(result)["subject"]) & known
    assert Run(result).record.lineage_excluded_count == 6 * len(known)


def test_format_1_lineage_has_subjects_unless_the_model_is_alone(tmp_path):
    lineage = read_lineage(FORMAT_1_RUN / "model", 1)
    assert len(lineage.hashes["subject_hash", Exposure.TRAIN]) == len(
        list_subjects(FORMAT_1_RUN, "train")
    )
    model = shutil.copytree(FORMAT_1_RUN / "model", tmp_path / "model")
    assert read_lineage(model, 1) == Lineage(is_complete=False)


@pytest.mark.parametrize("length", [0, 100, 65 * 3])
def test_truncated_format_1_seen_list_is_an_error(length, tmp_path):
    run = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    (run / "seen.txt").write_bytes((run / "seen.txt").read_bytes()[:length])
    with pytest.raises(RelageError, match=r"seen\.txt is missing, truncated"):
        read_lineage(run / "model", 1)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]]
)
def test_lineage_file_round_trips_and_detects_damage(damage, tmp_path):
    hashes = [np.random.default_rng(seed).bytes(16).hex() for seed in range(3)]
    samples = pd.DataFrame({"split": ["train", "valid", "test"], "content_hash": hashes})
    lineage = Lineage(is_complete=False).add_samples(samples)
    assert sorted(map(len, lineage.hashes.values())) == [1, 1]
    write_lineage(lineage, tmp_path)
    assert read_lineage(tmp_path, 2) == lineage
    file = tmp_path / "lineage.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(RelageError, match="damaged"):
        read_lineage(tmp_path, 2)


def test_names_match_across_readers_and_numeric_ids_do_not():
    assert hash_subject("First_Last", "cacd") == hash_subject("firstlast", "agedb")
    assert hash_subject("17", "morph") != hash_subject("17", "afad")
