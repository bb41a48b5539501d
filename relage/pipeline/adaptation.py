"""Adapting a model's estimates and interval to labeled samples of a new population."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from relage.age_labels import compute_errors, get_age_bounds
from relage.errors import RelageError
from relage.evaluation.bootstrap import BootstrapResult, bootstrap_mean
from relage.inference.model import AgeModel
from relage.nets.age_range import AgeRange, restrict_age_range
from relage.nets.conformal import ConformalInterval
from relage.nets.correction import PopulationCorrection, fit_population
from relage.pipeline.predictions import apply_interval, fit_interval
from relage.pipeline.stages.predict import ModelOutputs
from relage.settings.job import (
    MAX_POPULATION_REFERENCES,
    MIN_POPULATION_REFERENCES,
    IntervalSettings,
)


@dataclass(frozen=True)
class ScoredSamples:
    """A prediction table, with the model's outputs for the same samples."""

    predictions: pd.DataFrame
    outputs: ModelOutputs

    def select_rows(self, indices: np.ndarray) -> ScoredSamples:
        outputs = {name: values[indices] for name, values in self.outputs.items()}
        return ScoredSamples(self.predictions.iloc[indices], outputs)

    def select_split(self, split: str) -> ScoredSamples:
        return self.select_rows(np.flatnonzero(self.predictions["split"] == split))

    def get_correction_inputs(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the arguments of a `PopulationCorrection`."""
        return torch.from_numpy(self.outputs["unadapted"]), torch.from_numpy(
            self.outputs["descriptors"]
        )


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    correction: PopulationCorrection | None  # None: the estimates stay as they are
    interval: ConformalInterval
    age_range: AgeRange
    error_change: BootstrapResult | None  # by cross-validation, even if the correction was rejected

    def update_predictions(self, samples: ScoredSamples) -> pd.DataFrame:
        """Return the table that the adapted model would give."""
        predictions = samples.predictions
        if self.correction:
            estimates = self.correction(*samples.get_correction_inputs())
            predictions = predictions.assign(estimate=estimates.double().numpy())
        return apply_interval(predictions, self.interval)


def fit_adaptation(
    model: AgeModel, references: ScoredSamples, settings: IntervalSettings, *, corrects: bool
) -> Adaptation:
    """Calibrate on `references`, after correcting the estimates if `corrects` and that helps."""
    rows, correction, error_change = references.predictions, None, None
    bounds = get_age_bounds(rows)
    if corrects:
        check_reference_count(len(rows))
        fit = fit_population(
            *references.get_correction_inputs(),
            torch.tensor(bounds, dtype=torch.float32),
            torch.tensor(rows["group"].to_numpy()),
            model.correction,
        )
        held_out = rows.assign(estimate=fit.held_out_estimates.double().numpy())
        changes = compute_errors(held_out).abs() - compute_errors(rows).abs()
        error_change = bootstrap_mean(changes, rows["group"])
        if error_change.mean < 0 and error_change.cluster_count > 1:
            rows, correction = held_out, fit.correction
    age_range = restrict_age_range(model.spec.age_range, bounds)
    interval = fit_interval(rows, settings, age_range)
    return Adaptation(
        correction=correction, interval=interval, age_range=age_range, error_change=error_change
    )


def check_reference_count(count: int, hint: str = "") -> None:
    """Raise `RelageError` unless a model can be adapted to `count` references."""
    if not MIN_POPULATION_REFERENCES <= count <= MAX_POPULATION_REFERENCES:
        raise RelageError(
            f"Adapting needs {MIN_POPULATION_REFERENCES} to {MAX_POPULATION_REFERENCES:,} usable "
            f"labeled images, and there are {count:,}. {hint}".strip()
        )
