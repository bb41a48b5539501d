"""relage replaces or deletes only what it wrote, and never an input of the command."""

import json
import shutil

import pytest
from support import ROOT, SYNTHETIC, make_csv_overrides, run_command, run_training

from relage.atomic_io import atomic_write
from relage.errors import RelageError
from relage.ownership import MANIFEST, OutputDirectory, check_output_file
from relage.runs.format_1 import find_format_1_files

EVALUATE = ["evaluate", "data=synthetic", "data.faces=240", "wandb.mode=disabled"]


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def write_files(directory, *names, text="the user's"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return [directory / name for name in names]


def publish_files(directory, *names, **options):
    with OutputDirectory(directory, **options).stage_files(replaces=["tables/*"]) as staging:
        write_files(staging, *names, text="relage's")


@pytest.fixture
def assert_refused(run_failing_command):
    """Run a command that must fail with `cause` and leave `directory` unchanged."""

    def run_case(directory, cause, *arguments):
        before = read_tree(directory)
        assert cause in run_failing_command(*arguments)
        assert read_tree(directory) == before

    return run_case


@pytest.fixture
def run(demo_run, tmp_path):
    return shutil.copytree(demo_run, tmp_path / "run")


def test_publishing_deletes_stale_files_and_spares_foreign_ones(tmp_path):
    publish_files(tmp_path, "tables/old.csv", "other.txt")
    write_files(tmp_path, "tables/user.csv")
    publish_files(tmp_path, "tables/new.csv")
    assert {file.name for file in (tmp_path / "tables").iterdir()} == {"new.csv", "user.csv"}
    assert set(json.loads((tmp_path / MANIFEST).read_text())) == {"tables/new.csv", "other.txt"}


@pytest.mark.parametrize("name", ["tables/b.csv", "tables", "tables/b.csv/notes.txt"])
def test_name_collision_publishes_nothing(name, tmp_path):
    write_files(tmp_path, name)
    before = read_tree(tmp_path)
    with pytest.raises(RelageError, match="relage did not write it"):
        publish_files(tmp_path, "a.csv", "tables/b.csv", overwrite=True)
    assert read_tree(tmp_path) == before


def test_modified_output_is_replaced_only_with_overwrite(tmp_path):
    publish_files(tmp_path, "a.csv")
    write_files(tmp_path, "a.csv")
    with pytest.raises(RelageError, match="was modified"):
        publish_files(tmp_path, "a.csv")
    publish_files(tmp_path, "a.csv", overwrite=True)
    assert (tmp_path / "a.csv").read_text() == "relage's"


def test_manifest_entry_outside_directory_is_ignored(tmp_path):
    (outside,) = write_files(tmp_path, "outside.txt")
    write_files(tmp_path, f"output/{MANIFEST}", text=json.dumps({"../outside.txt": ""}))
    with OutputDirectory(tmp_path / "output", overwrite=True).stage_files(replaces=["**"]):
        pass
    assert outside.exists()


def test_input_is_recognized_through_symlink_but_not_through_hard_link(tmp_path):
    (file,) = write_files(tmp_path, "a/weights")
    (tmp_path / "symlink").symlink_to(file)
    (tmp_path / "weights").hardlink_to(file)
    with pytest.raises(RelageError, match="is an input"):
        check_output_file(file, [tmp_path / "symlink"], overwrite=True)
    with pytest.raises(RelageError, match="pass --overwrite"):
        check_output_file(file, [tmp_path / "weights"], overwrite=False)


def test_concurrent_atomic_writes_use_separate_files(tmp_path):
    target = tmp_path / "ages.csv"
    with atomic_write(target) as outer:
        outer.write_text("outer")
        with atomic_write(target) as inner:
            inner.write_text("inner")
        assert target.read_text() == "inner"
    assert read_tree(tmp_path) == {target: b"outer"}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("config.yaml", ["train", *SYNTHETIC, "overwrite=true"]),
        ("model/notes.txt", ["train", *SYNTHETIC]),
        ("tables/all_metrics.csv", ["train", *SYNTHETIC]),
        ("problems.csv", ["check", "data=synthetic"]),
        ("report.html", ["check", "data=synthetic"]),
        ("multirun.yaml", ["train", "-m", *SYNTHETIC]),
        ("multirun.yaml", ["check", "-m", "data=synthetic"]),
        ("results.csv", ["train", "-m", *SYNTHETIC]),
        ("1/splits.csv", ["train", "-m", *SYNTHETIC, "seed=0,1"]),
    ],
)
def test_command_refuses_to_replace_foreign_file(name, arguments, tmp_path, assert_refused):
    write_files(tmp_path, name)
    directories = f"hydra.run.dir={tmp_path}", f"hydra.sweep.dir={tmp_path}"
    assert_refused(tmp_path, "relage did not write it", *arguments, *directories)


@pytest.mark.parametrize("name", ["results.csv", "report.html"])
def test_comparison_refuses_to_replace_foreign_file(name, demo_run, run, tmp_path, assert_refused):
    (file,) = write_files(tmp_path, f"output/{name}")
    arguments = "report", demo_run, run, "-o", file.parent
    assert_refused(file.parent, "relage did not write it", *arguments)


def test_label_table_in_output_directory_is_not_replaced(image_directory, assert_refused):
    labels = (image_directory / "labels.csv").rename(image_directory / "splits.csv")
    arguments = "train", *make_csv_overrides(labels), f"hydra.run.dir={image_directory}"
    assert_refused(image_directory, "splits.csv is an input", *arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        [*EVALUATE, "run={}"],
        [*EVALUATE, "run={}/model", "overwrite=true"],
        ["train", *SYNTHETIC, "init_from={}", "overwrite=true"],
        ["train", *SYNTHETIC, "data.split_file={}/splits.csv", "overwrite=true"],
        ["train", *SYNTHETIC, "backbone.weights={}/model/weights.safetensors", "overwrite=true"],
        ["train", "experiment={}/config.yaml", "data=synthetic", "overwrite=true"],
    ],
)
def test_overwrite_never_replaces_an_input(arguments, run, assert_refused):
    arguments = [argument.format(run) for argument in arguments]
    assert_refused(run, "is an input", *arguments, f"hydra.run.dir={run}")


def test_evaluate_does_not_delete_a_copied_model(demo_run, tmp_path, assert_refused):
    shutil.copytree(demo_run / "model", tmp_path / "model")
    arguments = *EVALUATE, f"run={tmp_path}", f"hydra.run.dir={tmp_path}"
    assert_refused(tmp_path, "is an input", *arguments)


def test_sweep_job_does_not_replace_input_of_another_job(run, tmp_path, assert_refused):
    source = run.rename(tmp_path / "0")
    overrides = f"init_from=null,{source}", "overwrite=true", f"hydra.sweep.dir={tmp_path}"
    assert_refused(tmp_path, "is an input", "train", "-m", *SYNTHETIC, *overrides)


def test_format_1_run_is_rebuilt_and_replaced_beside_user_files(demo_run, tmp_path):
    run = shutil.copytree(ROOT / "tests" / "formats" / "1", tmp_path / "run")
    user_files = write_files(run, "notes.txt", "figures/paper.pdf", "model/model.onnx")
    stale_files = write_files(run, "tables/error_by_site.csv", "figures/mae_by_site.pdf")
    run_command("report", run)
    assert (run / "report.html").is_file()
    assert not any(file.exists() for file in stale_files)
    (run / MANIFEST).unlink()
    for file in [*run.glob("tables/*"), *run.glob("figures/*")]:
        if file not in user_files:
            file.unlink()
    stale_files = write_files(run, "tables/error_by_site.csv", "model/backbone.safetensors")
    run_training(run, *SYNTHETIC, "overwrite=true")
    assert (run / "predictions.csv").read_bytes() == (demo_run / "predictions.csv").read_bytes()
    assert not any(file.exists() for file in stale_files)
    assert {file.read_text() for file in user_files} == {"the user's"}


def test_files_with_personal_data_are_private(demo_run):
    names = "gallery.html", "predictions.csv", "splits.csv", "skipped.csv", "seen.txt"
    for name in (*names, "model/weights.safetensors"):
        assert (demo_run / name).stat().st_mode & 0o777 == 0o600, name


@pytest.mark.parametrize("name", ["job.json", "run.json", "metrics.json"])
def test_format_1_run_is_recognized_with_one_damaged_file(name, tmp_path):
    run = shutil.copytree(ROOT / "tests" / "formats" / "1", tmp_path / "run")
    (run / name).write_text("{")
    foreign = {file for file in run.rglob("*") if file.is_file()} - set(find_format_1_files(run))
    assert foreign == {run / "expected.json"}


def test_failed_format_1_run_does_not_claim_later_outputs(tmp_path):
    write_files(tmp_path, "job.json", text='{"overrides": {}}')
    write_files(tmp_path, "config.yaml", "splits.csv", "model/model.json")
    assert {file.name for file in find_format_1_files(tmp_path)} == {"job.json", "config.yaml"}
