"""Running one `train` or `evaluate` job, and publishing its results as a run directory."""

import traceback
from collections.abc import Callable
from typing import Any

from relage.cache.stage import StageCache
from relage.console import console
from relage.errors import format_user_error
from relage.pipeline.context import JobContext
from relage.pipeline.existing_run import (
    compute_input_digest,
    require_same_config,
    require_same_inputs,
)
from relage.pipeline.job_result import JobResult
from relage.pipeline.manifest import read_dataset
from relage.provenance import find_commit, get_version
from relage.reporting.gallery import write_gallery
from relage.reporting.report import Report
from relage.reporting.run_metrics import compute_run_metrics
from relage.reporting.run_report import build_run_report
from relage.reporting.wandb_tracker import Tracker, open_tracker
from relage.runs import layout
from relage.runs.reader import Run
from relage.runs.writer import RunWriter, write_metrics, write_seen, write_tables
from relage.settings.job import EvaluateSettings, JobSettings

type Work[Settings] = Callable[[JobContext[Settings], StageCache, Tracker], JobResult]


def run_job[Settings: JobSettings](context: JobContext[Settings], work: Work[Settings]) -> Run:
    """Run `work` and publish its result, unless the output directory already holds that result.

    Args:
        context: The job's settings and output directory.
        work: `train` or `evaluate`.

    Returns:
        The finished run.

    Raises:
        RelageError: The input is invalid, or the job would replace a file that it must not.
    """
    settings, directory = context.settings, context.output_directory
    writer = RunWriter(directory, context.list_inputs(), settings.overwrite)
    with writer.lock_directory():
        check_run_directory(context)
        if (run := Run(directory)).is_finished and not settings.overwrite:
            require_same_inputs(run, context, read_dataset(settings.data))
            if run.has_model or not _saves_model(settings):
                console.print(f"This run is already finished: {directory / layout.REPORT}")
                return run
            writer.check_ownership()
        writer.write_start(context.overrides, context.config)
        try:
            _run_and_publish(context, work, writer)
        except Exception as error:
            writer.write_failure(format_user_error(error) or traceback.format_exc())
            raise
    return Run(directory)


def check_run_directory(context: JobContext[Any]) -> None:
    """Raise `RelageError` if the job's output directory rules it out. Nothing is written."""
    run, overwrite = Run(context.output_directory), context.settings.overwrite
    # Modified files are no obstacle in a finished run, which is only replaced with `overwrite`.
    RunWriter(run.directory, context.list_inputs(), overwrite or run.is_finished).check_ownership()
    if run.is_finished and not overwrite:
        require_same_config(run, context)


def _run_and_publish[Settings: JobSettings](
    context: JobContext[Settings], work: Work[Settings], writer: RunWriter
) -> None:
    settings, directory = context.settings, context.output_directory
    with console.capture():  # `work` reads the labels again, and prints the reader's messages
        dataset = read_dataset(settings.data)
    provenance = {
        "version": get_version(),
        "commit": find_commit(),
        "input_digest": compute_input_digest(context.config, dataset),
    }
    with (
        StageCache() as cache,
        open_tracker(
            settings.wandb,
            directory,
            context.sweep_directory,
            context.varying_overrides,
            context.config,
            overrides=context.overrides,
            debug_reason=settings.debug_reason,
        ) as tracker,
    ):
        result = work(context, cache, tracker)
        record = result.record.model_copy(update=provenance | {"code_digests": cache.code_digests})
        metrics, report = _publish_result(context, result, record, writer)
        tracker.log_results(metrics, report)
        tracker.log_private_outputs(Run(directory), settings.wandb)
    report.print_summary(directory)


def _publish_result(
    context: JobContext[Any], result: JobResult, record: layout.RunRecord, writer: RunWriter
) -> tuple[dict[str, float], Report]:
    with writer.stage_run(context.overrides, context.config) as staging:
        write_tables(
            staging,
            record,
            predictions=result.predictions,
            splits=result.splits,
            skipped=result.skipped,
        )
        if result.model:
            result.model.save(staging / layout.MODEL)
            write_seen(staging, result.model.lineage.list_perceptual_hashes())
        if context.settings.report.gallery:
            write_gallery(staging / layout.GALLERY, result.gallery_examples, record)
        run = Run(staging)
        metrics = compute_run_metrics(run)
        report = build_run_report(run, metrics)
        charts = context.settings.report.charts
        if not charts or (charts == "auto" and context.sweep_directory):
            report = report.drop_charts()
        report.write(staging)
        write_metrics(staging, metrics)
    if result.model:
        result.model.record_location(context.output_directory / layout.MODEL)
    return metrics, report


def _saves_model(settings: JobSettings) -> bool:
    return not isinstance(settings, EvaluateSettings) or settings.calibrate
