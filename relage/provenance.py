"""The version and commit of the relage that is running."""

import json
import os
import subprocess
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent
SOURCE_PATHS = ("relage", "conf", "experiments", "pyproject.toml")


def get_version() -> str | None:
    """Return the installed version, or None for a source tree that is not installed."""
    try:
        return distribution("relage").version
    except PackageNotFoundError:
        return None


def find_commit(package_directory: Path = PACKAGE_DIRECTORY) -> str | None:
    """Return the commit of a checkout or of a git-URL install, or None if it is unknown.

    The suffix `-dirty` marks a checkout whose source or configs have uncommitted changes.
    """
    root = package_directory.parent
    if (package_directory / "conf").is_dir():  # a wheel's layout: any repository is someone else's
        for file in root.glob("relage-*.dist-info/direct_url.json"):
            return json.loads(file.read_bytes()).get("vcs_info", {}).get("commit_id")
        return None
    if not (root / ".git").exists():
        return None
    try:
        commit = _run_git(root, "rev-parse", "HEAD")
        changes = _run_git(root, "status", "--porcelain", "--", *SOURCE_PATHS)
    except OSError, subprocess.CalledProcessError:
        return None
    return f"{commit}-dirty" if changes else commit


def _run_git(root: Path, *arguments: str) -> str:
    # Inside a git hook, GIT_DIR and similar variables would select another repository.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    output = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)
    return os.fsdecode(output).strip()
