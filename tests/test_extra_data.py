"""Training on extra data sets, and the table of evaluations across data sets."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fake_runs import RECORD, get_table, make_predictions, write_failed_run, write_fake_run
from PIL import Image, ImageOps
from support import (
    make_csv_overrides,
    make_datamodule,
    make_split_labels,
    run_command,
    run_training,
)

from relage import RelageError, compose_config
from relage.cache.stage import StageCache
from relage.commands.hydra_job import resolve_config
from relage.data.labels import concatenate_labels
from relage.data.synthetic import render_face
from relage.pipeline.baseline import make_bar_stage
from relage.pipeline.existing_run import compute_input_digest
from relage.pipeline.manifest import read_dataset
from relage.pipeline.setup import set_up_training
from relage.reporting.sweep_report import write_sweep_report
from relage.reporting.wandb_tracker import Tracker
from relage.runs.reader import Run
from relage.settings.base import parse_settings
from relage.settings.job import TrainSettings

EXTRA_TRAIN_COUNT, EXTRA_TEST_COUNT = 40, 10


@pytest.fixture(scope="module")
def directory(synthetic_directory, tmp_path_factory):
    """main.csv, and extra.csv with age ranges and three samples of main.csv's test split."""
    directory = tmp_path_factory.mktemp("extra_data")
    main = pd.read_csv(synthetic_directory / "labels.csv")[:96]
    main["path"] = [synthetic_directory / name for name in main["path"]]
    main["split"] = ["test"] * 12 + ["train"] * 84
    main.to_csv(directory / "main.csv", index=False)
    rows, rng = [], np.random.default_rng(0)
    for index in range(EXTRA_TRAIN_COUNT + EXTRA_TEST_COUNT + 1):
        start = index % 8 * 10
        render_face(500 + index, start + 5, rng).save(directory / f"{index}.png")
        split = "test" if index < EXTRA_TEST_COUNT else "train"
        rows.append([f"{index}.png", f"{start}-{start + 9}", f"e{index}", split, "male"])
    rows[-1][2] = main["subject"][0]
    shutil.copy(main["path"][1], directory / "identical.png")
    ImageOps.mirror(Image.open(main["path"][7])).save(directory / "mirrored.png")
    rows += [[f"{name}.png", 30, name, "train", "other"] for name in ("identical", "mirrored")]
    columns = ["path", "age", "subject", "split", "gender"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "extra.csv", index=False)
    return directory


def make_overrides(directory, options=""):
    extra = f"{{data:csv,name:more,labels:'{directory}/extra.csv',align:false{options}}}"
    return [*make_csv_overrides(directory / "main.csv"), f"extra_data=[{extra}]"]


def parse_overrides(overrides):
    return parse_settings(TrainSettings, resolve_config(compose_config(overrides)))


def make_stage_inputs(overrides, directory):
    with StageCache() as cache:
        setup = set_up_training(parse_overrides(overrides), cache, directory)
        context = setup.make_fold_context(0, Tracker())
        return context, make_bar_stage(context, 0, "all", setup.initial.members[0]).inputs


def test_an_entry_has_the_settings_of_its_own_runs():
    overrides = ["data=fgnet", "data.split_seed=3", "extra_data=[fairface,{data:utkface,root:/a}]"]
    fairface, utkface = parse_overrides(overrides).extra_data
    assert fairface.data == parse_overrides(["data=fairface"]).data
    assert utkface.data == parse_overrides(["data=utkface", "data.root=/a"]).data


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[fairfase]", "fairface"),
        ("[{data:utkface,weight:0}]", "weight"),
        ("[{data:synthetic,wieght:2}]", "no option 'wieght'"),
        ("[{data:utkface,root:/absent}]", "extra_data utkface: There is no directory /absent"),
    ],
)
def test_invalid_entries_are_rejected(value, message, directory):
    overrides = [*make_csv_overrides(directory / "main.csv"), f"extra_data={value}"]
    with pytest.raises(RelageError, match=message):
        make_stage_inputs(overrides, directory)


@pytest.mark.parametrize("tune", ["0", "all"])
def test_the_bar_reads_the_cache_entries_of_the_extra_data(tune, directory):
    options = [f"backbone.tune={tune}", "bar.phases.both.epochs=1", "bar.folds=null"]
    context, inputs = make_stage_inputs([*make_overrides(directory), *options], directory)
    own_overrides = [*make_csv_overrides(directory / "extra.csv"), *options]
    own_files = make_stage_inputs(own_overrides, directory)[1].files
    (appended,) = inputs.files.appended
    assert [file.path for file in appended] == [file.path for file in own_files.files]

    labels, main_count = inputs.splits["train"], len(context.splits["train"])
    assert len(labels) == main_count + EXTRA_TRAIN_COUNT
    assert set(labels.attributes["gender"][main_count:]) == {1}  # male, after female
    rows = labels.rows[main_count:]
    views, offset = np.zeros((len(rows), 1), int), len(np.load(inputs.files.files[0].path))
    expected = own_files.open().load(rows - offset, views)
    assert inputs.files.open().load(rows, views).equal(expected)


@pytest.mark.parametrize(
    ("options", "override", "added_count"),
    [(",use_test:true", "seed=0", EXTRA_TEST_COUNT), ("", "data.protocol=random", 1)],
)
def test_options_lift_exclusions(options, override, added_count, directory):
    context, inputs = make_stage_inputs([*make_overrides(directory, options), override], directory)
    extra_count = len(inputs.splits["train"]) - len(context.splits["train"])
    assert extra_count == EXTRA_TRAIN_COUNT + added_count


def test_a_weight_scales_how_often_an_epoch_sees_a_sample(tmp_path):
    ages = np.arange(120.0) % 40
    main, extra = make_split_labels(range(40), ages), make_split_labels(range(40, 120), ages)
    extra = replace(extra, weights=np.full(80, 0.25))
    splits = {"train": concatenate_labels([main, extra])}
    loader = make_datamodule(tmp_path, np.arange(120)[:, None], splits, 10).train_dataloader()
    rows = np.concatenate([batch.inputs.ravel() for batch in loader])
    assert len(rows) == 60
    assert sorted(rows[rows < 40]) == list(range(40))


def test_the_input_digest_covers_extra_images(directory, tmp_path):
    directory = shutil.copytree(directory, tmp_path / "data")
    config = resolve_config(compose_config(make_overrides(directory)))
    dataset = read_dataset(parse_settings(TrainSettings, config).data)
    digest = compute_input_digest(config, dataset)
    (directory / "20.png").write_bytes((directory / "20.png").read_bytes()[::-1])
    assert compute_input_digest(config, dataset) != digest


def test_a_run_excludes_held_out_samples_and_records_its_extra_data(directory, tmp_path):
    options = ["bar.phases.all.epochs=1", "dar.rounds=1", "dar.schedule.epochs=1"]
    run = Run(run_training(tmp_path / "run", *make_overrides(directory), *options))
    names = {"identical.png", "mirrored.png", f"{EXTRA_TRAIN_COUNT + EXTRA_TEST_COUNT}.png"}
    assert set(run.skipped["path"]) == {str(directory / name) for name in names}
    assert (run.metrics["overlap_excluded_count"], run.metrics["test/count"]) == (3, 12)
    assert "test/mae" in run.metrics
    assert "40 samples of more" in (run.directory / "report.html").read_text()

    data = ["data=csv", f"data.labels={directory}/extra.csv", "data.align=false"]
    output = ["wandb.mode=disabled", "report.gallery=false", f"hydra.run.dir={tmp_path}/scores"]
    run_command("evaluate", f"run={run.directory}", *data, *output)
    evaluation = Run(tmp_path / "scores")
    assert evaluation.metrics["lineage_excluded_count"] == EXTRA_TRAIN_COUNT
    assert evaluation.metrics["test/count"] == EXTRA_TEST_COUNT + len(names)
    assert evaluation.record.training_data == ["csv", "more"]


def test_evaluations_form_a_table_of_models_by_data_sets(tmp_path):
    exact, runs = make_predictions(), []
    ranges = exact.assign(age=np.nan, age_min=exact["age"], age_max=exact["age"] + 9)
    for error, training_data in ((1, ["afad"]), (2, ["afad", "cacd"])):
        for name, labels in (("fgnet", exact), ("fairface", ranges)):
            config = {"run": f"/home/alice/{error}", "data": {"name": name}}
            record = RECORD | {"training_data": training_data}
            table = labels.assign(estimate=exact["age"] - error)
            runs.append(
                write_fake_run(tmp_path / str(len(runs)), table, config=config, record=record)
            )
    runs.append(write_failed_run(tmp_path / "4", {}, config=config | {"data": {"name": "morph"}}))
    report = write_sweep_report(runs, tmp_path)
    table = get_table(report, "Models by data set")
    assert table.drop(columns="model").to_dict("list") == {
        "trained on": ["afad", "afad + cacd"],
        "fgnet": ["1.00 (n=120)", "2.00 (n=120)"],
        "fairface": ["range error 1.00 (n=120)", "range error 2.00 (n=120)"],
        "morph": ["", "failed"],
    }
    assert "alice" not in (tmp_path / "tables/models_by_data_set.csv").read_text()
    assert "also trained on cacd" in dict(report.summary)["Extra data"]
