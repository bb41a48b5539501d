"""Reading run directories, and repeating a command on a finished run."""

import json
import shutil
from importlib.metadata import version

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image
from support import ROOT, SYNTHETIC, make_csv_overrides, run_command, run_training

from relage.errors import RelageError
from relage.pipeline.context import JobContext
from relage.pipeline.job import run_job
from relage.provenance import find_commit
from relage.runs.reader import Run, read_seen
from relage.settings.base import parse_settings
from relage.settings.job import TrainSettings

FORMAT_1 = ROOT / "tests" / "formats" / "1"


@pytest.fixture
def run(demo_run, tmp_path):
    return shutil.copytree(demo_run, tmp_path / "run")


def fail_test(*_):
    pytest.fail("the job must not run")


def repeat_job(directory, config=None, overrides=None):
    """Call `run_job` as a notebook would, with work that must not be needed."""
    config = config or Run(directory).config
    context = JobContext(
        settings=parse_settings(TrainSettings, config),
        config=config,
        output_directory=directory,
        overrides=overrides or {},
    )
    return run_job(context, fail_test)


def test_run_records_version_commit_and_code(demo_run):
    record = Run(demo_run).record
    assert (record.format_version, record.version) == (2, version("relage"))
    assert record.commit == find_commit()
    assert record.code_digests["timm"] == version("timm")
    assert {"relage.nets.heads.dldl", "relage.tasks.dar"} <= set(record.code_digests)


def test_finished_run_is_recognized_with_empty_cache(run, empty_cache, capsys):
    assert repeat_job(run).metrics == Run(run).metrics
    assert "already finished" in capsys.readouterr().err


def test_finished_run_with_other_option_is_refused(run):
    with pytest.raises(RelageError, match=r"seed=0, not 1.*overwrite=true"):
        repeat_job(run, Run(run).config | {"seed": 1})


def test_finished_run_with_other_code_is_refused(run):
    record = json.loads((run / "run.json").read_text())
    record["code_digests"]["relage.tasks.dar"] = "earlier"
    (run / "run.json").write_text(json.dumps(record))
    with pytest.raises(RelageError, match=r"another version of relage\.tasks\.dar"):
        repeat_job(run)


def test_finished_run_with_other_labels_or_images_is_refused(image_directory, tmp_path):
    labels, image = image_directory / "labels.csv", image_directory / "000000.png"
    pixels = np.array(Image.open(image))
    Image.fromarray(pixels).save(image, "BMP")  # its size does not depend on its content
    options = "bar.phases.all.epochs=1", "dar.rounds=0", "report.gallery=false"
    run = run_training(tmp_path / "run", *make_csv_overrides(labels), *options)
    Image.fromarray(255 - pixels).save(image, "BMP")
    with pytest.raises(RelageError, match="with other images"):
        repeat_job(run)
    Image.fromarray(pixels).save(image, "BMP")
    assert repeat_job(run).is_finished
    labels.write_text("".join(labels.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(RelageError, match="with other labels"):
        repeat_job(run)


def test_missing_model_is_rebuilt(demo_run, run):
    shutil.rmtree(run / "model")
    run_training(run, *SYNTHETIC)
    description = "model/model.json"
    assert (run / description).read_bytes() == (demo_run / description).read_bytes()


def test_evaluation_without_model_is_finished(demo_run, tmp_path, capsys):
    overrides = f"run={demo_run}", "data=synthetic", "data.faces=240", "wandb.mode=disabled"
    for _ in range(2):
        run_command("evaluate", *overrides, f"hydra.run.dir={tmp_path}")
    assert capsys.readouterr().err.count("already finished") == 1


def test_format_1_run_is_finished_although_its_config_lacks_later_options(demo_run, tmp_path):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    config = OmegaConf.to_container(OmegaConf.merge(Run(demo_run).config, Run(run).config))
    assert config != Run(run).config
    assert repeat_job(run, config).record.format_version == 1
    (run / "splits.csv").write_text((run / "splits.csv").read_text().replace(".png", ".jpg", 1))
    with pytest.raises(RelageError, match="with other labels"):
        repeat_job(run, config)


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("at_line_end", [False, True])
@pytest.mark.parametrize("name", ["predictions.csv", "splits.csv", "seen.txt", "run.json"])
def test_truncated_file_is_named(name, at_line_end, is_format_1, demo_run, tmp_path):
    run = shutil.copytree(FORMAT_1 if is_format_1 else demo_run, tmp_path / "run")
    content = (run / name).read_bytes()
    content = content[: len(content) // 2 + 3]
    (run / name).write_bytes(content[: content.rfind(b"\n") + 1] if at_line_end else content)
    with pytest.raises(RelageError, match=f"{name} is .*truncated"):
        _ = Run(run).predictions, Run(run).splits, read_seen(run)


@pytest.mark.parametrize("content", ["", "[]", "{", "null"])
@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("run.json", "record"),
        ("job.json", "overrides"),
        ("metrics.json", "metrics"),
        ("config.yaml", "config"),
    ],
)
def test_damaged_record_is_named(name, attribute, content, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(RelageError, match=f"{name} is missing, truncated or damaged"):
        getattr(Run(tmp_path), attribute)


def test_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 1000}')
    with pytest.raises(RelageError, match="Upgrade relage"):
        _ = Run(tmp_path).record
