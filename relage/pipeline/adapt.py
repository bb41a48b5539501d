"""`relage adapt`: from a model and a few labeled images to a model for their population."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from relage.age_labels import compute_errors
from relage.cache.stage import StageCache
from relage.data.records import SkippedFile
from relage.data.splits import LINEAGE_REASON
from relage.inference.serialization import SavedModel
from relage.nets.age_range import AgeRange
from relage.pipeline.adaptation import check_reference_count, fit_adaptation
from relage.pipeline.context import JobContext
from relage.pipeline.manifest import read_dataset
from relage.pipeline.scoring import set_up_scoring
from relage.runs.writer import ModelWriter
from relage.settings.job import EvaluateSettings

TEST_REASON = "in the test split, or linked to it"


@dataclass(frozen=True, kw_only=True)
class AdaptResult:
    """Errors are mean absolute errors on the references, in years."""

    output_directory: Path
    reference_count: int
    skipped: list[SkippedFile]
    original_error: float
    corrected_error: float  # by leave-one-subject-out cross-validation
    change_interval: tuple[float, float]  # of corrected − original, at 95%; NaN for one subject
    is_corrected: bool  # False: the correction did not help, so only the intervals changed
    age_range: AgeRange
    has_complete_lineage: bool  # False: images that trained the source model may be references


def adapt_job(context: JobContext[EvaluateSettings]) -> AdaptResult:
    """Write the adapted model into `context.output_directory`."""
    settings, directory = context.settings, context.output_directory
    writer = ModelWriter(directory, context.list_inputs(), settings.overwrite)
    with writer.lock_directory(), StageCache() as cache:
        writer.check_ownership()
        saved = SavedModel.open(settings.run, settings.trust_code)
        settings, index = _follow_model(context, saved), read_dataset(settings.data)
        check_reference_count(sum(sample.split != "test" for sample in index.samples))
        setup = set_up_scoring(settings, saved, index, cache)

        samples, is_exposed = setup.manifest.samples, setup.find_exposed()
        is_test = (
            (samples["split"] == "test")
            .groupby(samples[settings.data.cluster_column])
            .transform("any")
        )
        skipped = [
            *setup.manifest.skipped,
            *(SkippedFile(path, LINEAGE_REASON) for path in samples["path"][is_exposed]),
            *(SkippedFile(path, TEST_REASON) for path in samples["path"][is_test & ~is_exposed]),
        ]
        samples = samples[~is_exposed & ~is_test].assign(split="train", fold=0)
        check_reference_count(len(samples), f"Skipped: {summarize_skipped(skipped)}.")
        references = setup.score_samples(samples, keeps_descriptors=True)
        adaptation = fit_adaptation(
            setup.model.load(), references, settings.interval, corrects=True
        )
        with writer.stage_model() as staging:
            setup.build_adapted_model(adaptation, samples).save(staging)

    change, error = adaptation.error_change, compute_errors(references.predictions).abs().mean()
    assert change is not None
    return AdaptResult(
        output_directory=directory,
        reference_count=len(samples),
        skipped=skipped,
        original_error=error,
        corrected_error=error + change.mean,
        change_interval=(change.low, change.high),
        is_corrected=adaptation.correction is not None,
        age_range=adaptation.age_range,
        has_complete_lineage=setup.lineage.is_complete,
    )


def summarize_skipped(skipped: list[SkippedFile]) -> str:
    """Return the most frequent reasons with their counts, each with its first file."""
    first_paths = {file.reason: file.path for file in reversed(skipped)}
    counts = Counter(file.reason for file in skipped).most_common(3)
    return ", ".join(
        f"{n:,} × {reason} ({Path(first_paths[reason]).name!r})" for reason, n in counts
    )


def _follow_model(context: JobContext[EvaluateSettings], saved: SavedModel) -> EvaluateSettings:
    """Unless overridden, the alignment and the interval's level are the model's."""
    settings, changes = context.settings, dict[str, object]()
    if "data.align" not in context.overrides:
        has_detector = saved.read_detector_weights() is not None
        changes["data"] = settings.data.model_copy(update={"align": has_detector})
    if "interval.level" not in context.overrides and saved.spec.level:
        changes["interval"] = settings.interval.model_copy(update={"level": saved.spec.level})
    return settings.model_copy(update=changes)
