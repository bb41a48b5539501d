import os
import shutil

if "PYTEST_XDIST_WORKER" in os.environ:  # one core per worker
    os.environ["OMP_NUM_THREADS"] = "1"
# The Hugging Face client's httpcore2 overflows on a connection timeout of more than 24 days.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 3600:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime before relage

import pytest
from support import SAMPLE_COUNT, SYNTHETIC, run_training

from relage.cli import main
from relage.data.synthetic import generate_dataset


@pytest.fixture(scope="session", autouse=True)
def _scratch_environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RELAGE_CACHE", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(directory / name.lower()))
        patch.delenv("WANDB_API_KEY", raising=False)
        patch.chdir(directory)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("demo") / "run", *SYNTHETIC)


@pytest.fixture(scope="session")
def synthetic_directory(tmp_path_factory):
    """Synthetic images and their labels.csv. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("synthetic")
    generate_dataset(directory, SAMPLE_COUNT)
    return directory


@pytest.fixture
def image_directory(synthetic_directory, tmp_path):
    return shutil.copytree(synthetic_directory, tmp_path / "images")


@pytest.fixture
def run_failing_command(capsys):
    """Run a command that must fail with one short line, and return that line."""

    def run_case(*arguments):
        assert main([str(argument) for argument in arguments]) == 1
        message = capsys.readouterr().err.splitlines()[-1]
        assert message.startswith("error: ")
        assert len(message) < 500
        return message

    return run_case
