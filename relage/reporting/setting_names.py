"""Short names that say how the settings in a comparison differ."""

import re
from collections.abc import Sequence
from statistics import mode

from relage.reporting.redaction import make_tag
from relage.reporting.run_identity import CODE_KEYS, DATA_KEYS, REPEAT_KEY, Identity

NON_CONFIG_KEYS = (*DATA_KEYS, *CODE_KEYS, REPEAT_KEY)
MAX_NAME_KEYS = 4


def find_differing_keys(identities: list[Identity]) -> list[str]:
    """Return the keys that differ, except those that are only absent from another version."""
    known = [identity for identity in identities if identity]
    return [
        key
        for key in dict.fromkeys(key for identity in known for key in identity)
        if len({identity[key] for identity in known if key in identity}) > 1
        or not _is_determined(key, ["version"], known)
    ]


def select_name_values(identities: list[Identity], overrides: list[Identity]) -> list[Identity]:
    """Return each setting's values of the keys that differ and that no other key explains.

    Args:
        identities: Of each setting. That of failed jobs has only config keys, or is empty.
        overrides: Of each setting, as typed. They choose the wording, never the grouping.
    """
    override_keys = list(dict.fromkeys(key for typed in overrides for key in typed))
    varying_keys = [key for key in override_keys if not _is_determined(key, [], overrides)]
    config_keys = [key for key in find_differing_keys(identities) if key not in NON_CONFIG_KEYS]
    choices = [key for key in override_keys if _is_choice(key, identities, overrides)]
    typed_keys = [
        key
        for prefix in override_keys
        for key in config_keys
        if prefix not in choices and f"{key}.".startswith(f"{prefix}.")
    ]
    untyped_keys = [key for key in config_keys if key not in typed_keys]
    choices = _select_causes(
        [key for key in choices if key in varying_keys], untyped_keys, identities
    )

    rows = [
        typed | identity | {key: typed.get(key, "default") for key in choices}
        for identity, typed in zip(identities, overrides, strict=True)
    ]
    configured = [row for row, identity in zip(rows, identities, strict=True) if identity]
    finished = [row for row in rows if "version" in row]
    failed = [typed for typed, row in zip(overrides, rows, strict=True) if "version" not in row]
    causes = {
        "images": ["data.name"],
        "labels": ["images"],
        "splits": ["labels", *(key for key in config_keys if key.startswith("data."))],
        "version": [],
        "code": ["version"],
        REPEAT_KEY: [],
    }
    name_keys = [
        *(key for key in causes if not _is_determined(key, causes[key], finished)),
        *choices,
        *typed_keys,
        *(key for key in varying_keys if any(key in typed for typed in failed)),
        *(key for key in untyped_keys if not _is_determined(key, choices, configured)),
    ]
    return [{key: row[key] for key in name_keys if key in row} for row in rows]


def format_names(name_values: list[Identity]) -> list[str]:
    """Return a name for each result of `select_name_values`.

    With more than `MAX_NAME_KEYS` keys, a name omits the values that are the most common among
    the settings, and ends in a hash if it is still too long.
    """
    keys = dict.fromkeys(key for values in name_values for key in values)
    common = {key: mode(values.get(key) for values in name_values) for key in keys}
    names = []
    for values in name_values:
        if len(keys) > MAX_NAME_KEYS:
            values = {
                key: values.get(key, "unset") for key in keys if values.get(key) != common[key]
            }
        parts = [f"{key}={value}" for key, value in values.items()]
        if remainder := parts[MAX_NAME_KEYS:]:
            parts[MAX_NAME_KEYS:] = [f"+{len(remainder)} more ({make_tag(repr(remainder))})"]
        names.append(" ".join(parts) or ("default" if keys else "all runs"))
    return names


def _is_choice(key: str, identities: list[Identity], overrides: list[Identity]) -> bool:
    """Return whether an override selects from a config group, as `head=coral` does."""
    return (
        "." not in key
        and all(identity.get(key, "null") == "null" for identity in identities)
        and all(re.fullmatch(r"[\w.-]+", typed[key]) for typed in overrides if key in typed)
    )


def _select_causes(
    choices: list[str], config_keys: list[str], identities: list[Identity]
) -> list[str]:
    """Return the `choices` that can have caused a difference in `config_keys`.

    A choice such as `head` sets the config section of its name. One such as `variant` has no
    section, and can set any key.
    """
    sections = {key.partition(".")[0] for identity in identities for key in identity}
    differing_sections = {key.partition(".")[0] for key in config_keys}
    has_other_section = bool(differing_sections - set(choices))
    return [
        choice
        for choice in choices
        if (choice in differing_sections if choice in sections else has_other_section)
    ]


def _is_determined(key: str, causes: Sequence[str], rows: list[Identity]) -> bool:
    """Return whether `rows` that agree on all of `causes` also agree on `key`."""

    def count_distinct(keys: Sequence[str]) -> int:
        return len({tuple(map(row.get, keys)) for row in rows})

    return count_distinct([*causes, key]) == count_distinct(causes)
