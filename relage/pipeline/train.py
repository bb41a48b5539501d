"""`relage train`: from a data set's files to a calibrated model and its predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from relage.cache.stage import StageCache
from relage.data.labels import make_split_labels
from relage.data.lineage import Lineage, select_lineage_columns
from relage.data.records import SkippedFile
from relage.data.splits import OVERLAP_REASON, UNUSED
from relage.pipeline.adaptation import ScoredSamples
from relage.pipeline.calibrated_model import CalibratedModel
from relage.pipeline.context import JobContext
from relage.pipeline.fold import FoldResult, train_fold
from relage.pipeline.gallery_examples import select_gallery_examples
from relage.pipeline.job_result import INCOMPLETE_LINEAGE_NOTE, JobResult, build_split_table
from relage.pipeline.predictions import fill_nearest_ages
from relage.pipeline.reference_summary import summarize_trials
from relage.pipeline.reference_trials import run_person_trials
from relage.pipeline.setup import TrainingSetup, set_up_training
from relage.reporting.redaction import redact_path
from relage.reporting.wandb_tracker import Tracker
from relage.runs.layout import LOGS, RunRecord
from relage.settings.job import TrainSettings


def train_job(context: JobContext[TrainSettings], cache: StageCache, tracker: Tracker) -> JobResult:
    """Train every fold. The saved model and the gallery are the first fold's."""
    setup = set_up_training(context.settings, cache, context.output_directory / LOGS)
    manifest = setup.manifest
    fold_samples = [setup.get_fold_samples(index) for index in range(len(setup.folds))]
    results = [
        train_fold(setup.make_fold_context(index, tracker), samples, manifest.attributes)
        for index, samples in enumerate(fold_samples)
    ]
    samples, result = fold_samples[0], results[0]
    model = CalibratedModel(
        artifacts=result.model,
        interval=result.interval,
        level=setup.settings.interval.level,
        detector=setup.detector,
        lineage=_build_lineage(setup),
    )
    return JobResult(
        predictions=_concatenate_folds([each.predictions for each in results]),
        splits=build_split_table(pd.concat(fold_samples), manifest.attributes),
        skipped=_list_skipped(setup),
        record=_build_record(setup, results, model),
        gallery_examples=select_gallery_examples(
            fill_nearest_ages(result.predictions),
            result.rows,
            manifest.crops.path,
            result.outputs,
            make_split_labels(samples, "train"),
            result.record.rounds_kept,
            other_folds=[(each.predictions, each.rows) for each in results[1:]],
        ),
        model=model,
    )


def _concatenate_folds(fold_predictions: list[pd.DataFrame]) -> pd.DataFrame:
    """A fold that stopped before a round has its final estimate in that round's column."""
    predictions = pd.concat(fold_predictions, ignore_index=True)
    for column in predictions.filter(regex=r"^round\d+_estimate$"):
        predictions[column] = predictions[column].fillna(predictions["estimate"])
    return predictions


def _list_skipped(setup: TrainingSetup) -> list[SkippedFile]:
    fold = setup.folds[0]
    reasons = pd.Series(fold.skip_reasons, setup.manifest.samples["path"]).dropna()
    return [
        *setup.manifest.skipped,
        *(SkippedFile(*item) for item in reasons.items()),
        *(file for extra in setup.extra_datasets for file in extra.list_skipped(fold.splits)),
    ]


def _build_lineage(setup: TrainingSetup) -> Lineage:
    samples = setup.get_fold_samples(0)
    samples.loc[samples["split"].isin(setup.settings.bar.training_splits), "split"] = "train"
    lineage = setup.lineage.add_samples(select_lineage_columns(samples, setup.settings.data))
    for extra in setup.extra_datasets:
        samples = extra.select_training_samples(setup.folds[0].splits)
        lineage = lineage.add_samples(select_lineage_columns(samples, extra.settings.data))
    return lineage


def _build_record(
    setup: TrainingSetup, results: list[FoldResult], model: CalibratedModel
) -> RunRecord:
    settings, samples = setup.settings, setup.get_fold_samples(0)
    record = RunRecord.from_settings(
        settings, setup.store.describe_hardware(), setup.manifest.attributes
    )
    record.folds = [result.record for result in results]
    record.age_range = results[0].model.spec.age_range
    record.spread_source = _describe_std_source(settings, samples.query("split == 'train'"))
    record.lineage_excluded_count = int(np.count_nonzero(setup.exposures))
    has_overlap = np.any([fold.skip_reasons == OVERLAP_REASON for fold in setup.folds], axis=0)
    record.overlap_excluded_count = int(has_overlap.sum())
    record.training_data = [settings.data.name, *(each.data.name for each in settings.extra_data)]
    for extra in setup.extra_datasets:
        overlaps = [extra.find_overlap(fold.splits) for fold in setup.folds]
        record.overlap_excluded_count += int(np.any(overlaps, axis=0).sum())
        record.notes.append(
            f"The BAR also trained on {np.sum(~overlaps[0]):,} samples of "
            f"{redact_path('data.name', extra.settings.data.name)}, with weight "
            f"{extra.settings.weight:g}{', including its test split' * extra.settings.use_test}."
        )
    if settings.references.person:
        trials = [
            trial
            for result in results
            for trial in run_person_trials(
                replace(model, artifacts=result.model, interval=result.interval).load(),
                ScoredSamples(result.predictions, result.outputs).select_split("test"),
                samples["duplicate_id"],
                settings,
            )
        ]
        record.reference_results, notes = summarize_trials(trials, settings.references)
        record.notes += notes
    split_counts = samples[samples["split"] != UNUSED].groupby("subject")["split"].nunique()
    record.shared_subject_count = int((split_counts > 1).sum())
    record.notes += [result.interval_problem for result in results if result.interval_problem]
    if not setup.lineage.is_complete:
        record.notes.append(INCOMPLETE_LINEAGE_NOTE)
    if len(results) > 1:
        record.notes.append(f"Of {len(results)} folds, the first one's model is saved.")
    return record


def _describe_std_source(settings: TrainSettings, train_samples: pd.DataFrame) -> str:
    if settings.uncertainty is None:
        return "the head's output distribution"
    has_votes = train_samples["age_std"].notna()
    if has_votes.all():
        return "the standard deviation of the votes"
    return "the votes where given, else " * bool(has_votes.any()) + "a Gaussian likelihood"
