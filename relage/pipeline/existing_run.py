"""Deciding whether a finished run is the result of a job, without running any stage."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from relage.cache.keys import compute_code_digests
from relage.console import console
from relage.data.records import DatasetIndex
from relage.errors import RelageError
from relage.hashing import hash_bytes, hash_file
from relage.pipeline.context import JobContext, find_config_inputs
from relage.pipeline.extra_data import read_extra_datasets
from relage.reporting.run_identity import flatten_config
from relage.runs.layout import list_model_files
from relage.runs.reader import Run
from relage.settings.base import parse_settings
from relage.settings.job import TrainSettings

# The values under these keys do not affect a run's results.
IGNORED_KEYS = ("wandb", "logger", "overwrite", "trust_code")


def compute_input_digest(config: dict[str, Any], dataset: DatasetIndex) -> str:
    """Return a digest of the labels, the image sizes and the files that `config` names.

    The images are not read here: `splits.csv` has the digest of each. Only those of
    `extra_data` are, since it does not list them.
    """
    samples = _describe_samples(dataset)
    if config.get("extra_data"):
        with console.capture():  # training prints the readers' messages
            extra_datasets = read_extra_datasets(parse_settings(TrainSettings, config))
        for extra in extra_datasets:
            samples += _describe_samples(extra)
            samples += sorted(_hash_readable_files({sample.path for sample in extra.samples}))
    files = sorted(hash_file(file) for file in find_config_inputs(config, list_model_files))
    return hash_bytes(repr((samples, files)).encode())


def require_same_config(run: Run, context: JobContext[Any]) -> None:
    """Raise `RelageError` if the finished `run` has other option values than the job."""
    saved, current = flatten_config(run.config), flatten_config(context.config)
    keys = [*current, *saved]
    if run.record.format_version == 1:  # it lacks later options, which count only if overridden
        keys = [key for key in current if key in saved or key in context.overrides]
    for key in keys:
        if key.partition(".")[0] not in IGNORED_KEYS and saved.get(key) != current.get(key):
            raise _make_error(run, f"{key}={saved.get(key)}, not {current.get(key)}")


def require_same_inputs(run: Run, context: JobContext[Any], dataset: DatasetIndex) -> None:
    """Raise `RelageError` if the data, input files or code changed after `run` finished."""
    if run.record.format_version == 1:
        if not _has_same_labels(run, dataset, is_evaluation="run" in context.config):
            raise _make_error(run, "other labels")
        return
    if run.record.input_digest != compute_input_digest(context.config, dataset):
        raise _make_error(run, "other labels, images or input files")
    paths = {*run.splits["path"], *(sample.path for sample in dataset.samples)}
    if not set(run.splits["content_hash"]) <= _hash_readable_files(paths):
        raise _make_error(run, "other images")
    current_digests = compute_code_digests(run.record.code_digests)
    for name, digest in run.record.code_digests.items():
        if current_digests.get(name) != digest:
            raise _make_error(run, f"another version of {name}")


def _describe_samples(dataset: DatasetIndex) -> list[str]:
    return sorted(
        repr((_get_size(s.path), s.age, s.subject, s.age_std, s.split, dict(s.attributes)))
        + "".join((*s.fold_splits, Path(s.path).name))
        for s in dataset.samples
    )


def _has_same_labels(run: Run, dataset: DatasetIndex, is_evaluation: bool) -> bool:
    """Compare file names and ages, which is all that format 1 records about its inputs."""
    skipped = {Path(path).name for path in run.skipped["path"]}
    rows = zip(run.splits["path"], run.splits["age"], strict=True)
    saved = {(Path(path).name, round(age, 6)) for path, age in rows}
    current = {
        (Path(path).name, age if isinstance(age, tuple) else round(age, 6))
        for path, age, *_ in dataset.samples
    }
    # An evaluation of one split does not list the other samples.
    return saved <= current and (is_evaluation or {name for name, _ in current - saved} <= skipped)


def _hash_readable_files(paths: set[str]) -> set[str]:
    digests = set()
    for path in paths:
        with suppress(OSError, ValueError):
            digests.add(hash_file(Path(path)))
    return digests


def _get_size(path: str) -> int | None:
    with suppress(OSError, ValueError):
        return Path(path).stat().st_size
    return None


def _make_error(run: Run, difference: str) -> RelageError:
    return RelageError(
        f"{run.directory} holds a finished run with {difference}. "
        "Choose another output directory, or pass overwrite=true."
    )
