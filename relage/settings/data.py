"""Settings of a data set and its splits."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from relage.settings.base import BaseSettings, Fraction, Seed, Target


class SplitFractions(BaseSettings):
    valid: Annotated[float, Field(gt=0, lt=1)]
    calibration: Fraction | None  # None: only if cross-fitting can't replace the split
    test: Annotated[float, Field(gt=0, lt=1)]

    @model_validator(mode="after")
    def _check_total(self) -> SplitFractions:
        if (total := self.valid + (self.calibration or 0) + self.test) >= 1:
            raise ValueError(f"valid + calibration + test must be less than 1, got {total:g}")
        return self


class DataSettings(BaseSettings):
    name: str
    reader: Target
    align: bool
    known_framing: tuple[float, float, PositiveFloat] | None
    protocol: Literal["subject", "random"]
    subject_namespace: str | None = None
    shares: SplitFractions
    min_faces: NonNegativeInt
    folds: Annotated[int, Field(ge=2)] | Literal["subjects"] | None
    split_file: str | None
    split_seed: Seed
    fraction: Annotated[float, Field(gt=0, le=1)]
    limit: PositiveInt | None = None

    @property
    def cluster_column(self) -> str:
        """The manifest column whose values must not span splits."""
        return "group" if self.protocol == "subject" else "duplicate_id"

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        """Move other keys, such as `root`, to the reader, which rejects those it doesn't know."""
        if not (isinstance(values, dict) and isinstance(values.get("reader", {}), dict)):
            return values  # validation rejects it
        options = {key: value for key, value in values.items() if key not in cls.model_fields}
        fields = {key: value for key, value in values.items() if key in cls.model_fields}
        return fields | {"reader": fields.get("reader", {}) | options}
