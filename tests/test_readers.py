"""Each data set's real layout, filled with synthetic images."""

import shutil
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from support import REAL_DATA, SMALL, needs_real_faces, run_training

from relage.csv_io import read_csv
from relage.data.readers import agedb, appa_real, cacd, morph

CACD_NAMES = ["50_Cent", "A.J._O'Example", "Zoë_Exämple"]


def make_morph_name(index, subject, age):
    return f"Album2/{subject + 1:06}_{index}{'MF'[subject % 2]}{age}.JPG"


def make_cacd_name(index, subject, age):
    return f"{age}_{CACD_NAMES[subject % 3]}_{subject}_{index:04}.jpg"


def make_agedb_name(index, subject, age):
    suffix = ["", " ", "Ã©"][index % 3]
    return f"{index}_Person{subject}{suffix}_{age}_{'mf'[subject % 2]}.jpg"


LAYOUTS = {
    "morph": make_morph_name,
    "cacd": make_cacd_name,
    "agedb": make_agedb_name,
    "afad": lambda index, subject, age: f"{age}/{111 + subject % 2}/{subject}-{index}.jpg",
    "fgnet": lambda index, subject, age: f"images/{subject:03}A{age:02}{'abcdef'[index % 6]}.JPG",
    "utkface": lambda index, subject, age: (
        f"{age}_{subject % 2}_{subject % 5}_{index:017}.jpg.chip.jpg"
    ),
}
GENDERS = {"gender": ["male", "female"]}  # of the first two subjects
EXPECTED_ATTRIBUTES = {
    "morph": GENDERS,
    "agedb": GENDERS,
    "afad": GENDERS,
    "utkface": GENDERS | {"ethnicity": ["White", "Black"]},
}


def write_dataset(synthetic_directory, directory, make_name):
    labels = pd.read_csv(synthetic_directory / "labels.csv")[:120]
    labels["name"] = [make_name(n, n // 6, age) for n, age in enumerate(labels["age"])]
    for row in labels.itertuples():
        (directory / row.name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(synthetic_directory / row.path).save(directory / row.name, "JPEG")
    return labels


@pytest.mark.parametrize("name", LAYOUTS)
def test_train_runs_on_each_layout_below_root(name, synthetic_directory, tmp_path):
    directory = tmp_path / "data" / "archive" / "unpacked"
    labels = write_dataset(synthetic_directory, directory, LAYOUTS[name])
    image_directory = (directory / labels["name"][0]).parent
    shutil.copy(synthetic_directory / "000200.png", image_directory / "stray.jpg")
    (image_directory / "Thumbs.db").touch()
    (image_directory / "._resource.jpg").touch()
    data = [f"data={name}", f"data.root={tmp_path / 'data'}", "data.align=false"]
    run = run_training(tmp_path / "run", *SMALL, *data, "bar.phases.all.epochs=1", "dar.rounds=0")

    samples = read_csv(run / "splits.csv").set_index("path").loc[f"{directory}/" + labels["name"]]
    assert samples["age"].tolist() == labels["age"].tolist()
    assert read_csv(run / "skipped.csv")["reason"].tolist() == ["malformed name"]
    if name != "utkface":
        assert samples.groupby("subject")["split"].nunique().tolist() == [1] * 20
    for attribute, expected in EXPECTED_ATTRIBUTES.get(name, {}).items():
        assert samples[attribute].iloc[[0, 6]].tolist() == expected


def test_morph_table_matches_images_by_name(synthetic_directory, tmp_path):
    labels = write_dataset(synthetic_directory, tmp_path, make_morph_name)
    table = {"id_num": labels.index // 6 + 1, "race": "B", "gender": "F", "age": labels["age"] + 1}
    table["photo"] = labels["name"].str.replace("Album2/", "C:\\morph\\")
    pd.DataFrame(table)[1:].to_csv(tmp_path / "morph_2008_nonCommercial.csv", index=False)
    index = morph.read(str(tmp_path))
    assert [record.age for record in index.samples] == (labels["age"] + 1).tolist()[1:]
    assert all(Path(record.path).is_file() for record in index.samples)
    assert index.samples[0].attributes == {"gender": "female", "ethnicity": "Black"}
    assert [skipped.reason for skipped in index.skipped] == ["not in the table"]


def test_appa_real_reads_either_label_and_split(tmp_path):
    header = "file_name,num_ratings,apparent_age_avg,apparent_age_std,real_age\n"
    for split in ("train", "valid", "test"):
        (tmp_path / f"gt_avg_{split}.csv").write_text(f"{header}1.jpg,,31.5,0,28\n")
    (tmp_path / "allcategories_test.csv").write_text("file,gender,race\n1.jpg,male,asian\n")
    record = appa_real.read(str(tmp_path), "apparent").samples[2]
    assert record[1:6] == (31.5, None, 0, "test", {"gender": "male", "ethnicity": "asian"})
    assert record.path == str(tmp_path / "test" / "1.jpg_face.jpg")
    assert appa_real.read(str(tmp_path), "real").samples[0][1:4] == (28, None, None)


def test_agedb_name_variants_give_one_subject(tmp_path):
    spellings = ["ZoëExample", "ZoëExample ", " ZoÃ«Example", "Zo\ufffdExample", "zoë_example"]
    spellings += [unicodedata.normalize("NFD", spellings[0]), "Other2ndO'Name Jr."]
    for index, spelling in enumerate(spellings):
        (tmp_path / f"{index}_{spelling}_{index + 99}_f.jpg").touch()
    records = agedb.read(str(tmp_path)).samples
    assert [record.subject for record in records] == ["zoexample"] * 6 + ["other2ndonamejr"]
    assert [record.age for record in records] == list(range(99, 106))


def test_appa_real_and_morph_find_decomposed_file_names(tmp_path):
    image = tmp_path / "train" / unicodedata.normalize("NFD", "é.jpg_face.jpg")
    image.parent.mkdir()
    image.touch()
    for split in ("train", "valid", "test"):
        (tmp_path / f"gt_avg_{split}.csv").write_text("file_name,real_age\né.jpg,3\n", "utf-8")
    (tmp_path / morph.TABLE_NAMES[0]).write_text("id_num,age,photo\n1,3,é.jpg_face.jpg\n", "utf-8")
    for index in (appa_real.read(str(tmp_path), "real"), morph.read(str(tmp_path))):
        assert Path(index.samples[0].path).samefile(image)


@needs_real_faces
def test_all_real_cacd_names_match():
    names = (REAL_DATA / "names" / "cacd.txt").read_text("utf-8").splitlines()
    assert sum(bool(cacd.NAME.fullmatch(name)) for name in names) == len(names) == 159_449
