"""The default recipe's values, read from `conf/` without Hydra."""

from typing import Any

from omegaconf import OmegaConf

from relage.config_paths import CONF

RECIPE_KEYS = (
    *("backbone", "head", "uncertainty", "bar", "identity", "retrieval", "errors", "dar"),
    *("optimizer", "augment", "stored_views", "age_balance"),
)


def load_default_recipe() -> dict[str, Any]:
    """Return the sections in `RECIPE_KEYS`, as `relage train` composes them without overrides."""
    config: Any = OmegaConf.load(CONF / "train.yaml")
    config.merge_with(OmegaConf.load(CONF / "retrieval.yaml"))
    for entry in config.defaults:
        for group in set(RECIPE_KEYS) & set(entry) if OmegaConf.is_dict(entry) else ():
            config.merge_with({group: OmegaConf.load(CONF / group / f"{entry[group]}.yaml")})
    values: Any = OmegaConf.to_container(config)
    return {key: values[key] for key in RECIPE_KEYS}
