"""The base class of all settings, and validation with short error messages."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from relage.errors import RelageError, suggest_name

Target = dict[str, Any]  # a `_target_` and its arguments
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Probability = Annotated[float, Field(ge=0, le=1)]


class BaseSettings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields and cls.model_config.get("extra") == "forbid":
                raise ValueError(f"no option '{key}'.{suggest_name(key, cls.model_fields)}")
        return values


def parse_settings[Parsed: BaseModel](settings_class: type[Parsed], values: Any) -> Parsed:
    """Validate `values`, or raise a `RelageError` that names up to three invalid keys."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        problems = [
            ".".join(map(str, problem["loc"])) + ": " + problem["msg"].removeprefix("Value error, ")
            for problem in error.errors()[:3]
        ]
        raise RelageError("Invalid setting. " + "; ".join(problems).removeprefix(": ")) from error


def find_targets(values: Any) -> list[Target]:
    """Return the outermost `_target_` mappings in nested plain data."""
    if isinstance(values, dict) and "_target_" in values:
        return [values]
    if isinstance(values, dict | list | tuple):
        items = values.values() if isinstance(values, dict) else values
        return [target for item in items for target in find_targets(item)]
    return []
