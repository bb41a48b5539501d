"""Settings that `model.json` stores. Their fields are part of the saved format."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from relage.settings.base import BaseSettings, Fraction, Probability, Target

Tune = NonNegativeInt | Literal["all"]
Region = tuple[Probability, Probability, Probability, Probability]  # left, top, right, bottom


class NetworkSpec(BaseSettings):
    name: str
    custom: Target | None = None
    size: Annotated[int, Field(ge=16, le=1024)]
    taps: tuple[int, ...]
    tap_region: Region | None = None
    remove: tuple[str, ...] = ()

    @field_validator("tap_region")
    @classmethod
    def _check_region(cls, region: Region | None) -> Region | None:
        if region and not (region[0] < region[2] and region[1] < region[3]):
            raise ValueError(f"expected [left, top, right, bottom], got {list(region)}")
        return region


class Window(BaseSettings):
    """A square part of the crop, which is resized to `size` pixels and replaces it."""

    left: Probability  # these three are fractions of the crop
    top: Probability
    side: Annotated[float, Field(ge=0.1, le=1)]
    size: Annotated[int, Field(ge=16, le=1024)]

    @model_validator(mode="after")
    def _check_bounds(self) -> Window:
        if max(self.left, self.top) + self.side > 1 + 1e-9:
            raise ValueError("left + side and top + side must be at most 1")
        return self


class BackboneSpec(NetworkSpec):
    """With the weights, this determines a backbone's function."""

    partners: tuple[NetworkSpec, ...] = ()
    window: Window | None = None


class TrunkSettings(BaseSettings):
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    input_dropout: Fraction
    dropout: Fraction


class UncertaintySettings(BaseSettings):
    method: Target | None
    samples: Annotated[int, Field(ge=1, le=1000)]
    spread_width: PositiveInt
    spread_weight: PositiveFloat


class RegressorSpec(BaseSettings):
    """A regressor's architecture, as stored in `model.json`."""

    trunk: TrunkSettings
    head: Target
    uncertainty: UncertaintySettings | None


class RetrievalSettings(BaseSettings):
    method: Literal["nearest", "random"]
    pool: PositiveInt
    references: PositiveInt

    @model_validator(mode="after")
    def _check_pool_size(self) -> RetrievalSettings:
        if self.references > self.pool:
            raise ValueError(f"references={self.references} is more than pool={self.pool}")
        return self


class PairSettings(BaseSettings):
    custom: Target | None = None
    projection: PositiveInt | None
    age_width: PositiveInt
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    scorer_width: PositiveInt
    dropout: Fraction
    max_difference: PositiveInt
    residuals: bool
    sees: Literal["faces", "shuffled_faces", "ages", "nothing"] = "faces"
