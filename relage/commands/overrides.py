"""Rewriting of command-line overrides, so that paths need no quoting for Hydra's grammar."""

import os
import re
from itertools import pairwise
from pathlib import Path

from relage.commands.config_files import (
    check_config_shadowing,
    list_group_options,
    register_user_config,
    reject_group_list,
)
from relage.errors import RelageError
from relage.settings.job import PATH_KEYS

DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
USER_CONFIG_GROUPS = ("experiment", "sweep")  # these also accept the path of a YAML file
YAML_SUFFIXES = (".yaml", ".yml")
NON_STRING = re.compile(r"null|true|false|-?[\d.]+", re.IGNORECASE)  # in Hydra's grammar


def normalize_overrides(arguments: list[str]) -> list[str]:
    """Return `arguments` with paths quoted, and with a user's config files registered."""
    for flag, next_argument in pairwise([*arguments, ""]):
        name, _, value = flag.partition("=")
        if name in ("--config-dir", "-cd"):
            check_config_shadowing(Path(value or next_argument))
    has_data = any(argument.startswith("data=") for argument in arguments)
    if {"-h", "--help"} & set(arguments) and not has_data:
        arguments = ["data=csv", *arguments]  # help prints the composed config, which needs `data`
    return [_normalize_override(argument) for argument in arguments]


def find_user_configs(arguments: list[str]) -> list[Path]:
    """Return the YAML files that `experiment=` and `sweep=` name."""
    parts = (argument.lstrip("+").partition("=") for argument in arguments)
    values = [value for key, _, value in parts if key in USER_CONFIG_GROUPS]
    options = [option for value in values for option in _split_sweep(value)]
    return [_expand_path(o).absolute() for o in options if o.endswith(YAML_SUFFIXES)]


def _normalize_override(argument: str) -> str:
    name, separator, value = argument.partition("=")
    key = name.lstrip("+")
    if NON_STRING.fullmatch(value) and (options := list_group_options(key)):
        raise RelageError(f"{key} can't be {value}. Choose from: {', '.join(options)}.")
    if not separator or value in ("", "null") or value.startswith(("'", '"')):
        return argument
    if re.search(r"(^|,)\s*\[", value) and not _is_existing_path(value):
        reject_group_list(key, value)
    if key in USER_CONFIG_GROUPS:
        return f"{name}=" + ",".join(_get_config_name(key, o) for o in _split_sweep(value))
    if key in PATH_KEYS:
        options = _split_sweep(value)
        return f"{name}=" + ",".join(o if o == "null" else quote_path(o) for o in options)
    if key in DIRECTORY_KEYS:
        return f"{name}={quote_path(value)}"
    is_free_text = key == "data.sheet" or key.startswith("data.columns.")
    return f"{name}={_quote_text(value)}" if is_free_text else argument


def _get_config_name(group: str, option: str) -> str:
    if option.endswith(YAML_SUFFIXES):
        return register_user_config(group, _expand_path(option))
    return option


def _split_sweep(value: str) -> list[str]:
    """Split at commas, unless `value` is more likely one path that contains a comma."""
    parts = value.split(",")
    is_sweep = "null" in parts or all(
        re.fullmatch(r"\w+", p) or _is_existing_path(p) for p in parts
    )
    return parts if is_sweep and not _is_existing_path(value) else [value]


def _expand_path(path: str) -> Path:
    """Expand `~`. A `~name` that names no user is a file name, and is made absolute."""
    expanded = os.path.expanduser(path)  # noqa: PTH111
    return Path(expanded).absolute() if expanded.startswith("~") else Path(expanded)


def _is_existing_path(path: str) -> bool:
    return _expand_path(path).exists()


def quote_path(path: str) -> str:
    """Return `path` as the value of an override."""
    return _quote_text(str(_expand_path(path)) if path.startswith("~") else path)


def _quote_text(text: str) -> str:
    """Quote `text` for Hydra, which unescapes backslashes only before a quote."""
    return "'" + re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + (m[2] and "\\'"), text) + "'"
