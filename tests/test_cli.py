import subprocess
import sys
from importlib.metadata import version

import pytest
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from support import ROOT, SMALL, SYNTHETIC, run_command

from relage.commands.overrides import normalize_overrides
from relage.errors import RelageError, format_user_error
from relage.instantiate import resolve_target
from relage.settings.base import parse_settings
from relage.settings.job import TrainSettings

CONFIG_FILES = [*(ROOT / "conf").glob("*/*.yaml"), *(ROOT / "experiments").glob("*/*.yaml")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["trian"], "Did you mean 'train'?"),
        (["train"], "Name a data set"),
        (["train", "data=fgnt"], "Did you mean 'fgnet'?"),
        (["train", *SYNTHETIC, "dar.round=1"], "Did you mean 'dar.rounds'?"),
        (["train", *SYNTHETIC, "+dar.round=1"], "Did you mean 'rounds'?"),
        (["train", *SYNTHETIC, "dar.rounds=two"], "dar.rounds: Input should be a valid integer"),
        (["train", *SYNTHETIC, "retrieval.references=40"], "more than pool"),
        (["train", "data=fgnet", "data.root=/no/such/directory"], "/no/such/directory"),
        (["train", "data=fgnet", f"data.root={ROOT / 'conf'}"], "is not fgnet"),
        (["train", "data=csv"], "needs data.labels=FILE"),
        (["train", *SYNTHETIC, "backbone.name=resnet81"], "timm has no backbone 'resnet81'"),
        (["train", *SYNTHETIC, "backbone.weights=absent.bin"], "not a file"),
        (["train", *SYNTHETIC, "head._target_=absent.Head"], "can't be imported"),
        (["train", *SMALL, "data.faces=12"], "split has"),
        (["train", *SYNTHETIC, "bar.phases.all.lr=1e30"], "bar-all turned NaN"),
        (["train", *SYNTHETIC, "trainer.accelerator=cuda", "trainer.devices=64"], "64 GPU(s)"),
        (["evaluate", "run=nowhere", "data=synthetic"], "holds no model"),
        (["predict", "nowhere", ROOT], "holds no model"),
        (["report", ROOT / "conf"], "neither a run directory nor a sweep directory"),
        (["train", "data=[fgnet,utkface]"], "data takes one option"),
        (["train", *SYNTHETIC, "head=[dldl,coral]"], "pass -m head=dldl,coral"),
        (["train", "-m", *SYNTHETIC, "head=dldl,[dldl,coral]"], "head takes one option"),
        (["train", "-m", *SYNTHETIC, "hydra/sweeper=absent"], "separate Hydra plugins"),
        (["train", *SYNTHETIC, "seed=${absent}"], "absent"),
        (["train", *SYNTHETIC, "seed=1,2"], "Pass -m to sweep"),
        (["train", *SYNTHETIC, "head=null"], "head can't be null"),
        (["train", *SYNTHETIC, "~head._target_"], "_target_ is missing"),
        (["train", *SYNTHETIC, "init_from=~no-such-user/run"], "holds no model"),
        (["train", "-m", *SYNTHETIC, "seed=range(3,1)"], "has no jobs"),
        (["train", "-m", *SYNTHETIC, "seed=0,1", "hydra.sweep.subdir=a"], "Several jobs"),
    ],
)
def test_invalid_input_error_names_cause(arguments, cause, run_failing_command):
    assert cause in run_failing_command(*arguments)


def test_missing_detector_error_names_file(run_failing_command, monkeypatch):
    monkeypatch.setenv("RELAGE_DETECTOR", "absent.onnx")
    assert "RELAGE_DETECTOR names absent.onnx" in run_failing_command(
        "train", *SYNTHETIC, "data.align=true"
    )


def test_backbone_download_error_names_backbone(run_failing_command, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    message = run_failing_command(
        "train", *SYNTHETIC, "backbone.name=test_vit", "backbone.pretrained=true"
    )
    assert "'test_vit' could not be fetched" in message


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("head.sigma=abc", "sigma=abc"),
        ("head.sigma=0", "greater than 0"),
        ("+head.sigmas=1", "Did you mean 'sigma'?"),
        ("errors.distribution.limit=-1", "limit=-1"),
        ("optimizer.weight_decay=-1", "weight_decay=-1"),
        ("optimizer.weight_decay=abc", "valid number"),
        ("optimizer._target_=torch.pi", "not a class or a function"),
    ],
)
def test_invalid_target_option_is_rejected_before_any_stage(
    override, cause, empty_cache, run_failing_command
):
    assert cause in run_failing_command("train", *SYNTHETIC, override)
    stages = {entry.name.rpartition("-")[0] for entry in empty_cache.glob("stages/*")}
    assert stages <= {"synthetic"}  # which is this data set's reader


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"seed: [1", "not valid UTF-8 YAML"),
        (b"seed: \xff", "not valid UTF-8 YAML"),
        (b"- 1", "must be a mapping"),
        (b"defaults: [override /data: [fgnet, utkface]]", "data takes one option"),
    ],
)
def test_invalid_experiment_file_is_rejected(content, cause, tmp_path, run_failing_command):
    (tmp_path / "custom.yaml").write_bytes(content)
    assert cause in run_failing_command("train", f"experiment={tmp_path / 'custom.yaml'}")


def test_null_in_a_swept_path_is_not_quoted():
    assert normalize_overrides(["init_from=null,runs/a"]) == ["init_from=null,'runs/a'"]


@pytest.mark.parametrize("key", ["data.sheet", "data.columns.age"])
def test_free_text_needs_no_quoting(key, capsys):
    run_command("train", "data=csv", f"{key}=Âge (l'été), 2024", "--cfg", "job")
    assert OmegaConf.select(OmegaConf.create(capsys.readouterr().out), key) == "Âge (l'été), 2024"


def test_host_allocation_failure_prints_short_error(run_failing_command, monkeypatch):
    monkeypatch.setattr(
        "relage.pipeline.train.train_job", lambda *_: torch.empty(2**60, dtype=bool)
    )
    message = run_failing_command("train", *SYNTHETIC)
    assert "host ran out of memory" in message
    assert "batch_size" in message


@pytest.mark.parametrize(
    ("error", "device"),
    [
        (MemoryError(), "host"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "GPU"),
        (RuntimeError("Rank 1 failed:\ntorch.OutOfMemoryError: CUDA out of memory."), "GPU"),
    ],
)
def test_out_of_memory_message_names_device(error, device):
    message = format_user_error(error)
    assert message.startswith(f"The {device} ran out of memory. Lower bar.phases.all.batch_size")
    assert format_user_error(RelageError(message)) == message


def test_bug_is_not_reported_as_user_error():
    assert format_user_error(RuntimeError("shapes do not match")) is None


def test_version_matches_package_metadata(capsys):
    run_command("--version")
    assert capsys.readouterr().out.split()[:2] == ["relage", version("relage")]


@pytest.mark.parametrize(
    "command", ["--version", "--help", "train --help", "predict --help", "cache --help"]
)
def test_help_and_version_do_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "relage", *command.split()]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert process.stdout
    assert " torch\n" not in process.stderr


@pytest.mark.parametrize("file", CONFIG_FILES, ids=lambda file: f"{file.parent.name}={file.stem}")
def test_every_config_file_composes(file):
    choices = {"data": "synthetic", file.parent.name: file.stem}
    overrides = [f"{group}={choice}" for group, choice in choices.items()]
    if choices["data"] == "custom":
        overrides.append("data.reader._target_=relage.data.readers.fgnet.read")
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        config = compose("train", [*overrides, f"hydra.searchpath=['{ROOT / 'experiments'}']"])
    settings = parse_settings(TrainSettings, OmegaConf.to_container(config, resolve=True))
    for target in (settings.data.reader, settings.head, settings.optimizer):
        assert callable(resolve_target(target))


def test_import_error_inside_target_module_is_reported(tmp_path, monkeypatch):
    (tmp_path / "custom_package").mkdir()
    (tmp_path / "custom_package" / "heads.py").write_text("import absent_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RelageError, match="No module named 'absent_dependency'"):
        resolve_target({"_target_": "custom_package.heads.Head"})
