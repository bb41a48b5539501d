"""The file names and stored records of run, sweep and report directories."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

if TYPE_CHECKING:  # `relage predict` imports this module
    from relage.settings.job import JobSettings

FORMAT_VERSION = 2

CONFIG, JOB, RECORD, FAILURE = "config.yaml", "job.json", "run.json", "failure.txt"
PREDICTIONS, SPLITS, SKIPPED, SEEN = "predictions.csv", "splits.csv", "skipped.csv", "seen.txt"
METRICS = "metrics.json"  # published last: a run that has it is finished
MODEL, GALLERY, REPORT = "model", "gallery.html", "report.html"
RESULTS, PROBLEMS = "results.csv", "problems.csv"  # of a comparison, and of `relage check`
MULTIRUN = "multirun.yaml"
# A search minimizes the first of these metrics that a run has. Age ranges as labels give no MAE.
OBJECTIVES = {"valid/mae": "validation MAE", "valid/range_error": "validation range error"}
LOGS = "logs"  # written by the user's Lightning loggers and callbacks
SWEEP_JOBS = ".relage-jobs"  # holds `<job number>.json` for each job of the latest sweep

RUN_FILES = (CONFIG, JOB, RECORD, FAILURE, PREDICTIONS, SPLITS, SKIPPED, SEEN, METRICS, GALLERY)
MODEL_DESCRIPTION, LINEAGE = "model.json", "lineage.safetensors"
TRAINED_MODEL_FILES = ("weights.safetensors", LINEAGE)
MODEL_FILES = (MODEL_DESCRIPTION, "backbone.safetensors", *TRAINED_MODEL_FILES)
MODEL_PATHS = tuple(f"{MODEL}/{name}" for name in MODEL_FILES)
REPORT_PATTERNS = (REPORT, "tables/*", "figures/*")
# These hold faces, features of faces, or data about individual people.
PRIVATE_FILES = (
    *(PREDICTIONS, SPLITS, SKIPPED, SEEN, GALLERY, FAILURE, PROBLEMS),
    *(f"{MODEL}/{name}" for name in TRAINED_MODEL_FILES),
)


class FoldRecord(BaseModel):
    """The training history of one fold."""

    rounds_trained: int = 0
    rounds_kept: int = 0
    histories: dict[str, list[dict[str, float]]] = {}  # by stage, one entry per epoch


class ReferenceResult(BaseModel):
    """One method at one number of references, averaged over the draws. Errors are in years."""

    protocol: Literal["person", "population"]
    reference_count: int
    method: str
    sample_count: int
    subject_count: int
    error: float  # the MAE, or the distance to an age range
    difference: float  # from the error of the method `references`
    margin: float | None = None  # of the difference's 95% confidence interval
    coverage: float | None = None  # None if the method has no interval
    width: float | None = None


class RunRecord(BaseModel):
    """The content of `run.json`: what a report needs besides the prediction table."""

    format_version: int = FORMAT_VERSION
    data: str
    hardware: dict[str, str | int]
    attributes: list[str]
    level: float
    legal_age: int
    min_group_faces: int
    fraction: float
    spread_source: str | None = None
    folds: list[FoldRecord] = []
    notes: list[str] = []
    # Format 1 has none of the following fields.
    debug: str | None = None  # why the metrics are not a result
    version: str | None = None  # of relage
    commit: str | None = None  # ends in `-dirty` if the checkout had uncommitted changes
    code_digests: dict[str, str] = {}  # by module or library, for the code that the stages ran
    input_digest: str | None = None  # of the labels, and of the files that the config names
    training_data: list[str] = []  # the names of the model's main and extra data sets
    reports_test: bool = True  # if False, only predictions.csv has results of the test split
    reference_results: list[ReferenceResult] = []
    row_counts: dict[str, int] = {}  # by CSV file, to detect truncation
    age_range: tuple[float, float] | None = None  # the ages that the model supports, in years
    # Samples removed from test and calibration because they shaped the model or an ancestor.
    lineage_excluded_count: int = 0
    # Samples removed from a split because a later split has their duplicate or their subject.
    overlap_excluded_count: int = 0
    shared_subject_count: int = 0  # subjects in several splits, under data.protocol=random

    @classmethod
    def from_settings(
        cls, settings: JobSettings, hardware: dict[str, Any], attributes: list[str]
    ) -> RunRecord:
        """Return a record with the fields that are known before training."""
        return cls(
            data=settings.data.name,
            hardware=hardware,
            attributes=attributes,
            level=settings.interval.level,
            legal_age=settings.report.legal_age,
            min_group_faces=settings.report.min_group_faces,
            fraction=settings.data.fraction,
            reports_test=settings.report.test,
            debug=settings.debug_reason,
        )


class TrialRecord(BaseModel):
    """What a job of a hyperparameter search has besides a `SweepJobRecord`."""

    parameters: dict[str, str]  # the sampled overrides, by key
    arguments: list[str]  # of `relage train`, in Hydra's syntax


class SweepJobRecord(BaseModel):
    """One job of a sweep. Its directory may still hold a run of an earlier sweep."""

    directory: str  # relative to the sweep directory
    overrides: dict[str, str]
    config: dict[str, Any] | None  # None if it can't be resolved
    # The digest of the earlier run's metrics.json, until this job replaces or confirms that run.
    stale_metrics_digest: str | None = None
    failure: str | None = None
    trial: TrialRecord | None = None


def is_run_directory(directory: Path) -> bool:
    """Return whether `directory` holds a finished or unfinished run."""
    return (directory / JOB).is_file()


def is_sweep_directory(directory: Path) -> bool:
    """Return whether a sweep was started in `directory`."""
    return (directory / MULTIRUN).is_file()


def list_model_files(directory: Path) -> list[Path]:
    """Return the files of the model in `directory`, a run directory or its `model/`."""
    if not (directory / MODEL_DESCRIPTION).is_file():
        directory /= MODEL
    return [directory / name for name in MODEL_FILES if (directory / name).is_file()]


def list_run_files(directory: Path) -> list[Path]:
    """Return the files that are a command's inputs when it reads a run or a model."""
    if directory.resolve().name == MODEL and (directory / MODEL_DESCRIPTION).is_file():
        directory = directory.resolve().parent
    run_files = [directory / name for name in RUN_FILES] if is_run_directory(directory) else []
    return list_model_files(directory) + [file for file in run_files if file.is_file()]
