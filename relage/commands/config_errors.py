"""Short messages, with suggestions, for Hydra's and OmegaConf's errors."""

import re
from collections.abc import Iterator
from typing import Any

from omegaconf import OmegaConf

from relage.commands.config_files import list_group_options
from relage.config_paths import CONF, EXPERIMENTS
from relage.errors import RelageError, suggest_name, summarize_error


def explain_config_error(error: Exception) -> RelageError:
    """Return a `RelageError` for an error from parsing, composing or resolving a config."""
    message = str(error)
    if match := re.search(r"Could not override '([^']+)'", message):
        key, valid_keys = match[1], set(_iter_all_keys())
        if key in valid_keys:
            return RelageError(f"'{key}' is not an option of this command, data set or recipe.")
        return RelageError(f"There is no option '{key}'.{suggest_name(key, valid_keys)}")
    if match := re.search(r"Could not find '(.+)/([^/']+)'", message):
        return RelageError(_describe_missing_option(*match.groups()))
    if match := re.search(r"Ambiguous value for argument '(.+)'\n", message):
        return RelageError(f"{match[1]} has several values. Pass -m to sweep, or [a,b] for a list.")
    if "You must specify 'data'" in message:
        return RelageError(f"Name a data set, as in data=appa_real. {_format_options('data')}")
    return RelageError(" ".join(message.split("\n")[:2]).strip() or summarize_error(error))


def _describe_missing_option(group: str, option: str) -> str:
    if group == "hydra/launcher":
        return f"No launcher '{option}' is installed. Install relage[launchers]."
    if group == "hydra/sweeper":
        return (
            f"No sweeper '{option}' is installed. Sweepers other than 'basic' are separate Hydra "
            "plugins: for Optuna, install relage[search]."
        )
    hint = suggest_name(option, list_group_options(group))
    return f"There is no {group} '{option}'.{hint} {_format_options(group)}".strip()


def _format_options(group: str) -> str:
    options = list_group_options(group)
    return f"Choose from: {', '.join(options)}." if options else ""


def _iter_all_keys() -> Iterator[str]:
    """Yield the name of every group, and every dotted key of every built-in config."""
    yield "repeat"
    for file in [*CONF.rglob("*.yaml"), *EXPERIMENTS.rglob("*.yaml")]:
        group = "" if file.parent == CONF else file.parent.name
        is_global = not group or file.read_text("utf-8").startswith("# @package _global_")
        yield group
        values = OmegaConf.to_container(OmegaConf.load(file))
        yield from _iter_keys(values, "" if is_global else f"{group}.")


def _iter_keys(values: Any, prefix: str) -> Iterator[str]:
    for key, value in values.items() if isinstance(values, dict) else ():
        yield prefix + key
        yield from _iter_keys(value, f"{prefix}{key}.")
