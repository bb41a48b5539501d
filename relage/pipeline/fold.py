"""The method on one fold: a BAR, DAR rounds while they help, and a calibrated interval."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from relage.age_labels import get_age_bounds
from relage.data.labels import SplitLabels, make_split_labels
from relage.nets.age_range import compute_age_range
from relage.nets.conformal import ConformalInterval
from relage.pipeline.baseline import train_baseline
from relage.pipeline.fold_context import FoldContext
from relage.pipeline.predictions import (
    CalibrationSizeError,
    apply_interval,
    build_prediction_table,
    fit_interval,
    select_ages,
)
from relage.pipeline.refinement import train_rounds
from relage.pipeline.stages.model_artifacts import ModelArtifacts
from relage.pipeline.stages.predict import ModelOutputs, concatenate_outputs
from relage.runs.layout import FoldRecord

HELD_OUT_SPLITS = ("valid", "calibration", "test")


@dataclass(frozen=True, kw_only=True)
class FoldResult:
    model: ModelArtifacts  # with the accepted rounds
    interval: ConformalInterval | None
    interval_problem: str | None  # why there is no interval
    record: FoldRecord
    # These three describe the held-out samples, in the same order.
    predictions: pd.DataFrame
    outputs: ModelOutputs
    rows: np.ndarray


def train_fold(context: FoldContext, samples: pd.DataFrame, attributes: list[str]) -> FoldResult:
    """Train on `context.splits`, then predict the held-out splits of `samples`."""
    baseline = accepted_model = last_model = train_baseline(context)
    if context.settings.dar.rounds:
        accepted_model, last_model = _refine_while_improving(context, accepted_model)

    splits = [name for name in HELD_OUT_SPLITS if (samples["split"] == name).any()]
    held_out = pd.concat([samples[samples["split"] == name] for name in splits])
    outputs = concatenate_outputs(
        [
            context.predict_split(last_model, name, make_split_labels(samples, name))
            for name in splits
        ]
    )
    # A rejected round keeps its column, but the estimate is the last accepted round's.
    round_count = len(accepted_model.rounds)
    outputs["estimate"] = outputs[f"round{round_count}_estimate" if round_count else "bar_estimate"]
    predictions = build_prediction_table(held_out, attributes, outputs)
    predictions["widened"] = _compute_age_fallback_rate(outputs, context.splits["train"])

    calibration_rows, center = predictions[predictions["split"] == "calibration"], "estimate"
    if calibration_rows.empty and "train" in context.omitting_folds:
        # Only the BAR has out-of-fold estimates, so the interval is calibrated around the BAR's.
        calibration_rows, center = _predict_out_of_fold(context, baseline, samples), "bar_estimate"
    age_range = compute_age_range(select_ages(samples, "train"), get_age_bounds(calibration_rows))
    interval = interval_problem = None
    try:
        interval = fit_interval(calibration_rows, context.settings.interval, age_range, center)
        predictions = apply_interval(predictions, interval, center)
    except CalibrationSizeError as error:
        interval_problem = str(error)
    return FoldResult(
        model=accepted_model.update_spec(age_range=age_range, interval_center=center),
        interval=interval,
        interval_problem=interval_problem,
        record=FoldRecord(
            rounds_trained=len(last_model.rounds),
            rounds_kept=round_count,
            histories=context.histories,
        ),
        predictions=predictions,
        outputs=outputs,
        rows=held_out["row"].to_numpy(),
    )


def _predict_out_of_fold(
    context: FoldContext, baseline: ModelArtifacts, samples: pd.DataFrame
) -> pd.DataFrame:
    """Return a prediction table of all samples that the BAR was cross-fitted on."""
    return pd.concat(
        build_prediction_table(
            samples[samples["split"] == name],
            [],
            context.predict_split(baseline, name, context.splits[name]),
        )
        for name in sorted(context.omitting_folds)
    )


def _refine_while_improving(
    context: FoldContext, baseline: ModelArtifacts
) -> tuple[ModelArtifacts, ModelArtifacts]:
    """Return the models after the last accepted round and after the last trained one."""
    valid, accepted = context.splits["valid"], baseline

    def compute_valid_mae(model: ModelArtifacts) -> float:
        estimates = context.predict_split(model, "valid", valid)["estimate"]
        return np.abs(estimates - estimates.clip(*valid.get_bounds().T)).mean()

    for refined in train_rounds(context, baseline):
        is_required = context.settings.dar.keep == "always"
        if not is_required and compute_valid_mae(refined) >= compute_valid_mae(accepted):
            return accepted, refined
        accepted = refined
    return accepted, accepted


def _compute_age_fallback_rate(outputs: ModelOutputs, train: SplitLabels) -> np.ndarray | float:
    """Return the fraction of each query's first-round references that have another age."""
    if "round1_references" not in outputs or train.age_bounds is not None:
        return np.nan
    reference_ages = train.ages[outputs["round1_references"]].round()
    return (reference_ages != outputs["bar_estimate"].round()[:, None]).mean(1)
