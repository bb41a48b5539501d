"""Launching a sweep's jobs so that the death of one process affects no other job.

Hydra's joblib launcher terminates all workers when one dies. Its submitit launcher raises at the
first dead job while the others still run.
"""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher

from relage.errors import RelageError

THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
WORKER_IDLE_TIMEOUT_SECONDS = 60  # after which a worker exits, if the sweep's process was killed


def is_joblib_launcher(launcher: Launcher) -> bool:
    """Return whether `launcher` runs jobs in parallel worker processes on this machine."""
    return "hydra_joblib_launcher" in type(launcher).__module__


def launch_isolated(
    launcher: Launcher,
    job_overrides: Sequence[Sequence[str]],
    first_number: int,
    idle_executors: list[Any],
) -> Sequence[JobReturn]:
    """Run the jobs and wait for all of them. A job whose process dies returns as failed.

    Ctrl-C cancels the jobs that are running or queued. Local workers are taken from
    `idle_executors` and returned to it, so that a sweep's next batch need not import torch again.
    """
    if is_joblib_launcher(launcher):
        return _launch_in_workers(launcher, job_overrides, first_number, idle_executors)
    if "hydra_submitit_launcher" in type(launcher).__module__:
        return _launch_with_submitit(launcher, job_overrides, first_number)
    return launcher.launch(job_overrides, first_number)


def shut_down_executors(executors: list[Any]) -> None:
    """End the idle workers that `launch_isolated` left."""
    for executor in executors:
        executor.shutdown()


def _launch_in_workers(
    launcher: Any,
    job_overrides: Sequence[Sequence[str]],
    first_number: int,
    idle_executors: list[Any],
) -> list[JobReturn]:
    """Give each worker process a separate executor, so that its death breaks only that one."""
    from hydra_plugins.hydra_joblib_launcher._core import execute_job
    from joblib import cpu_count, effective_n_jobs
    from joblib.externals.loky import ProcessPoolExecutor

    worker_count = min(effective_n_jobs(launcher.joblib["n_jobs"]), len(job_overrides))
    thread_count = str(max(1, cpu_count() // worker_count))
    environment = {name: os.environ.get(name, thread_count) for name in THREAD_COUNT_VARIABLES}
    shared = launcher.hydra_context, launcher.config, launcher.task_function, Singleton.get_state()
    pending = deque(enumerate(job_overrides, first_number))
    running: dict[Future[JobReturn], tuple[int, Any]] = {}
    results: dict[int, JobReturn] = {}

    def submit_next_job() -> None:
        if idle_executors:
            executor = idle_executors.pop()
        else:
            executor = ProcessPoolExecutor(1, timeout=WORKER_IDLE_TIMEOUT_SECONDS, env=environment)
        number, overrides = pending.popleft()
        running[executor.submit(execute_job, number, overrides, *shared)] = number, executor

    try:
        while pending or running:
            while pending and len(running) < worker_count:
                submit_next_job()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, executor = running[future]
                try:
                    results[number] = future.result()
                except BrokenExecutor:
                    results[number] = _make_failed_return("Its worker process died.")
                del running[future]
                if future.exception():
                    executor.shutdown()
                else:
                    idle_executors.append(executor)
    finally:
        for _, executor in running.values():
            executor.shutdown(kill_workers=True)
    return [results[number] for number in sorted(results)]


def _launch_with_submitit(
    launcher: Launcher, job_overrides: Sequence[Sequence[str]], first_number: int
) -> Sequence[JobReturn]:
    import submitit

    map_array, jobs = submitit.AutoExecutor.map_array, []

    def submit_jobs(*args: Any) -> list[_TolerantJob]:
        jobs.extend(map_array(*args))
        return [_TolerantJob(job) for job in jobs]

    try:
        with patch.object(submitit.AutoExecutor, "map_array", submit_jobs):
            return launcher.launch(job_overrides, first_number)
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise


@dataclass(frozen=True)
class _TolerantJob:
    """A submitit job whose `results` returns a failure instead of raising it."""

    job: Any

    def results(self) -> list[JobReturn]:
        from submitit.core.utils import UncompletedJobError

        try:
            return self.job.results()
        except UncompletedJobError:
            state, log = self.job.state, self.job.paths.stderr
            return [_make_failed_return(f"Its last state is {state}, and its log is {log}.")]


def _make_failed_return(cause: str) -> JobReturn:
    result = JobReturn(status=JobStatus.FAILED, overrides=[])
    result.return_value = RelageError(
        f"The job was killed before it finished. {cause} If it needed more memory, "
        "raise its limit or run fewer jobs at once. Rerun the command to resume."
    )
    return result
