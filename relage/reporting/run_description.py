"""The summary lines that say what produced a run."""

from typing import Any

from relage.reporting.redaction import redact_config, redact_path
from relage.reporting.report import Summary
from relage.runs.reader import Run

DEFAULT_RECIPE = "fast"


def describe_run(run: Run) -> Summary:
    """Return the lines on the model, and on the version of relage."""
    config, record = redact_config(run.config), run.record
    model = "An evaluation of a saved model" if "run" in config else _describe_model(run, config)
    version = f"relage {record.version}" if record.version else "Not recorded (run format 1)"
    commit = f", commit {record.commit}" if record.commit else ""
    extra_data = describe_extra_data(run)
    return [
        ("Model", f"{model}."),
        *([("Extra data", f"The model also trained on {extra_data}.")] if extra_data else []),
        ("Version", f"{version}{commit}."),
    ]


def describe_extra_data(run: Run) -> str:
    """Return the names of the model's extra data sets, or an empty string."""
    return ", ".join(redact_path("data.name", name) for name in run.record.training_data[1:])


def _describe_model(run: Run, config: dict[str, Any]) -> str:
    # A job that starts from a saved config.yaml selects no config group, not even `data`.
    recipe = run.overrides.get("experiment", DEFAULT_RECIPE if "data" in run.overrides else None)
    backbone = config["backbone"]
    names = [(backbone.get("custom") or {}).get("_target_", backbone["name"])]
    names += [partner["name"] for partner in backbone.get("partners", [])]
    return (
        f"Recipe {redact_path('experiment', recipe) if recipe else 'from a config file'}, "
        f"backbone {' + '.join(names)}, head {config['head']['_target_'].rpartition('.')[2]}, "
        f"seed {config['seed']}"
    )
