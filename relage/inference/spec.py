"""The description of an `AgeModel`, and the names of its outputs. This imports no torch."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt, field_validator

from relage.constants import MAX_AGE
from relage.nets.age_range import AgeRange
from relage.settings.base import BaseSettings
from relage.settings.model import BackboneSpec, PairSettings, RegressorSpec, RetrievalSettings, Tune

type Columns = dict[str, np.ndarray]  # a model's outputs, each with a row per face

ESTIMATES = ("estimate", "bar_estimate", "lower", "upper", "aleatoric_var", "epistemic_var")
STATUS_INPUTS = ("novelty", "sharpness", "mouth_contrast")
MAX_MODULE_COUNT = 1000  # of ensemble members, and of DAR rounds


class RefinementSpec(BaseSettings):
    """The DAR's part of a `ModelSpec`."""

    rounds: Annotated[int, Field(ge=0, le=MAX_MODULE_COUNT)]
    references: PositiveInt  # the size of the bank
    identity_width: PositiveInt | None
    retrieval: RetrievalSettings
    pair: PairSettings
    tunes_encoder: bool


class ModelSpec(BaseSettings):
    """The architecture and calibration metadata that `model.json` stores."""

    architecture: BackboneSpec
    tune: Tune
    embedding_width: PositiveInt  # of the network's final output, which the features start with
    feature_width: PositiveInt
    views: PositiveInt
    members: Annotated[int, Field(ge=1, le=MAX_MODULE_COUNT)]
    regressor: RegressorSpec
    refinement: RefinementSpec | None = None
    is_adapted: bool = False  # whether it has a `PopulationCorrection`
    level: Annotated[float, Field(gt=0, lt=1)] | None = None  # None: there is no interval
    age_range: AgeRange | None = None  # None: not calibrated yet, or unknown in format 1
    interval_center: Literal["estimate", "bar_estimate"] = "estimate"  # what was calibrated
    scales_by_age: bool = False  # False: calibrated with the total variance as the scale
    scales_by_quality: bool = True  # format 1 intervals were calibrated without the quality factor

    @field_validator("age_range")
    @classmethod
    def _check_age_range(cls, age_range: AgeRange | None) -> AgeRange | None:
        if age_range and not 0 <= age_range[0] <= age_range[1] <= MAX_AGE:
            raise ValueError(f"expected ascending ages from 0 to {MAX_AGE}, got {age_range}")
        return age_range
