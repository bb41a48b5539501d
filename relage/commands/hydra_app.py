"""Running a command as a Hydra application."""

import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from relage.commands.config_errors import explain_config_error
from relage.commands.config_files import get_user_config_directory
from relage.commands.hydra_job import HydraCommand, list_primary_configs
from relage.commands.overrides import find_user_configs, normalize_overrides
from relage.commands.repeat import PrimaryConfig, select_primary_config
from relage.config_paths import CONF, EXPERIMENTS
from relage.errors import RelageError, summarize_error


class ExperimentSearchPathPlugin(SearchPathPlugin):
    """Adds `experiments/` and the user's registered config files to Hydra's search path."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("relage", f"file://{EXPERIMENTS}")
        if get_user_config_directory().is_dir():
            search_path.append("user", f"file://{get_user_config_directory()}")


def run_hydra(command: HydraCommand, arguments: list[str]) -> None:
    """Run one job of `command`, or a sweep of jobs and then its report."""
    primary, arguments = select_primary_config(command.name, arguments)
    user_configs = [*find_user_configs(arguments), *primary.list_inputs()]
    sys.argv = [f"relage {command.name}", *normalize_overrides(arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
    logging.getLogger("hydra").setLevel(logging.CRITICAL)
    Plugins.instance().register(ExperimentSearchPathPlugin)
    OmegaConf.register_new_resolver("search_digest", _get_search_digest, replace=True)
    errors = []

    @wraps(command.run)  # Hydra names the job after this function's module
    def run_single_job(config: DictConfig) -> None:
        hydra_config = HydraConfig.get()
        inputs = (*user_configs, *list_primary_configs(hydra_config))
        try:
            command.run(command.build_context(config, hydra_config, command_inputs=inputs))
        except Exception as error:  # raised later, or Hydra would first print every override
            errors.append(error)

    try:
        # Hydra 1.3 has a help text that is not a string, which argparse rejects since Python 3.14.
        with (
            patch("argparse.ArgumentParser._check_help"),
            _manage_sweep(command, primary, user_configs),
        ):
            hydra.main(str(CONF), primary.name, version_base="1.3")(run_single_job)()
        if errors:
            raise errors[0]
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise explain_config_error(error) from error


@contextmanager
def _manage_sweep(
    command: HydraCommand, primary: PrimaryConfig, user_configs: list[Path]
) -> Iterator[None]:
    """Give a sweeper that starts inside the block a `SweepLauncher`, and finish its sweep."""
    instantiate_launcher, launchers = Plugins.instance().instantiate_launcher, []

    def build_launcher(hydra_context: HydraContext, task_function: Any, config: DictConfig) -> Any:
        # These import pandas, which slows `--help`.
        from relage.commands.search import SearchLauncher
        from relage.commands.sweep import SweepLauncher

        is_search = "hydra_optuna_sweeper" in config.hydra.sweeper._target_
        launchers.append(
            (SearchLauncher if is_search else SweepLauncher)(
                command, primary, user_configs, hydra_context, config, stack, instantiate_launcher
            )
        )
        return launchers[-1]

    with ExitStack() as stack:
        try:
            with patch.object(Plugins.instance(), "instantiate_launcher", build_launcher):
                yield
        except ValueError as error:
            if not _is_raised_by_optuna(error):  # as it is for an invalid range
                raise
            raise RelageError(f"Optuna failed: {summarize_error(error)}") from error
        for launcher in launchers:
            launcher.finish_sweep()


def _is_raised_by_optuna(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return "optuna" in frame.f_globals["__name__"]


def _get_search_digest(*, _root_: DictConfig) -> str:
    from relage.commands.search import compute_search_digest

    # Hydra copies the resolvers' cache to each job's config, which has other values.
    cache = OmegaConf.get_cache(_root_)["search_digest"]
    return cache.setdefault((), compute_search_digest(_root_))
