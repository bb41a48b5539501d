"""The description of a job, independent of Hydra and of the command line."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relage.runs.layout import list_run_files

MODEL_KEYS = ("run", "init_from")


@dataclass(frozen=True, kw_only=True)
class JobContext[Settings]:
    """Everything that `run_job` needs to know about one job.

    Args:
        settings: The validated settings.
        config: The resolved config that `settings` was parsed from.
        output_directory: The run directory, which need not exist.
        overrides: The command-line overrides, by key.
        varying_overrides: The overrides that name the job in W&B: in a sweep, the swept ones.
        sweep_directory: The directory of the job's sweep, if it has one.
        command_inputs: Files that the command reads and `config` does not name, such as an
            experiment file or the inputs of the sweep's other jobs.
    """

    settings: Settings
    config: dict[str, Any]
    output_directory: Path
    overrides: dict[str, str] = field(default_factory=dict)
    varying_overrides: dict[str, str] = field(default_factory=dict)
    sweep_directory: Path | None = None
    command_inputs: tuple[Path, ...] = ()

    def list_inputs(self) -> list[Path]:
        """Return the files that the job must never replace."""
        return [*self.command_inputs, *find_config_inputs(self.config)]


def find_config_inputs(
    config: dict[str, Any], list_files: Callable[[Path], list[Path]] = list_run_files
) -> list[Path]:
    """Return the existing files that `config` names.

    Every string is tried, so that the options of a user's reader or backbone count too.

    Args:
        config: A resolved config.
        list_files: Returns the relevant files of the directory in `run` or `init_from`.
    """
    files = []
    for key, value in config.items():
        for path in map(os.path.expanduser, _iter_strings(value)):
            if key in MODEL_KEYS:
                files += list_files(Path(path).absolute())
            elif Path(path).is_file():
                files.append(Path(path).absolute())
    return files


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
