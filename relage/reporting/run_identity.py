"""What identifies a run in a comparison: its resolved config, its data and its code."""

import json
from collections import defaultdict
from typing import Any

import pandas as pd

from relage.columns import list_range_columns
from relage.errors import RelageError
from relage.hashing import hash_bytes
from relage.reporting.redaction import make_tag, redact_config, redact_path
from relage.runs.reader import Run

type Identity = dict[str, str]  # by dotted config key, or by one of the following keys

DATA_KEYS = ("images", "labels", "splits")
CODE_KEYS = ("version", "code")
REPEAT_KEY = "repeat"  # numbers runs that are otherwise identical, but have different estimates
# Top-level config keys that are not part of a setting.
IGNORED_KEYS = ("seed", "overwrite", "trust_code", "wandb", "logger", "report", "launcher", "hydra")
# `DATA_KEYS` identify the content of these files, wherever they are.
DATA_PATH_KEYS = ("data.root", "data.labels", "data.split_file")


def flatten_config(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `config` by dotted key. A list is one leaf."""
    leaves: dict[str, Any] = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        leaves |= flatten_config(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return leaves


def read_config(run: Run) -> dict[str, Any]:
    """Return the resolved config, which is empty if the job failed before resolving it."""
    try:
        return run.config
    except RelageError:
        if run.is_finished:
            raise
        return {}


def get_seed(run: Run) -> str:
    """Return the run's seed, which is 0 for an evaluation."""
    return str((read_config(run) or run.overrides).get("seed", 0))


def get_config_values(run: Run) -> Identity:
    """Return the resolved config as redacted text by dotted key, without `IGNORED_KEYS`."""
    config = {key: value for key, value in read_config(run).items() if key not in IGNORED_KEYS}
    leaves = flatten_config(redact_config(config))
    return {key: _format_value(value) for key, value in leaves.items()}


def get_override_values(run: Run) -> Identity:
    """Return the overrides as typed, but redacted and without `IGNORED_KEYS`."""
    return {
        key: redact_path(key, value)
        for key, value in run.overrides.items()
        if key.partition(".")[0].partition("/")[0] not in IGNORED_KEYS
    }


def identify_runs(runs: list[Run]) -> dict[Run, Identity]:
    """Return the identity of each finished run. It is valid only within this list of `runs`."""
    label_columns = [
        column
        for column in ("content_hash", "fingerprint", "age", "age_std", "subject")
        if all(column in run.splits for run in runs)
    ]
    code_tags = _tag_code(runs)
    return {
        run: {
            key: text for key, text in get_config_values(run).items() if key not in DATA_PATH_KEYS
        }
        | _tag_data(run.splits, label_columns)
        | {"version": run.record.version or "unknown", "code": code_tags[run]}
        for run in runs
    }


def find_changed_modules(runs: list[Run]) -> list[str]:
    """Return the modules and libraries whose digest differs between finished `runs`."""
    digests = defaultdict(set)
    for run in runs:
        for module, digest in run.record.code_digests.items():
            digests[module].add(digest)
    return sorted(module for module in digests if len(digests[module]) > 1)


def _tag_code(runs: list[Run]) -> dict[Run, str]:
    """Runs with different stages list different modules, so only common modules can conflict."""
    revisions: list[dict[str, str]] = []
    revision_of_run = {}
    for run in runs:
        digests = run.record.code_digests
        compatible = (
            revision
            for revision in revisions
            if all(revision.get(module, digest) == digest for module, digest in digests.items())
        )
        if (revision := next(compatible, None)) is None:
            revisions.append(revision := {})
        revision |= digests
        revision_of_run[run] = revision
    return {run: make_tag(json.dumps(revision_of_run[run], sort_keys=True)) for run in runs}


def _tag_data(splits: pd.DataFrame, label_columns: list[str]) -> Identity:
    """Hash the sorted rows, so that neither paths nor the order of the samples count."""
    label_columns = label_columns + list_range_columns(splits)
    first_fold = splits[splits["fold"] == 0]
    tables = (
        first_fold[label_columns[:1]],
        first_fold[label_columns],
        splits[[*label_columns, "fold", "split"]],
    )
    row_hashes = (pd.util.hash_pandas_object(table, index=False).sort_values() for table in tables)
    tags = (make_tag(hash_bytes(hashes.to_numpy().tobytes())) for hashes in row_hashes)
    return dict(zip(DATA_KEYS, tags, strict=True))


def _format_value(value: Any) -> str:
    """Use the syntax of an override, with one spelling for equal numbers such as 1 and 1.0."""
    match value:
        case str():
            return value
        case list():
            return f"[{','.join(map(_format_value, value))}]"
        case dict():
            return f"{{{','.join(f'{key}:{_format_value(value[key])}' for key in sorted(value))}}}"
    return json.dumps(value).removesuffix(".0")
