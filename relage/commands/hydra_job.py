"""Conversion of one Hydra job into a `JobContext`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel

from relage.commands.inherit import inherit_recipe
from relage.commands.repeat import read_inherited_overrides
from relage.pipeline.context import JobContext
from relage.settings.base import parse_settings


@dataclass(frozen=True)
class HydraCommand:
    """A subcommand that takes Hydra overrides.

    Args:
        name: The subcommand's name, and that of its primary config.
        settings_class: The class that validates the resolved config.
        run: Runs one job. Launchers pickle it, so it must be a module-level function.
        writes_runs: Whether its jobs write run directories, which a sweep then compares.
    """

    name: str
    settings_class: type[BaseModel]
    run: Callable[[JobContext[Any]], float | None]
    writes_runs: bool = True

    def build_context(
        self, config: DictConfig, hydra: HydraConf, *, inherits: bool = True, **fields: Any
    ) -> JobContext[Any]:
        """Validate a job's `config`. `fields` are further fields of the `JobContext`.

        Args:
            inherits: Whether `config` has yet to inherit the recipe of its `init_from` model.
        """
        values, overrides = resolve_config(config), get_overrides(hydra)
        if inherits:
            values |= find_inherited_sections(config, hydra)
        fields.setdefault("varying_overrides", overrides)
        return JobContext(
            settings=parse_settings(self.settings_class, values),
            config=values,
            output_directory=Path(hydra.runtime.output_dir),
            overrides=read_inherited_overrides(str(hydra.job.config_name)) | overrides,
            **fields,
        )


def resolve_config(config: DictConfig) -> dict[str, Any]:
    """Return `config` as plain data, with its interpolations resolved."""
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return values


def find_inherited_sections(config: DictConfig, hydra: HydraConf) -> dict[str, Any]:
    """Another primary config, such as that of `repeat=`, has a complete recipe already."""
    if hydra.job.config_name != "train" or config.get("init_from") is None:
        return {}
    return inherit_recipe(resolve_config(config), get_overrides(hydra))


def get_overrides(hydra: HydraConf) -> dict[str, str]:
    """Return a job's overrides by key, without prefixes and quotes."""
    parts = (override.partition("=") for override in hydra.overrides.task)
    return {key.lstrip("+"): value.strip("'\"") for key, _, value in parts}


def list_primary_configs(hydra: HydraConf) -> list[Path]:
    """Return the candidate files for `--config-name`, which may be a run's `config.yaml`."""
    file_name = str(hydra.job.config_name).removesuffix(".yaml") + ".yaml"
    return [Path(source.path, file_name) for source in hydra.runtime.config_sources]
