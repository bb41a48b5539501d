"""Settings of the trained stages."""

from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from relage.settings.base import BaseSettings, Fraction, Probability, Target
from relage.settings.model import BackboneSpec, PairSettings, TrunkSettings, Tune

Distance = Literal["squared", "absolute", "huber"]
AllDevices = Literal["auto", -1]
LIGHTNING_PRECISIONS = {
    "32": "fp32",
    "32-true": "fp32",
    "bf16-mixed": "bf16",
    "16": "fp16",
    "16-mixed": "fp16",
}


class BackboneSettings(BackboneSpec):
    pretrained: bool
    weights: str | None
    tune: Tune
    lr: PositiveFloat | None
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None
    drop_path: Fraction

    def get_architecture(self) -> BackboneSpec:
        return BackboneSpec(**self.model_dump(include=set(BackboneSpec.model_fields)))


class AugmentSettings(BaseSettings):
    probability: Probability
    flip: Probability
    rotation: NonNegativeFloat
    shift: Fraction
    zoom: Fraction
    brightness: Fraction
    contrast: Fraction
    saturation: Probability
    grey: Probability
    erase: Fraction
    border: Annotated[float, Field(ge=0, lt=0.5)]


class Schedule(BaseSettings):
    epochs: NonNegativeInt
    lr: PositiveFloat
    batch_size: Annotated[int, Field(ge=2)]
    min_steps: NonNegativeInt
    patience: PositiveInt | None
    cosine: bool
    warmup: Fraction


class Phases(BaseSettings):
    mean: Schedule
    both: Schedule
    all: Schedule


class BarSettings(BaseSettings):
    task: Target | None  # None: BarTask, or UncertaintyTask
    members: Annotated[int, Field(ge=1, le=100)]
    folds: Annotated[int, Field(ge=2, le=10)] | None
    train_on_valid: bool
    attention_views: PositiveInt  # read by head=attention, which copies it to `views`
    views: Annotated[int, Field(ge=1, le=16)]
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None
    trunk: TrunkSettings
    phases: Phases

    @property
    def training_splits(self) -> tuple[str, ...]:
        return ("train", "valid") if self.train_on_valid else ("train",)

    @field_validator("task", mode="before")
    @classmethod
    def _drop_null_target(cls, task: Any) -> Any:
        return None if task == {"_target_": None} else task


class IdentitySettings(BaseSettings):
    width: PositiveInt
    scale: PositiveFloat
    margin: PositiveFloat
    schedule: Schedule


class ErrorSettings(BaseSettings):
    distribution: Target
    epoch_factor: PositiveInt


class DarSettings(BaseSettings):
    task: Target
    rounds: Annotated[int, Field(ge=0, le=100)]
    keep: Literal["if_better", "always"]
    encoder: Literal["frozen", "bank", "through"]
    net: PairSettings
    loss: Target
    schedule: Schedule
    later_lr: PositiveFloat


class TrainerSettings(BaseSettings):
    """The hardware. Any other key is an argument of the Trainer, which is validated later."""

    model_config = ConfigDict(extra="allow")

    accelerator: Literal["auto", "cpu", "cuda", "gpu"]
    devices: PositiveInt | Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | AllDevices
    precision: Literal["auto", "int8", "fp32", "bf16", "fp16"]
    inference_batch_size: PositiveInt | None = None
    compile: bool | Literal["auto"] = "auto"

    @property
    def arguments(self) -> dict[str, Any]:
        """The Trainer's other arguments. A null value selects the default."""
        return {key: value for key, value in (self.model_extra or {}).items() if value is not None}

    @field_validator("precision", mode="before")
    @classmethod
    def _translate_precision(cls, precision: Any) -> Any:
        return LIGHTNING_PRECISIONS.get(str(precision), precision)
