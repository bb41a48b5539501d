"""One job of a sweep, in whichever process the launcher runs it."""

import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from relage.commands.config_errors import explain_config_error
from relage.commands.hydra_job import HydraCommand, get_overrides, resolve_config
from relage.console import console
from relage.errors import RelageError, format_user_error
from relage.pipeline.context import JobContext
from relage.runs.layout import TrialRecord
from relage.runs.writer import RunWriter, SweepWriter


@dataclass
class SweepTask:
    """The task function of a sweep. It records each job's outcome instead of raising an error.

    Args:
        command: The subcommand whose jobs are run.
        directory: The sweep directory.
        fixed_keys: The keys of the overrides that have one value for all jobs.
        inputs: The files that any job of the sweep reads.
        shares_gpus: Whether jobs run in parallel on one machine.
        trial_arguments: In a search, the arguments that a trial's command has before its overrides.
    """

    command: HydraCommand
    directory: Path
    fixed_keys: set[str]
    inputs: list[Path]
    shares_gpus: bool = False
    trial_arguments: list[str] | None = None

    def __call__(self, config: DictConfig) -> float | None:
        hydra = HydraConfig.get()
        console.print(f"\nJob {hydra.job.num}: {' '.join(hydra.overrides.task)}")
        # Recorded again, since `hydra.sweep.subdir` may depend on values that only exist here.
        self.record_job(hydra, try_resolve_config(config))
        try:
            context = self.build_context(config, hydra)
            if self.shares_gpus and self.command.writes_runs:
                from relage.training.gpu_assignment import assign_gpus

                if isinstance(devices := context.settings.trainer.devices, int) and devices > 0:
                    assign_gpus(str(self.directory), devices)
            objective = self.command.run(context)
        except Exception as error:
            self.record_failure(hydra.job.num, error)
            return None
        SweepWriter(self.directory).finish_job(hydra.job.num, None)
        return objective

    def build_context(self, config: DictConfig, hydra: HydraConf) -> JobContext[Any]:
        """Validate a job's `config`, and return its context."""
        try:
            return self.command.build_context(
                config,
                hydra,
                varying_overrides=self._select_varying_overrides(hydra),
                sweep_directory=self.directory,
                command_inputs=tuple(self.inputs),
            )
        except OmegaConfBaseException as error:
            raise explain_config_error(error) from error

    def record_job(self, hydra: HydraConf, config: dict[str, Any] | None) -> None:
        """Add a job to the sweep's records, as unfinished."""
        directory, trial = Path(hydra.runtime.output_dir), None
        if self.trial_arguments is not None:
            trial = TrialRecord(
                parameters=self._select_varying_overrides(hydra),
                arguments=[*self.trial_arguments, *hydra.overrides.task],
            )
        writer = SweepWriter(self.directory)
        writer.add_job(hydra.job.num, directory, get_overrides(hydra), config, trial)

    def record_failure(self, number: int, error: BaseException) -> None:
        """Print `error`, and write it into the sweep's records and the job's directory."""
        message = format_user_error(error) or "".join(traceback.format_exception(error))
        console.print(f"Job {number} failed: {message}")
        job = SweepWriter(self.directory).finish_job(number, message)
        if self.command.writes_runs:
            # `run_job` writes nothing if its settings are invalid or its process is killed.
            writer = RunWriter(self.directory / job.directory, self.inputs)
            with suppress(RelageError, OSError), writer.lock_directory():
                writer.write_start(job.overrides, job.config)
                writer.write_failure(message)

    def _select_varying_overrides(self, hydra: HydraConf) -> dict[str, str]:
        overrides = get_overrides(hydra).items()
        return {key: value for key, value in overrides if key.lstrip("~") not in self.fixed_keys}


def try_resolve_config(config: DictConfig) -> dict[str, Any] | None:
    """Return the resolved config, or None if it has an error, which its job will report."""
    with suppress(OmegaConfBaseException):
        return resolve_config(config)
    return None
