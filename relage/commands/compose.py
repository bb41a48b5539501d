"""Composing a config as the command line does, without running a Hydra application."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, open_dict, read_write
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from relage.commands.config_errors import explain_config_error
from relage.commands.hydra_app import ExperimentSearchPathPlugin
from relage.commands.hydra_job import HydraCommand, find_inherited_sections
from relage.commands.overrides import find_user_configs, normalize_overrides, quote_path
from relage.commands.repeat import escape_interpolations, select_primary_config
from relage.config_paths import CONF
from relage.errors import RelageError
from relage.pipeline.context import JobContext
from relage.settings.job import EvaluateSettings, JobSettings

type Job = Sequence[str] | DictConfig
type Directory = str | os.PathLike[str] | None


def compose_job(command: str, overrides: Sequence[str]) -> tuple[DictConfig, Any]:
    """Return the job's config and Hydra's. A Hydra application of the caller is unaffected."""
    if isinstance(overrides, str):
        raise RelageError(f"Pass the overrides as a list of strings, such as {overrides.split()}.")
    primary, overrides = select_primary_config(command, normalize_overrides(list(overrides)))
    Plugins.instance().register(ExperimentSearchPathPlugin)
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONF), command, version_base="1.3"):
            config = compose(primary.name, overrides, return_hydra_config=True)
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise explain_config_error(error) from error
    finally:
        GlobalHydra.instance().hydra = callers_hydra
    hydra_config = config.hydra
    if hydra_config.mode == RunMode.MULTIRUN:
        raise RelageError("A sweep needs the command line. In Python, call train_model in a loop.")
    with read_write(hydra_config.runtime):
        hydra_config.runtime.output_dir = hydra_config.run.dir
    with open_dict(config):
        del config["hydra"]
        config.update(escape_interpolations(find_inherited_sections(config, hydra_config)))
    return config, hydra_config


def compose_context[Settings: JobSettings](
    name: str, settings_class: type[Settings], job: Job, directory: Directory
) -> JobContext[Settings]:
    """Return the validated job of the command `name`, from its overrides or its config."""
    overrides = ["data=synthetic"] if isinstance(job, DictConfig) else job
    config, hydra_config = compose_job(name, overrides)
    if isinstance(job, DictConfig):  # only the default output directory is needed of Hydra
        config, hydra_config.overrides.task = job, []
    context = HydraCommand(name, settings_class, lambda _: None).build_context(
        config,
        hydra_config,
        inherits=False,
        command_inputs=tuple(find_user_configs(list(overrides))),
    )
    output_directory = Path(directory or context.output_directory).expanduser().absolute()
    return replace(context, output_directory=output_directory)


def compose_adapt_context(
    run: str | os.PathLike[str],
    labels: str | os.PathLike[str],
    directory: Directory,
    overrides: Sequence[str],
) -> JobContext[EvaluateSettings]:
    """`adapt` reads its label table and its model with the options of `evaluate`."""
    paths = {"run": run, "data.labels": labels}
    job = ["data=csv", *(f"{key}={quote_path(os.fspath(path))}" for key, path in paths.items())]
    return compose_context("evaluate", EvaluateSettings, [*job, *overrides], directory)
