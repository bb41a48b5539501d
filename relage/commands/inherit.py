"""`init_from=RUN`: the saved recipe replaces the defaults, and overrides take precedence."""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from relage.config_paths import CONF
from relage.errors import RelageError
from relage.runs import layout
from relage.settings.base import find_targets
from relage.settings.defaults import RECIPE_KEYS, load_default_recipe

if TYPE_CHECKING:
    from relage.inference.serialization import SavedModel

# `backbone=NAME` sets these to the values of this release, which a saved backbone can't follow.
PRESET_KEYS = ("taps", "tap_region", "partners", "window")


def inherit_recipe(config: dict[str, Any], overrides: Collection[str]) -> dict[str, Any]:
    """Return the sections of the resolved `config` that its `init_from` model changes.

    An option is inherited unless `overrides` has its key or `config` has changed its default.
    """
    if not isinstance(config.get("init_from"), str):
        return {}
    from relage.inference.serialization import SavedModel  # or `--help` would be slower

    trusts_code = config["trust_code"] is True
    saved, defaults = (
        _read_recipe(SavedModel.open(config["init_from"], trusts_code)),
        load_default_recipe(),
    )
    recipe = {
        key: _merge_value(key, saved[key], defaults[key], config[key], overrides)
        for key in RECIPE_KEYS
        if key in saved and key in config
    }
    if config["backbone"].get("name") == saved["backbone"]["name"]:
        presets = (key for key in PRESET_KEYS if f"backbone.{key}" not in overrides)
        recipe["backbone"] |= {key: saved["backbone"][key] for key in presets}
    if not trusts_code:
        _check_inherited_targets(recipe, config)
    return recipe


def _read_recipe(model: SavedModel) -> dict[str, Any]:
    """A model without its run directory still has its architecture."""
    from relage.runs.reader import Run

    run, spec = Run(model.directory.parent), model.spec.model_dump(mode="json")
    has_run = model.directory.name == layout.MODEL and layout.is_run_directory(run.directory)
    architecture = {
        "backbone": spec["architecture"] | {"tune": spec["tune"], "weights": None},
        "bar": {"trunk": spec["regressor"]["trunk"], "views": spec["views"]},
        "dar": {"net": spec["refinement"]["pair"]} if spec["refinement"] else {},
    }
    recipe = run.config if has_run else {}
    recipe |= {key: recipe.get(key, {}) | values for key, values in architecture.items()}
    return recipe | {key: spec["regressor"][key] for key in ("head", "uncertainty")}


def _merge_value(
    key: str, saved: Any, default: Any, current: Any, overrides: Collection[str]
) -> Any:
    if key in overrides and key != "backbone":
        return current
    if not all(isinstance(each, dict) for each in (saved, default, current)):
        has_override = any(name.startswith(f"{key}.") for name in overrides)
        return saved if current == default and not has_override else current
    if current.get("_target_") != default.get("_target_"):
        return current
    # Another class has other options, so the default class's count only where they were changed.
    has_other_class = saved.get("_target_") != default.get("_target_")
    merged = dict(saved) if has_other_class else {}
    for name, value in current.items():
        if name in saved and name in default:
            merged[name] = _merge_value(
                f"{key}.{name}", saved[name], default[name], value, overrides
            )
        elif not has_other_class or name not in default or value != default[name]:
            merged[name] = value
    return saved | merged if "_target_" in saved else merged


def _check_inherited_targets(recipe: dict[str, Any], config: dict[str, Any]) -> None:
    """A saved config may name only the code that relage's configs or the command name."""
    texts = (file.read_text() for file in CONF.rglob("*.yaml"))
    trusted = {name for text in texts for name in re.findall(r"_target_: ([\w.]+)", text)}
    trusted |= {"None", *_iter_target_names(config)}
    for name in _iter_target_names(recipe):
        if name not in trusted:
            raise RelageError(
                f"The config of init_from names _target_ {name!r:.200}, which is not part of "
                "relage, and importing it runs its code. If you trust it, pass trust_code=true."
            )


def _iter_target_names(values: Any) -> Iterator[str]:
    for target in find_targets(values):
        yield str(target["_target_"])
        yield from _iter_target_names(list(target.values()))
