import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise

import pytest
from support import ROOT, run_command

from relage.cache.stage import Stage, StageCache
from relage.commands.overrides import normalize_overrides

PRINT_KEYS = """
from relage.cache.keys import compute_cache_key
from relage.pipeline.stages.bar import FitBarStage
from relage.pipeline.stages.dar import FitDarStage
from relage.pipeline.stages.features import ExtractFeaturesStage
from relage.cache import keys
import dataclasses
import pathlib
import torch

def make_stage(cls, value):
    return cls(**{field.name: value for field in dataclasses.fields(cls)})

def print_keys():
    keys._SOURCES.clear()
    stages = (
        make_stage(FitBarStage, {"_target_": "custom.Head"}),
        make_stage(FitDarStage, None),
        make_stage(ExtractFeaturesStage, None),
    )
    print(*map(compute_cache_key, stages))

print_keys()
for file, addition in [
    ("relage/tasks/dar.py", "# a comment"),
    ("relage/tasks/dar.py", "EDITED = 1"),
    ("custom.py", "EDITED = 1"),
    ("relage/nets/augment.py", "EDITED = 1"),
    ("relage/constants.py", "MAX_AGE = 100"),
    ("relage/settings/model.py", "EDITED = 1"),
]:
    path = pathlib.Path(file)
    path.write_text(path.read_text() + addition + "\\n")
    print_keys()
for path in pathlib.Path("relage").rglob("*.py"):
    if "set_float32_matmul_precision" in path.read_text():
        path.write_text(path.read_text().replace('"medium"', '"high"'))
print_keys()
torch.set_float32_matmul_precision("medium")
print_keys()
"""


@dataclass(frozen=True)
class WriteStage(Stage):
    name = "write"

    text: str

    def build(self, directory):
        (directory / "text").write_text(self.text)


def test_code_edit_changes_only_keys_of_stages_that_reach_it(tmp_path):
    shutil.copytree(ROOT / "relage", tmp_path / "relage")
    (tmp_path / "custom.py").write_text("class Head: ...\n")
    output = subprocess.check_output([sys.executable, "-c", PRINT_KEYS], cwd=tmp_path, text=True)
    rows = [line.split() for line in output.splitlines()]
    changed = [[a != b for a, b in zip(*pair, strict=True)] for pair in pairwise(rows)]
    comment, dar_task, custom_head, augment, max_age, settings, precision, torch_state = changed
    assert (comment, dar_task, custom_head) == ([0, 0, 0], [0, 1, 0], [1, 0, 0])
    assert augment == settings == precision == torch_state == [1, 1, 1]
    assert max_age[:2] == [1, 1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_text("hellO"),
        lambda file: file.unlink(),
        lambda file: (file.parent / "entry.json").write_text("{"),
    ],
)
def test_damaged_entry_is_recomputed(damage, empty_cache, capsys):
    with StageCache() as cache:
        damage(cache.get(WriteStage("hello"))["text"].path)
    with StageCache() as cache:
        assert cache.get(WriteStage("hello"))["text"].path.read_text() == "hello"
    assert "is damaged" in capsys.readouterr().err


def test_prune_by_age_skips_recent_and_locked_entries(empty_cache, capsys):
    with StageCache() as cache:
        old, recent = (cache.get(WriteStage(text))["text"].path for text in ("old", "recent"))
    with StageCache() as cache:
        locked = cache.get(WriteStage("locked"))["text"].path
        for file in (old, locked):
            os.utime(file.parent, (0, 0))
        subprocess.run([sys.executable, "-m", "relage", "cache", "--older-than", "1"], check=True)
    assert [file.exists() for file in (old, recent, locked)] == [False, True, True]
    run_command("cache")
    assert recent.parent.name in capsys.readouterr().out


def test_prune_by_size_evicts_least_recently_used_entry(empty_cache):
    with StageCache() as cache:
        files = [cache.get(WriteStage(letter * 10**6))["text"].path for letter in "abc"]
    os.utime(files[1].parent, (0, 0))
    run_command("cache", "--max-size", "0.0025")
    assert [file.exists() for file in files] == [True, False, True]


def test_prune_deletes_only_cache_entries(empty_cache):
    user_files = [
        empty_cache / "stages" / name / "notes.txt" for name in ("experiment", f"run-{'0' * 32}")
    ]
    for file in user_files:
        file.parent.mkdir(parents=True)
        file.write_text("notes")
    with StageCache() as cache:
        entry = cache.get(WriteStage("hello"))["text"].path.parent
    partial_entry = entry.with_name(f"write-{'1' * 32}.partial")
    partial_entry.mkdir()
    run_command("cache", "--older-than", "0")
    assert all(file.exists() for file in user_files)
    assert not entry.exists()
    assert not partial_entry.exists()


def test_existing_cache_directory_gets_private_subdirectories(empty_cache):
    (empty_cache / "stages").mkdir(parents=True)
    for directory in (empty_cache, empty_cache / "stages"):
        directory.chmod(0o755)
    with StageCache() as cache:
        cache.get(WriteStage("hello"))
    assert (empty_cache / "stages").stat().st_mode & 0o777 == 0o700
    assert empty_cache.stat().st_mode & 0o777 == 0o755


def test_cache_created_for_an_experiment_file_is_private(empty_cache, tmp_path):
    (tmp_path / "custom.yaml").write_text("seed: 1")
    normalize_overrides([f"experiment={tmp_path / 'custom.yaml'}"])
    with StageCache():
        modes = {(empty_cache / name).stat().st_mode & 0o777 for name in ("configs", "stages")}
    assert modes == {0o700}


def test_cache_records_code_digests_on_hit_and_miss(empty_cache):
    for _ in range(2):
        with StageCache() as cache:
            cache.get(WriteStage("hello"))
        assert cache.code_digests["pytest"] == pytest.__version__
        assert __name__ in cache.code_digests
