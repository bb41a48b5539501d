"""Reading run and sweep directories, of any format version."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import OmegaConf
from pydantic import TypeAdapter
from yaml import YAMLError

from relage.csv_io import read_csv
from relage.errors import RelageError
from relage.hashing import hash_file
from relage.runs import layout
from relage.runs.layout import SEEN, RunRecord, SweepJobRecord

REQUIRED_COLUMNS = {
    layout.PREDICTIONS: {"path", "split", "age", "estimate", "group"},
    layout.SPLITS: {"path", "split", "age", "fold", "fingerprint"},
    layout.SKIPPED: {"path", "reason"},
}
SEEN_CONTENT = re.compile(r"[0-9a-f]{64}(\n[0-9a-f]{64})*")


@dataclass(frozen=True)
class Run:
    """A run directory. Its files are read on first access, and damage raises `RelageError`.

    Args:
        directory: The run directory.
        sweep_job: The sweep's record of this job, if the run was found through its sweep.
    """

    directory: Path
    sweep_job: SweepJobRecord | None = field(default=None, compare=False)

    @property
    def output_directory(self) -> Path:
        """The run directory, under the name that `train_model` gives it."""
        return self.directory

    @property
    def is_finished(self) -> bool:
        """Whether the results are complete, and are not those of an earlier sweep."""
        file = self.directory / layout.METRICS
        stale_digest = self.sweep_job and self.sweep_job.stale_metrics_digest
        return file.is_file() and hash_file(file) != stale_digest

    @property
    def has_model(self) -> bool:
        """Whether the directory has a saved model."""
        return (self.directory / layout.MODEL / layout.MODEL_DESCRIPTION).is_file()

    @property
    def failure(self) -> str:
        """The last line of the error that ended an unfinished run."""
        text, file = "", self.directory / layout.FAILURE
        if self.sweep_job:
            text = self.sweep_job.failure or ""
        elif file.is_file():
            text = file.read_text("utf-8", "replace")
        return text.strip().rpartition("\n")[2] or "It was stopped before it finished."

    @cached_property
    def overrides(self) -> dict[str, str]:
        """The command-line overrides, by key."""
        if self.sweep_job and not self.is_finished:
            return self.sweep_job.overrides
        with _convert_parse_errors(self.directory / layout.JOB) as file:
            return dict(json.loads(file.read_bytes())["overrides"])

    @cached_property
    def config(self) -> dict[str, Any]:
        """The resolved config. Raises `RelageError` if the job failed before resolving it."""
        with _convert_parse_errors(self.directory / layout.CONFIG) as file:
            if self.sweep_job and not self.is_finished:
                values: Any = self.sweep_job.config
            else:
                values = OmegaConf.to_container(OmegaConf.load(file))
            if "data" not in values:
                raise KeyError("data")
            return values

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The metrics by name, such as `test/mae`."""
        with _convert_parse_errors(self.directory / layout.METRICS) as file:
            return TypeAdapter(dict[str, int | float]).validate_json(file.read_bytes())

    @property
    def objective(self) -> float | None:
        """The validation metric that a search minimizes, if the run has one."""
        return next((self.metrics[key] for key in layout.OBJECTIVES if key in self.metrics), None)

    @cached_property
    def record(self) -> RunRecord:
        """The content of `run.json`."""
        with _convert_parse_errors(self.directory / layout.RECORD) as file:
            values = json.loads(file.read_bytes())
            if (version := values["format_version"]) > layout.FORMAT_VERSION:
                raise RelageError(
                    f"{self.directory} has run format {version}, and this relage reads up to "
                    f"{layout.FORMAT_VERSION}. Upgrade relage."
                )
            return RunRecord.model_validate(values)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row for each validation, calibration and test sample of each fold."""
        predictions = self._read_table(layout.PREDICTIONS)
        if self.record.format_version == 1:  # no row counts, but two tables list these samples
            expected_count = self.splits["split"].isin(["valid", "calibration", "test"]).sum()
            if len(predictions) != expected_count:
                name = layout.PREDICTIONS if len(predictions) < expected_count else layout.SPLITS
                raise _make_damage_error(self.directory / name)
        return predictions

    @cached_property
    def test(self) -> pd.DataFrame:
        """The rows of `predictions` that belong to a test split."""
        return self.predictions[self.predictions["split"] == "test"]

    @cached_property
    def splits(self) -> pd.DataFrame:
        """One row for each sample in each fold, with its split and labels."""
        return self._read_table(layout.SPLITS)

    @cached_property
    def skipped(self) -> pd.DataFrame:
        """One row for each file that was not used, with the reason."""
        return self._read_table(layout.SKIPPED)

    def _read_table(self, name: str) -> pd.DataFrame:
        with _convert_parse_errors(self.directory / name) as file:
            table = read_csv(file)
        if missing := REQUIRED_COLUMNS[name] - set(table):
            raise _make_damage_error(file, f"has no column '{min(missing)}'")
        if len(table) < (row_count := self.record.row_counts.get(name, 0)):
            raise _make_damage_error(file, f"is truncated: it has {len(table)} of {row_count} rows")
        return table


def find_runs(directory: Path) -> list[Run]:
    """Return the run in `directory`, or the jobs of the latest sweep there, in their order."""
    if layout.is_run_directory(directory):
        return [Run(directory)]
    if files := list((directory / layout.SWEEP_JOBS).glob("[0-9]*.json")):
        jobs = [read_sweep_job(file) for file in _sort_by_number(files)]
        return [Run((directory / job.directory).resolve(), job) for job in jobs]
    if job_directories := [file.parent for file in directory.glob(f"*/{layout.JOB}")]:
        return [Run(job_directory) for job_directory in _sort_by_number(job_directories)]
    raise RelageError(f"{directory} is neither a run directory nor a sweep directory.")


def read_sweep_job(file: Path) -> SweepJobRecord:
    """Read one file of a sweep's `SWEEP_JOBS` directory."""
    with _convert_parse_errors(file):
        return SweepJobRecord.model_validate(json.loads(file.read_bytes()))


def read_seen(run_directory: Path) -> list[str] | None:
    """Return the fingerprints in a run's `seen.txt`, or None if there is no such file."""
    if not (run_directory / SEEN).is_file():
        return None
    with _convert_parse_errors(run_directory / SEEN) as file:
        fingerprints = file.read_text("ascii").split()
    is_intact = bool(SEEN_CONTENT.fullmatch("\n".join(fingerprints)))
    if is_intact and (run_directory / layout.SPLITS).is_file():
        is_intact = _select_seen_fingerprints(Run(run_directory).splits) <= set(fingerprints)
    if not is_intact:
        raise _make_damage_error(file)
    return fingerprints


def _select_seen_fingerprints(splits: pd.DataFrame) -> set[str]:
    """Return the fingerprints of the samples that shaped the saved model, which is fold 0's."""
    is_seen = (splits["fold"] == 0) & splits["split"].isin(["train", "valid", "calibration"])
    return set(splits["fingerprint"][is_seen])


def _sort_by_number(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (len(path.name), path.name))


@contextmanager
def _convert_parse_errors(file: Path) -> Iterator[Path]:
    """Convert the errors of parsing `file` to `RelageError`."""
    try:
        yield file
    except PermissionError:
        raise
    except (OSError, ValueError, KeyError, TypeError, YAMLError) as error:
        raise _make_damage_error(file) from error


def _make_damage_error(
    file: Path, problem: str = "is missing, truncated or damaged"
) -> RelageError:
    return RelageError(f"{file} {problem}. Restore it, or repeat the run with overwrite=true.")
