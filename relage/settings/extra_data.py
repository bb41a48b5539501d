"""Settings of `extra_data`: further data sets that only the BAR trains on."""

from typing import Annotated, Any

from omegaconf import OmegaConf
from pydantic import BeforeValidator, Field, model_validator

from relage.config_paths import CONF
from relage.errors import suggest_name
from relage.settings.base import BaseSettings
from relage.settings.data import DataSettings

MAX_WEIGHT = 100


class ExtraDataSettings(BaseSettings):
    data: DataSettings
    weight: Annotated[float, Field(gt=0, le=MAX_WEIGHT)] = 1.0  # relative to a main sample
    use_test: bool = False  # also trains on the data set's test split

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        """Expand `NAME` or `{data: NAME, ...}` to what `data=NAME` and those options compose."""
        values = {"data": values} if isinstance(values, str) else values
        if not isinstance(values, dict) or isinstance(values.get("data"), dict | DataSettings):
            return values
        files = {file.stem: file for file in (CONF / "data").glob("*.yaml")}
        if (name := str(values.get("data"))) not in files:
            raise ValueError(
                f"expected a data set's name, or {{data:NAME,weight:1}}, got {name}."
                + suggest_name(name, files)
            )
        options = {key: value for key, value in values.items() if key not in cls.model_fields}
        defaults = OmegaConf.load(CONF / "common.yaml").data, OmegaConf.load(files[name])
        data = OmegaConf.to_container(OmegaConf.merge(*defaults, options))
        return {key: values[key] for key in values.keys() - options.keys()} | {"data": data}


def _convert_to_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | dict) else value


type ExtraDataList = Annotated[list[ExtraDataSettings], BeforeValidator(_convert_to_list)]
