"""Settings of a whole `train`, `evaluate` or `check` job."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from relage.constants import MAX_AGE, MAX_PERSON_REFERENCES
from relage.settings.base import BaseSettings, Probability, Seed, Target
from relage.settings.data import DataSettings
from relage.settings.extra_data import ExtraDataList
from relage.settings.model import RetrievalSettings, UncertaintySettings
from relage.settings.training import (
    AugmentSettings,
    BackboneSettings,
    BarSettings,
    DarSettings,
    ErrorSettings,
    IdentitySettings,
    TrainerSettings,
)
from relage.settings.wandb import WandbSettings

PATH_KEYS = ("data.root", "data.labels", "data.split_file", "backbone.weights", "init_from", "run")
DEBUG_ARGUMENTS = ("fast_dev_run", "overfit_batches")  # of the Trainer
MIN_POPULATION_REFERENCES, MAX_POPULATION_REFERENCES = 10, 10_000


class IntervalSettings(BaseSettings):
    level: Annotated[float, Field(gt=0, lt=1)]
    min_band_faces: PositiveInt


class ReportSettings(BaseSettings):
    legal_age: Annotated[int, Field(ge=1, le=MAX_AGE)]
    min_group_faces: PositiveInt
    gallery: bool
    test: bool = True
    charts: bool | Literal["auto"] = "auto"


class ReferenceProtocolSettings(BaseSettings):
    """The numbers of references to measure the error with."""

    person: tuple[Annotated[int, Field(ge=1, le=MAX_PERSON_REFERENCES)], ...] = ()
    population: tuple[
        Annotated[int, Field(ge=MIN_POPULATION_REFERENCES, le=MAX_POPULATION_REFERENCES)], ...
    ] = ()
    draws: Annotated[int, Field(ge=2, le=1000)] = 20


class JobSettings(BaseSettings):
    """The settings common to `train` and `evaluate`."""

    data: DataSettings
    interval: IntervalSettings
    references: ReferenceProtocolSettings = ReferenceProtocolSettings()
    report: ReportSettings
    trainer: TrainerSettings
    wandb: WandbSettings
    overwrite: bool
    trust_code: bool

    @property
    def debug_reason(self) -> str | None:
        """Why the job's metrics are not a result, if they aren't."""
        return f"data.limit={self.data.limit}" if self.data.limit else None


class TrainSettings(JobSettings):
    seed: Seed
    init_from: str | None
    extra_data: ExtraDataList = Field(default_factory=list)
    debug: str | None
    callbacks: dict[str, Target]
    logger: dict[str, Target]
    backbone: BackboneSettings
    augment: AugmentSettings
    stored_views: NonNegativeInt
    age_balance: Probability
    optimizer: Target
    head: Target
    bar: BarSettings
    uncertainty: UncertaintySettings | None
    identity: IdentitySettings
    retrieval: RetrievalSettings
    errors: ErrorSettings
    dar: DarSettings

    @property
    def cross_fits(self) -> bool:
        """Whether the BAR trains on folds. A tuned backbone would cost a full run per fold."""
        return bool(self.bar.folds) and self.backbone.tune == 0

    @model_validator(mode="after")
    def _reject_population_protocol(self) -> TrainSettings:
        if self.references.population:
            raise ValueError("references.population needs new data. Use it in `relage evaluate`.")
        return self

    @model_validator(mode="after")
    def _check_train_on_valid(self) -> TrainSettings:
        if self.bar.train_on_valid and not self.cross_fits:
            raise ValueError(
                "bar.train_on_valid=true needs bar.folds and backbone.tune=0, or no sample would "
                "be held out for validation. Pass bar.train_on_valid=false."
            )
        if self.bar.train_on_valid and any(schedule.patience for _, schedule in self.bar.phases):
            raise ValueError(
                "bar.train_on_valid=true leaves no split for early stopping. Set the phases' "
                "patience to null, or pass bar.train_on_valid=false."
            )
        return self

    @property
    def debug_reason(self) -> str | None:
        if self.debug:
            return f"debug={self.debug}"
        names = [name for name in DEBUG_ARGUMENTS if self.trainer.arguments.get(name)]
        return f"trainer.{names[0]}" if names else super().debug_reason


class EvaluateSettings(JobSettings):
    run: str
    split: Literal["all", "train", "valid", "calibration", "test"]
    calibrate: bool
    calibration_share: Annotated[float, Field(gt=0, lt=1)]

    @model_validator(mode="after")
    def _reject_trainer_arguments(self) -> EvaluateSettings:
        for name in self.trainer.arguments:
            raise ValueError(f"evaluate trains nothing, so it has no option 'trainer.{name}'.")
        return self


class CheckSettings(BaseSettings):
    data: DataSettings
    retrieval: RetrievalSettings
    size: PositiveInt
