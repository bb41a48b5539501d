"""The name, group and tags of a job's W&B run. The defaults contain no path."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relage.atomic_io import atomic_write
from relage.reporting.redaction import make_tag, redact_path
from relage.reporting.run_identity import IGNORED_KEYS
from relage.settings.wandb import MAX_GROUP_LENGTH, WandbSettings

GROUP_FILE = Path("wandb", "relage-group.txt")  # in a sweep directory, for its summary run
GROUP_CHOICES = ("sweep", "experiment", "data")


@dataclass(frozen=True)
class RunLabels:
    """The arguments of `wandb.init` that identify a run on the dashboard."""

    name: str | None
    group: str | None
    job_type: str
    tags: list[str] | None  # None leaves them to the environment variable WANDB_TAGS


def make_job_labels(
    settings: WandbSettings,
    sweep_directory: Path | None,
    varying_overrides: dict[str, str],
    overrides: dict[str, str],
    debug_reason: str | None,
) -> RunLabels:
    """Return the labels of a job. The arguments are those of `open_tracker`."""
    values = _redact_overrides(varying_overrides)
    name, group = settings.name, settings.group
    if sweep_directory is None:  # a path's hash is only of use between the jobs of a sweep
        name = name or _join_overrides(
            {k: v for k, v in values.items() if v == varying_overrides[k]}
        )
    else:
        name = " ".join(filter(None, [name, _join_overrides(values)]))
        group = group or _make_group_name(sweep_directory, overrides, varying_overrides)
        with atomic_write(sweep_directory / GROUP_FILE) as temp_path:
            temp_path.write_text(group, "utf-8")
    if debug_reason:
        return RunLabels(f"DEBUG {name}".strip(), group, "debug", [*settings.tags, "debug"])
    return RunLabels(name or None, group, "job", settings.tags or None)


def make_summary_labels(settings: WandbSettings, sweep_directory: Path) -> RunLabels:
    """Return the labels of a sweep's summary run, which joins the group of the sweep's jobs."""
    group = settings.group or _make_group_name(sweep_directory, {}, {})
    with suppress(FileNotFoundError):  # if no job got as far as starting its run
        group = (sweep_directory / GROUP_FILE).read_text("utf-8")
    return RunLabels("summary", group, "summary", settings.tags or None)


def _redact_overrides(overrides: dict[str, str]) -> dict[str, str]:
    return {
        key: redact_path(key, value)
        for key, value in overrides.items()
        if key == "seed" or key.partition(".")[0] not in IGNORED_KEYS
    }


def _join_overrides(values: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def _make_group_name(
    sweep_directory: Path, overrides: dict[str, str], varying_overrides: dict[str, str]
) -> str:
    """Return a name such as `references-fgnet-3fa2c1`, or `fgnet-head-seed-3fa2c1`."""
    fixed = _redact_overrides({k: v for k, v in overrides.items() if k not in varying_overrides})
    words = [fixed[key] for key in GROUP_CHOICES if key in fixed]
    if "sweep" not in fixed:
        words += _redact_overrides(varying_overrides)
    suffix = f"-{make_tag(str(sweep_directory))}"
    return ("-".join(words) or "sweep")[: MAX_GROUP_LENGTH - len(suffix)] + suffix
