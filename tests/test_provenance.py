import json
import os
import subprocess

import pytest

from relage.provenance import find_commit


@pytest.fixture
def repository(tmp_path):
    """Return the HEAD of a repository in `tmp_path` that has a file `relage/cli.py`."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    git = ["git", "-C", tmp_path, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    (tmp_path / "relage").mkdir()
    (tmp_path / "relage" / "cli.py").touch()
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Start"]):
        subprocess.run([*git, *arguments], env=environment, check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], env=environment, text=True).strip()


def test_checkout_commit_is_marked_dirty_after_source_edit(repository, tmp_path):
    (tmp_path / "notes.txt").touch()
    assert find_commit(tmp_path / "relage") == repository
    (tmp_path / "relage" / "cli.py").write_text("EDITED = 1")
    assert find_commit(tmp_path / "relage") == f"{repository}-dirty"


@pytest.mark.parametrize("site_packages", [".venv/site-packages", "."])
def test_installed_package_ignores_enclosing_repository(site_packages, repository, tmp_path):
    package = tmp_path / site_packages / "relage"
    (package / "conf").mkdir(parents=True)
    assert find_commit(package) is None
    metadata = package.with_name("relage-1.0.dist-info")
    metadata.mkdir()
    (metadata / "direct_url.json").write_text(json.dumps({"vcs_info": {"commit_id": "abc123"}}))
    assert find_commit(package) == "abc123"
