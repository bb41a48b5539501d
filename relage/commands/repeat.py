"""`repeat=RUN`: a primary config whose defaults are the values in a run's `config.yaml`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from relage.atomic_io import atomic_write, make_private_directory
from relage.commands.config_files import get_user_config_directory
from relage.config_paths import CONF
from relage.errors import RelageError
from relage.hashing import hash_bytes
from relage.runs import layout

PREFIX = "repeat="
# The config groups that each fill the section of their name.
SECTION_GROUPS = ("data", "backbone", "head", "uncertainty", "errors", "optimizer")
# Permissions and scheduling apply to one command only.
UNINHERITED_KEYS = ("overwrite", "trust_code", "sweep", "launcher")
# A run that lacks one of these options behaved as this value does, and not as the default does.
FORMER_BEHAVIOR = {"bar": {"folds": None}}


@dataclass(frozen=True)
class PrimaryConfig:
    """The config that a command's overrides are applied to.

    Args:
        name: Its name in Hydra's search path.
        repeated_run: The directory in `repeat=`, if the command has one.
    """

    name: str
    repeated_run: Path | None = None

    def list_inputs(self) -> list[Path]:
        """Return the files of the repeated run, which the command must not replace."""
        return layout.list_run_files(self.repeated_run.absolute()) if self.repeated_run else []


def select_primary_config(command: str, arguments: list[str]) -> tuple[PrimaryConfig, list[str]]:
    """Return the primary config of `relage COMMAND ARGUMENTS`, and the arguments for Hydra."""
    values = [a.removeprefix(PREFIX) for a in arguments if a.startswith(PREFIX)]
    if not values:
        return PrimaryConfig(command), arguments
    if len(values) > 1 or not values[0]:
        raise RelageError("repeat= takes one run directory.")
    directory = Path(values[0]).expanduser()
    if directory.name == layout.CONFIG:
        directory = directory.parent
    config = PrimaryConfig(_register_saved_config(command, directory), directory)
    return config, [argument for argument in arguments if not argument.startswith(PREFIX)]


def read_inherited_overrides(config_name: str) -> dict[str, str]:
    """Return the overrides of the run that the primary config `config_name` repeats, if any."""
    file = get_user_config_directory() / f"{config_name}.json"
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _register_saved_config(command: str, directory: Path) -> str:
    """Write the primary config and its group options into Hydra's search path.

    Each section is a group option, so that `head=coral` replaces the saved head's options.
    """
    from relage.runs.reader import Run  # imports pandas, which slows `--help`

    if not layout.is_run_directory(directory):
        raise RelageError(
            f"repeat={directory} is not a run directory. For a job of a sweep, name its "
            "subdirectory."
        )
    run = Run(directory)
    if command != (saved_command := "evaluate" if "run" in run.config else "train"):
        raise RelageError(f"{directory} is repeated with `relage {saved_command}`.")
    saved, overrides = (
        {key: value for key, value in values.items() if key not in UNINHERITED_KEYS}
        for values in (escape_interpolations(run.config), run.overrides)
    )
    name = "saved_" + hash_bytes(repr((saved, overrides)).encode())[:16]
    primary: Any = OmegaConf.to_container(OmegaConf.load(CONF / f"{command}.yaml"))
    for entry in primary["defaults"]:
        for group in SECTION_GROUPS:
            if isinstance(entry, dict) and group in entry and group in saved:
                entry[group] = name
                _write_config(f"{group}/{name}.yaml", {group: saved.pop(group)})
    _write_config(
        f"{name}.yaml",
        _fill_defaults(
            _fill_defaults(saved, FORMER_BEHAVIOR if command == "train" else {}), primary
        ),
    )
    _write_file(f"{name}.json", json.dumps(overrides))
    return name


def _fill_defaults(saved: Any, defaults: Any) -> Any:
    """Add the options that were introduced after the run. A `_target_` has all its options."""
    if not (isinstance(saved, dict) and isinstance(defaults, dict)) or "_target_" in saved:
        return saved
    return defaults | {key: _fill_defaults(saved[key], defaults.get(key)) for key in saved}


def escape_interpolations(value: Any) -> Any:
    """The saved config is resolved, so any `${` in it is literal text."""
    match value:
        case dict():
            return {key: escape_interpolations(item) for key, item in value.items()}
        case list():
            return list(map(escape_interpolations, value))
        case str():
            return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return value


def _write_config(name: str, values: dict[str, Any]) -> None:
    _write_file(name, "# @package _global_\n" + OmegaConf.to_yaml(values))


def _write_file(name: str, text: str) -> None:
    make_private_directory(get_user_config_directory())
    with atomic_write(get_user_config_directory() / name) as temp_path:
        temp_path.write_text(text, "utf-8")
