"""A Hydra multirun: checking its outputs, recording its jobs, and reporting on them.

Hydra's callbacks can't do this, because Hydra suppresses their exceptions, does not give them the
list of jobs, and skips `on_multirun_end` after a failure. `SweepLauncher` wraps the configured
launcher instead.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict, read_write

from relage.commands.hydra_job import HydraCommand, list_primary_configs
from relage.commands.launchers import is_joblib_launcher, launch_isolated, shut_down_executors
from relage.commands.repeat import PrimaryConfig
from relage.commands.sweep_job import SweepTask, try_resolve_config
from relage.console import console
from relage.errors import RelageError, summarize_error
from relage.pipeline.context import JobContext, find_config_inputs
from relage.runs.layout import MULTIRUN
from relage.runs.reader import find_runs
from relage.runs.writer import SweepWriter

OPTIONAL_JOB = ("baselines", "conditional")  # the sweep and the head


class PlannedJob(NamedTuple):
    """A job's config, composed before the job is launched."""

    number: int
    overrides: Sequence[str]
    hydra: HydraConf
    config: dict[str, Any] | None  # None if it can't be resolved
    context: JobContext[Any] | None  # None if the settings are invalid

    @property
    def directory(self) -> Path:
        return Path(self.hydra.runtime.output_dir)


class SweepLauncher:
    """Stands between Hydra's sweeper and the configured launcher.

    Args:
        command: The subcommand whose jobs are run.
        primary: The config that the overrides are applied to.
        user_configs: The user's experiment and sweep files, and those of a repeated run.
        hydra_context: Hydra's config loader and callbacks.
        config: The sweeper's config. Its `hydra.sweep.dir` is redirected to a temporary directory,
            because a sweeper writes its files without regard to what they replace.
        exit_stack: Holds the sweep directory's lock until the command ends.
        instantiate_launcher: Hydra's function that builds the configured launcher.
    """

    def __init__(
        self,
        command: HydraCommand,
        primary: PrimaryConfig,
        user_configs: list[Path],
        hydra_context: HydraContext,
        config: DictConfig,
        exit_stack: ExitStack,
        instantiate_launcher: Callable[..., Launcher],
    ) -> None:
        directory = Path(config.hydra.sweep.dir).absolute()
        self._config, self._loader = deepcopy(config), hydra_context.config_loader
        self._primary, self._exit_stack = primary, exit_stack
        self._omission_messages: list[str] = []
        self._jobs: list[PlannedJob] = []
        self._executors: list[Any] = []
        exit_stack.callback(shut_down_executors, self._executors)
        overrides = OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
        fixed_keys = {o.key_or_group for o in overrides if not o.is_sweep_override()}
        inputs = [*user_configs, *list_primary_configs(config.hydra)]
        self._task = SweepTask(command, directory, fixed_keys, inputs)
        self._writer = SweepWriter(directory, inputs, config.get("overwrite") is True)
        self._launcher = instantiate_launcher(hydra_context, self._task, self._config)
        self._task.shares_gpus = is_joblib_launcher(self._launcher)
        self._sweeper_directory = Path(exit_stack.enter_context(TemporaryDirectory()))
        with read_write(config):
            config.hydra.sweep.dir = str(self._sweeper_directory)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        """Check, record and run a batch of jobs. No failure is passed on to the sweeper."""
        if not job_overrides:
            raise RelageError("The sweep has no jobs. Check the ranges in its overrides.")
        jobs: list[PlannedJob] = []
        for overrides in job_overrides:  # an omitted job takes no number
            job = self._plan_job(len(self._jobs) + len(jobs), overrides)
            if not self._omit_job(job):
                jobs.append(job)
        if not jobs:
            return []
        self._check_outputs(jobs)
        if not self._jobs:
            self._exit_stack.enter_context(self._writer.lock_directory())
            self._writer.write_start(self._config)
        self._jobs += jobs
        for job in jobs:
            self._task.record_job(job.hydra, job.config)
        return self._run_jobs(jobs)

    def finish_sweep(self) -> None:
        """Write the report, and raise `RelageError` if any job failed."""
        if not self._jobs:
            if self._omission_messages:
                raise RelageError(f"The sweep has no jobs. {self._omission_messages[0]}")
            return
        files = [file for file in self._sweeper_directory.iterdir() if file.is_file()]
        self._writer.publish_files([file for file in files if file.name != MULTIRUN])
        if self._task.command.writes_runs:
            from relage.pipeline.sweep import report_sweep

            contexts = (job.context for job in self._jobs if job.context)
            report_sweep(self._writer, next((context.settings.wandb for context in contexts), None))
        self._raise_for_failures()

    def _run_jobs(self, jobs: list[PlannedJob]) -> Sequence[JobReturn]:
        first_number, job_overrides = jobs[0].number, [job.overrides for job in jobs]
        try:
            results = launch_isolated(self._launcher, job_overrides, first_number, self._executors)
        except Exception as error:
            raise RelageError(f"The sweep's launcher failed. {summarize_error(error)}") from error
        for number, result in enumerate(results, first_number):
            try:
                _ = result.return_value  # raises the error of a job whose process died
            except Exception as error:
                self._task.record_failure(number, error)
                result.status, result.return_value = JobStatus.COMPLETED, None
        return results

    def _raise_for_failures(self) -> None:
        runs = find_runs(self._writer.directory)
        if failed := [run for run in runs if run.sweep_job and run.sweep_job.failure]:
            raise RelageError(
                f"{len(failed)} of {len(runs)} jobs failed. The first is {failed[0].directory}: "
                f"{failed[0].failure}"
            )

    def _plan_job(self, number: int, overrides: Sequence[str]) -> PlannedJob:
        """Compose a job's config as Hydra's `run_job` will."""
        config = self._loader.load_sweep_config(self._config, list(overrides))
        hydra = config.hydra
        with read_write(hydra), open_dict(hydra):
            hydra.job.id = hydra.job.num = number
            HydraConfig.instance().set_config(config)  # for `${hydra:...}` interpolations
            directory = Path(hydra.sweep.dir, str(hydra.sweep.subdir))
            with read_write(hydra.runtime):
                hydra.runtime.output_dir = str(directory.absolute())
        task_config = deepcopy(config)
        with read_write(task_config), open_dict(task_config):
            del task_config["hydra"]
        values, context = try_resolve_config(task_config), None
        self._task.inputs += [
            f for f in find_config_inputs(values or {}) if f not in self._task.inputs
        ]
        with suppress(RelageError):  # the job fails when it runs, and the others continue
            context = self._task.build_context(task_config, hydra)
        return PlannedJob(number, overrides, hydra, values, context)

    def _omit_job(self, job: PlannedJob) -> bool:
        """Return whether `job` is the conditional baseline on data without its label column."""
        choices = job.hydra.runtime.choices
        if (choices.get("sweep"), choices.get("head")) != OPTIONAL_JOB or not job.context:
            return False
        from relage.pipeline.manifest import read_dataset
        from relage.pipeline.validation import find_missing_attributes

        settings, missing = job.context.settings, []
        with suppress(Exception), console.capture():  # the job reports unreadable data itself
            missing = find_missing_attributes(settings, read_dataset(settings.data))
        if missing:
            source = settings.data.reader.get("labels") or f"data={settings.data.name}"
            message = f"head=conditional is left out: {source} has no label column '{missing[0]}'."
            if message not in self._omission_messages:
                self._omission_messages.append(message)
                console.print(message)
        return bool(missing)

    def _check_outputs(self, jobs: list[PlannedJob]) -> None:
        from relage.pipeline.check import check_report_directory
        from relage.pipeline.job import check_run_directory

        directories = Counter(job.directory for job in jobs)
        if shared := [directory for directory, count in directories.items() if count > 1]:
            raise RelageError(
                f"Several jobs would write to {shared[0]}. Change hydra.sweep.subdir."
            )
        self._writer.check_ownership()
        check = check_run_directory if self._task.command.writes_runs else check_report_directory
        for job in jobs:
            if job.context:
                check(replace(job.context, command_inputs=tuple(self._task.inputs)))
