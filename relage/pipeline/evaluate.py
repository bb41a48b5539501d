"""`relage evaluate`: a saved model on another data set, without the samples that shaped it."""

from contextlib import suppress

import numpy as np
import pandas as pd

from relage.cache.stage import StageCache
from relage.data.lineage import Exposure, Lineage
from relage.data.records import SkippedFile
from relage.data.splits import LINEAGE_REASON, is_test_only, make_folds, sample_groups
from relage.errors import RelageError
from relage.inference.pretrained import TRAINING_DATA, names_pretrained
from relage.inference.serialization import SavedModel
from relage.pipeline.adaptation import fit_adaptation
from relage.pipeline.context import JobContext
from relage.pipeline.gallery_examples import select_gallery_examples
from relage.pipeline.job_result import INCOMPLETE_LINEAGE_NOTE, JobResult, build_split_table
from relage.pipeline.manifest import read_dataset
from relage.pipeline.predictions import fill_nearest_ages
from relage.pipeline.reference_summary import summarize_trials
from relage.pipeline.reference_trials import run_person_trials, run_population_trials
from relage.pipeline.scoring import set_up_scoring
from relage.reporting.wandb_tracker import Tracker
from relage.runs.layout import MODEL, FoldRecord, RunRecord
from relage.runs.reader import Run
from relage.settings.job import EvaluateSettings


def evaluate_job(
    context: JobContext[EvaluateSettings], cache: StageCache, tracker: Tracker
) -> JobResult:
    """Score the model. With `calibrate`, also return it with an interval fitted to this data."""
    settings = context.settings
    saved = SavedModel.open(settings.run, settings.trust_code)
    setup = set_up_scoring(settings, saved, read_dataset(settings.data), cache)
    manifest, lineage, spec = setup.manifest, setup.lineage, saved.spec
    samples, excluded = _select_samples(manifest.samples, setup.find_exposed(), settings)
    protocol = settings.references
    scored = setup.score_samples(
        samples, keeps_descriptors=bool(protocol.person or protocol.population)
    )
    predictions = scored.predictions.assign(widened=np.nan)

    record = RunRecord.from_settings(settings, setup.store.describe_hardware(), manifest.attributes)
    round_count = spec.refinement.rounds if spec.refinement else 0
    record.folds = [FoldRecord(rounds_trained=round_count, rounds_kept=round_count)]
    record.age_range, record.lineage_excluded_count = spec.age_range, len(excluded)
    record.training_data = (
        [TRAINING_DATA] if names_pretrained(settings.run) else _read_training_data(saved)
    )
    record.shared_subject_count = _count_known_subjects(samples, lineage, settings)
    if not lineage.is_complete:
        record.notes.append(INCOMPLETE_LINEAGE_NOTE)
    recalibrated_model = None
    if settings.calibrate:
        references = scored.select_split("calibration")
        adaptation = fit_adaptation(
            setup.model.load(), references, settings.interval, corrects=False
        )
        predictions = adaptation.update_predictions(scored).assign(widened=np.nan)
        record.age_range = adaptation.age_range
        recalibrated_model = setup.build_adapted_model(adaptation, samples)
    elif spec.level:
        record.level = spec.level
        record.notes.append("The intervals were calibrated on the model's data, not on this data.")
    if protocol.person or protocol.population:
        model, test = (recalibrated_model or setup.model).load(), scored.select_split("test")
        trials = [
            *run_person_trials(model, test, manifest.samples["duplicate_id"], settings),
            *run_population_trials(model, test, settings, cache),
        ]
        record.reference_results, notes = summarize_trials(trials, protocol)
        record.notes += notes
    return JobResult(
        predictions=predictions,
        splits=build_split_table(samples, manifest.attributes),
        skipped=manifest.skipped + [SkippedFile(path, LINEAGE_REASON) for path in excluded["path"]],
        record=record,
        gallery_examples=select_gallery_examples(
            fill_nearest_ages(predictions),
            samples["row"].to_numpy(),
            manifest.crops.path,
            scored.outputs,
        ),
        model=recalibrated_model,
    )


def _read_training_data(saved: SavedModel) -> list[str]:
    """Return the names of the model's data sets, or none if it came without its run directory."""
    with suppress(RelageError):
        if saved.directory.name == MODEL:
            run = Run(saved.directory.parent)
            return run.record.training_data or ([] if "run" in run.config else [run.record.data])
    return []


def _select_samples(
    samples: pd.DataFrame, is_exposed: np.ndarray, settings: EvaluateSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the test and calibration samples, and those excluded because they shaped the model."""
    is_requested = np.ones(len(samples), bool)
    is_whole_split = settings.split == "test" and is_test_only(samples["split"], settings.data)
    if settings.split != "all" and not is_whole_split:
        is_requested = make_folds(samples, settings.data)[0].splits == settings.split
    excluded = samples[is_requested & is_exposed]
    selected = samples[is_requested & ~is_exposed].assign(split="test", fold=0)
    if settings.calibrate:
        rng = np.random.default_rng(settings.data.split_seed)
        target_count = settings.calibration_share * len(selected)
        is_calibration = sample_groups(selected["group"].to_numpy(), target_count, rng)
        selected.loc[is_calibration, "split"] = "calibration"
    if not (selected["split"] == "test").any():
        raise RelageError(
            f"No sample is left to test: {len(excluded)} have an image or a subject that shaped "
            "the model. If equal subject ids are other people here, set data.subject_namespace."
        )
    return selected, excluded


def _count_known_subjects(
    samples: pd.DataFrame, lineage: Lineage, settings: EvaluateSettings
) -> int:
    """Only `data.protocol=random` lets the subjects that shaped a model be scored."""
    if settings.data.protocol == "subject":
        return 0
    by_subject = settings.data.model_copy(update={"protocol": "subject"})
    return samples["subject"][lineage.find_exposure(samples, by_subject) != Exposure.NONE].nunique()
