"""Writing run, sweep and report directories. Every write goes through the ownership check."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import DictConfig, OmegaConf

from relage.atomic_io import atomic_write, make_private_directory
from relage.cache.storage import FileLocks, get_cache_directory
from relage.csv_io import write_csv
from relage.errors import RelageError
from relage.hashing import hash_file
from relage.ownership import OutputDirectory
from relage.runs import format_1, layout
from relage.runs.layout import RunRecord, SweepJobRecord, TrialRecord
from relage.runs.reader import read_sweep_job

DECIMALS = 4


class DirectoryWriter:
    """Writes a report: the output of `relage report` or `relage check`.

    Args:
        directory: The output directory, which need not exist.
        inputs: The files that the command reads, which are never replaced.
        overwrite: Whether to replace output files that were modified after relage wrote them.
    """

    def __init__(
        self, directory: Path, inputs: Sequence[Path] = (), overwrite: bool = False
    ) -> None:
        self.directory = directory
        self._output = OutputDirectory(directory, inputs, overwrite, format_1.find_format_1_files)

    def check_ownership(self, *names: str) -> None:
        """Raise `RelageError` unless a report and the files `names` may be written."""
        self._output.check_patterns([*names, *format_1.REPORT_FILES])

    def require_no_run(self) -> None:
        """Raise `RelageError` if the directory holds a run."""
        if layout.is_run_directory(self.directory):
            raise RelageError(f"{self.directory} holds a run. Choose another output directory.")

    def require_no_sweep(self) -> None:
        """Raise `RelageError` if the directory holds a sweep."""
        if layout.is_sweep_directory(self.directory):
            raise RelageError(f"{self.directory} holds a sweep. Choose another output directory.")

    @contextmanager
    def stage_report(self) -> Iterator[Path]:
        """Yield a staging directory whose files then replace the earlier report entirely."""
        replaces = (*layout.REPORT_PATTERNS, layout.RESULTS, layout.PROBLEMS)
        with self._output.stage_files(replaces=replaces, private=layout.PRIVATE_FILES) as staging:
            yield staging

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Exclude other jobs and sweeps from the directory, or raise `RelageError`."""
        locks, name = FileLocks(get_cache_directory()), str(self.directory.resolve())
        if not locks.acquire_lock(name, "build", shared=False, wait=False):
            raise RelageError(f"Another job is writing to {self.directory}.")
        with locks.release_on_exit(name, "build"):
            self._output.remove_staging_directories()
            yield


class RunWriter(DirectoryWriter):
    """Writes the run directory of a `train` or `evaluate` job."""

    def check_ownership(self, *names: str) -> None:
        """Raise `RelageError` unless every file of a run may be written."""
        super().check_ownership(*layout.MODEL_PATHS, layout.MODEL, *layout.RUN_FILES, *names)
        self.require_no_sweep()

    def write_start(self, overrides: dict[str, str], config: dict[str, Any] | None) -> None:
        """Mark the directory as an unfinished run. A finished run stays until it is replaced."""
        if not (self.directory / layout.METRICS).is_file():
            with self._output.stage_files(replaces=[layout.FAILURE, layout.CONFIG]) as staging:
                _write_job_files(staging, overrides, config)

    def write_failure(self, message: str) -> None:
        """Record why an unfinished run failed, if the directory can be written."""
        if not (self.directory / layout.METRICS).is_file():
            with (
                suppress(OSError, RelageError),
                self._output.stage_files(private=layout.PRIVATE_FILES) as staging,
            ):
                (staging / layout.FAILURE).write_text(message, "utf-8", "backslashreplace")

    @contextmanager
    def stage_run(self, overrides: dict[str, str], config: dict[str, Any]) -> Iterator[Path]:
        """Yield a staging directory whose files then replace the earlier run entirely."""
        with self._output.stage_files(
            replaces=(*layout.RUN_FILES, *layout.MODEL_PATHS, *layout.REPORT_PATTERNS),
            private=layout.PRIVATE_FILES,
            last=layout.METRICS,
        ) as staging:
            _write_job_files(staging, overrides, config)
            yield staging


class ModelWriter(DirectoryWriter):
    """Writes a model directory that belongs to no run: the output of `relage adapt`."""

    def check_ownership(self, *names: str) -> None:
        """Raise `RelageError` unless a model may be written."""
        self._output.check_patterns([*layout.MODEL_FILES, *names])
        self.require_no_run()
        self.require_no_sweep()
        if (self.directory / layout.MODEL_DESCRIPTION).exists() and not self._output.overwrite:
            raise RelageError(
                f"{self.directory} holds a model. Choose another output directory, or pass "
                "--overwrite."
            )

    @contextmanager
    def stage_model(self) -> Iterator[Path]:
        """Yield a staging directory whose files then replace the earlier model entirely."""
        with self._output.stage_files(
            replaces=layout.MODEL_FILES,
            private=layout.TRAINED_MODEL_FILES,
            last=layout.MODEL_DESCRIPTION,
        ) as staging:
            yield staging


class SweepWriter(DirectoryWriter):
    """Writes a sweep directory: its config, the records of its jobs, and its report."""

    def check_ownership(self, *names: str) -> None:
        """Raise `RelageError` unless every file of a sweep may be written."""
        super().check_ownership(layout.MULTIRUN, layout.RESULTS, *names)
        self.require_no_run()

    def write_start(self, config: DictConfig) -> None:
        """Replace the config, job records and report of any earlier sweep. Its runs stay."""
        with self.stage_report() as staging:
            OmegaConf.save(config, staging / layout.MULTIRUN)
        shutil.rmtree(self.directory / layout.SWEEP_JOBS, ignore_errors=True)
        make_private_directory(self.directory / layout.SWEEP_JOBS)

    def add_job(
        self,
        number: int,
        directory: Path,
        overrides: dict[str, str],
        config: dict[str, Any] | None,
        trial: TrialRecord | None = None,
    ) -> None:
        """Record a job that is about to run in `directory`. Any run there now is stale."""
        metrics_file = directory / layout.METRICS
        record = SweepJobRecord(
            directory=str(directory.resolve().relative_to(self.directory.resolve(), walk_up=True)),
            overrides=overrides,
            config=config,
            trial=trial,
            stale_metrics_digest=hash_file(metrics_file) if metrics_file.is_file() else None,
        )
        self._write_job_record(number, record)

    def finish_job(self, number: int, failure: str | None) -> SweepJobRecord:
        """Record that a job succeeded, or else the message of its `failure`."""
        record = read_sweep_job(self._get_job_file(number))
        record.failure = failure
        if failure is None:
            record.stale_metrics_digest = None
        self._write_job_record(number, record)
        return record

    def publish_files(self, files: Sequence[Path]) -> None:
        """Copy `files` into the sweep directory."""
        with self._output.stage_files() as staging:
            for file in files:
                file.copy_into(staging)

    def _write_job_record(self, number: int, record: SweepJobRecord) -> None:
        with atomic_write(self._get_job_file(number)) as temp_path:
            temp_path.write_text(json.dumps(record.model_dump()))

    def _get_job_file(self, number: int) -> Path:
        return self.directory / layout.SWEEP_JOBS / f"{number}.json"


def write_tables(
    directory: Path,
    record: RunRecord,
    *,
    predictions: pd.DataFrame,
    splits: pd.DataFrame,
    skipped: Sequence[tuple[str, str]],
) -> None:
    """Write a run's CSV files, and `record` with their row counts, into a staging directory."""
    tables = {
        layout.PREDICTIONS: predictions.round(DECIMALS),
        layout.SPLITS: splits,
        layout.SKIPPED: pd.DataFrame(skipped, columns=["path", "reason"]),
    }
    for name, table in tables.items():
        write_csv(table, directory / name)
    row_counts = {name: len(table) for name, table in tables.items()}
    record = record.model_copy(update={"row_counts": row_counts})
    (directory / layout.RECORD).write_text(record.model_dump_json(), "utf-8")


def write_seen(directory: Path, fingerprints: set[str]) -> None:
    """Write `seen.txt` into a staging directory."""
    (directory / layout.SEEN).write_text("\n".join(sorted(fingerprints)))


def write_metrics(directory: Path, metrics: dict[str, float]) -> None:
    """Write `metrics.json` into a staging directory."""
    (directory / layout.METRICS).write_text(json.dumps(metrics, indent=2))


def _write_job_files(
    directory: Path, overrides: dict[str, str], config: dict[str, Any] | None
) -> None:
    (directory / layout.JOB).write_text(json.dumps({"overrides": overrides}, indent=2))
    if config is not None:
        OmegaConf.save(config, directory / layout.CONFIG)
