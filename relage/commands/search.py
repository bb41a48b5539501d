"""A hyperparameter search: a sweep whose jobs, the trials, come from Hydra's Optuna sweeper.

The sweep directory is the search's only state. A seeded sampler proposes the same trials when it
is given the same objectives, so a resumed search replays the finished trials from their runs.
"""

import math
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf

from relage.commands.repeat import PREFIX
from relage.commands.sweep import PlannedJob, SweepLauncher
from relage.console import console
from relage.errors import RelageError
from relage.hashing import hash_bytes
from relage.pipeline.existing_run import IGNORED_KEYS, require_same_inputs
from relage.pipeline.manifest import read_dataset
from relage.runs.layout import METRICS
from relage.runs.reader import Run, find_runs
from relage.runs.writer import RunWriter

# Selecting among the values of these keys selects noise, or compares different validation splits.
UNSEARCHABLE_KEYS = ("seed", "data", "data.split_seed")


def compute_search_digest(config: DictConfig) -> str:
    """Hash what determines the trials of the search in `config`, except their number."""
    values: Any = OmegaConf.to_container(config)
    hydra = values.pop("hydra")
    overrides = OverridesParser.create().parse_overrides(hydra["overrides"]["task"])
    content = (
        {key: value for key, value in values.items() if key not in IGNORED_KEYS},
        hydra["sweeper"] | {"n_trials": None},
        [override.input_line for override in overrides if override.is_sweep_override()],
    )
    return hash_bytes(repr(content).encode())[:8]


class SearchLauncher(SweepLauncher):
    """A `SweepLauncher` that hides test scores, replays finished trials and tolerates failures."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._check_config()
        self._added_overrides = (
            [] if "report.test" in self._task.fixed_keys else ["report.test=false"]
        )
        self._task.fixed_keys.add("report.test")
        self._task.trial_arguments = self._list_config_arguments()
        self._has_checked_inputs = False
        files = self._writer.directory.glob(f"*/{METRICS}")
        numbers = [int(file.parent.name) for file in files if file.parent.name.isdecimal()]
        self._last_finished_number = max(numbers, default=-1)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        """Run or replay a batch of trials."""
        if not self._jobs:
            console.print(f"Search directory: {self._writer.directory}")
        job_overrides = [[*overrides, *self._added_overrides] for overrides in job_overrides]
        results = super().launch(job_overrides, initial_job_idx)
        for result in results:
            # The sampler ignores a trial without a value, and would propose its region again.
            if result.return_value is None:
                result.return_value = math.inf
        return results

    def _run_jobs(self, jobs: list[PlannedJob]) -> Sequence[JobReturn]:
        # A failed trial is not retried once a later batch has a result, because its success would
        # change what the sampler proposes for that batch.
        has_successor = jobs[-1].number < self._last_finished_number
        finished = [job for job in jobs if Run(job.directory).is_finished]
        is_settled = has_successor or len(finished) == len(jobs)
        # Without a context, a job has not been compared with the run in its directory.
        if is_settled and not self._config.overwrite and all(job.context for job in finished):
            return [self._replay_trial(job) for job in jobs]
        return super()._run_jobs(jobs)

    def _replay_trial(self, job: PlannedJob) -> JobReturn:
        run, result = Run(job.directory), JobReturn(status=JobStatus.COMPLETED)
        self._writer.finish_job(job.number, None if run.is_finished else run.failure)
        result.return_value = run.objective if run.is_finished else None
        console.print(f"Job {job.number} {'finished' if run.is_finished else 'failed'} earlier.")
        return result

    def _check_outputs(self, jobs: list[PlannedJob]) -> None:
        super()._check_outputs(jobs)
        for job in jobs:
            with RunWriter(job.directory).lock_directory():
                pass  # a trial that outlived a killed search must not count as failed
            # Once only: it hashes every image, and all trials have the same data.
            is_due = not (self._has_checked_inputs or self._config.overwrite)
            if is_due and job.context and (run := Run(job.directory)).is_finished:
                require_same_inputs(run, job.context, read_dataset(job.context.settings.data))
                self._has_checked_inputs = True

    def _raise_for_failures(self) -> None:
        if not any(run.is_finished for run in find_runs(self._writer.directory)):
            super()._raise_for_failures()

    def _check_config(self) -> None:
        hydra = self._config.hydra
        if self._task.command.name != "train":
            raise RelageError("Only `relage train` returns valid/mae for a search to minimize.")
        if hydra.sweeper.storage:
            raise RelageError(
                "A search resumes from its sweep directory. Remove hydra.sweeper.storage."
            )
        if getattr(hydra.sweeper.direction, "name", hydra.sweeper.direction) != "minimize":
            raise RelageError("A search minimizes valid/mae. Remove hydra.sweeper.direction.")
        params = [f"{key}={value}" for key, value in (hydra.sweeper.params or {}).items()]
        overrides = OverridesParser.create().parse_overrides([*params, *hydra.overrides.task])
        searched = {o.key_or_group for o in overrides if o.is_sweep_override()}
        searched -= self._task.fixed_keys
        if keys := sorted(searched.intersection(UNSEARCHABLE_KEYS)):
            raise RelageError(
                f"{keys[0]} is not a hyperparameter. Give it one value in a search, and sweep it "
                "with the best trial's command afterwards."
            )
        if not (searched or hydra.sweeper.custom_search_space or hydra.sweeper.search_space):
            raise RelageError("The search space is empty. Add 'age_balance=interval(0,1)', say.")
        self._task.fixed_keys |= {o.key_or_group for o in overrides} - searched

    def _list_config_arguments(self) -> list[str]:
        """Return the arguments that select config files, which a job's overrides do not have."""
        sources, run = self._config.hydra.runtime.config_sources, self._primary.repeated_run
        flags = [f"--config-dir={s.path}" for s in sources if s.provider == "command-line"]
        return flags + ([f"{PREFIX}{run.absolute()}"] if run else [])
