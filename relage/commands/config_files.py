"""The options of the config groups, and registration of a user's config files."""

import re
from pathlib import Path

import yaml

from relage.atomic_io import atomic_write, make_private_directory
from relage.cache.storage import get_cache_directory
from relage.config_paths import CONF, EXPERIMENTS
from relage.errors import RelageError
from relage.hashing import hash_file


def get_user_config_directory() -> Path:
    """Return the directory of the config files that `register_user_config` has copied."""
    return get_cache_directory() / "configs"


def list_group_options(group: str) -> list[str]:
    """Return the names of the built-in configs in `group`, or none if it is not a group."""
    directories = [root / group for root in (CONF, EXPERIMENTS)]
    return sorted(file.stem for directory in directories for file in directory.glob("*.yaml"))


def reject_group_list(key: str, value: str) -> None:
    """Raise `RelageError` if `key` is a config group, whose listed options Hydra would merge."""
    group = key.removeprefix("override ").lstrip("+/").partition("@")[0]
    if group == "logger":  # its options have different keys, so they can be merged
        return
    if list_group_options(group) or group in ("hydra/launcher", "hydra/sweeper"):
        raise RelageError(
            f"{group}={value} is a list, but {group} takes one option. "
            f"For one job per option, pass -m {group}={value.strip('[]')}."
        )


def register_user_config(group: str, file: Path) -> str:
    """Copy `file` into Hydra's search path, and return its name there, which no built-in has."""
    if not file.is_file():
        raise RelageError(f"There is no file {file}.")
    text = _read_user_config(file)
    name = re.sub(r"[^A-Za-z0-9_]", "_", file.stem) + "_" + hash_file(file)[:8]
    make_private_directory(get_user_config_directory())
    registered_file = get_user_config_directory() / group / f"{name}.yaml"
    if not registered_file.is_file():
        with atomic_write(registered_file) as temp_path:
            temp_path.write_text("# @package _global_\n" + text, "utf-8")
    return name


def check_config_shadowing(directory: Path) -> None:
    """Raise `RelageError` if a built-in config would hide a file under `--config-dir`."""
    for file in directory.glob("*/*.yaml"):
        name = file.relative_to(directory)
        if (CONF / name).is_file() or (EXPERIMENTS / name).is_file():
            raise RelageError(f"Hydra would use the built-in {name} instead of {file}. Rename it.")


def _read_user_config(file: Path) -> str:
    try:
        text = file.read_text("utf-8-sig")
        values = yaml.safe_load(text) or {}
    except (UnicodeDecodeError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())[:200]
        raise RelageError(f"{file} is not valid UTF-8 YAML: {reason}") from error
    if not isinstance(values, dict) or not isinstance(values.get("defaults", []), list):
        raise RelageError(f"{file} must be a mapping of options, whose `defaults` is a list.")
    for entry in values.get("defaults", []):
        for key, value in entry.items() if isinstance(entry, dict) else ():
            if isinstance(value, list):
                reject_group_list(key, f"[{','.join(map(str, value))}]")
    return text
