"""Grouping of runs into settings."""

from collections import ChainMap
from dataclasses import dataclass, field
from itertools import count

from relage.reporting.run_identity import (
    REPEAT_KEY,
    Identity,
    get_config_values,
    get_override_values,
    get_seed,
    identify_runs,
    read_config,
)
from relage.reporting.setting_names import format_names, select_name_values
from relage.runs.reader import Run


@dataclass
class RunGroup:
    """The runs of one setting, which differ only in their seed."""

    identity: Identity  # if all runs failed, only their config, which may be empty
    by_seed: dict[str, Run] = field(default_factory=dict)  # finished runs
    duplicates: list[Run] = field(default_factory=list)  # same seed and predictions as one of those
    failed: list[Run] = field(default_factory=list)
    name_values: dict[str, str] = field(default_factory=dict)  # what distinguishes the setting
    name: str = ""

    @property
    def runs(self) -> list[Run]:
        return [*self.by_seed.values(), *self.duplicates, *self.failed]

    @property
    def is_debug(self) -> bool:
        return any(run.record.debug for run in self.by_seed.values())


def group_runs(runs: list[Run]) -> list[RunGroup]:
    """Assign each run to exactly one named group. Groups are in the order of their first run."""
    groups: list[RunGroup] = []
    for run, identity in identify_runs([run for run in runs if run.is_finished]).items():
        _add_finished_run(groups, run, identity)
    for run in runs:
        if not run.is_finished:
            _add_failed_run(groups, run)
    groups.sort(key=lambda group: min(map(runs.index, group.runs)))
    identities = [group.identity for group in groups]
    overrides = [dict(ChainMap(*map(get_override_values, group.runs))) for group in groups]
    name_values = select_name_values(identities, overrides)
    for group, values, name in zip(groups, name_values, format_names(name_values), strict=True):
        group.name_values, group.name = values, f"DEBUG {name}" if group.is_debug else name
    return groups


def _add_finished_run(groups: list[RunGroup], run: Run, identity: Identity) -> None:
    seed = get_seed(run)
    for repeat in count(1):
        repeat_identity = identity | {REPEAT_KEY: str(repeat)}
        group = next((group for group in groups if group.identity == repeat_identity), None)
        if group is None:
            groups.append(group := RunGroup(repeat_identity))
        if group.by_seed.setdefault(seed, run) is run:
            return
        if _has_same_estimates(run, group.by_seed[seed]):
            group.duplicates.append(run)
            return


def _has_same_estimates(left: Run, right: Run) -> bool:
    return sorted(left.test["estimate"]) == sorted(right.test["estimate"])


def _add_failed_run(groups: list[RunGroup], run: Run) -> None:
    """Its data and code are unknown, so match its config, or without one its overrides."""
    get_values = get_config_values if read_config(run) else get_override_values
    matches = [
        group
        for group in groups
        if any(get_values(other) == get_values(run) for other in group.runs)
    ]
    if not matches:
        groups.append(RunGroup(get_config_values(run)))
    in_same_sweep = [
        group
        for group in matches
        if any(other.directory.parent == run.directory.parent for other in group.runs)
    ]
    (in_same_sweep or matches or groups[-1:])[0].failed.append(run)
