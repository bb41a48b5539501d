"""`relage check`: read and align a data set as training would, and report its problems."""

from relage.cache.stage import StageCache
from relage.csv_io import write_csv
from relage.data.audit import find_problems
from relage.data.splits import make_folds
from relage.errors import RelageError
from relage.faces.yunet import fetch_detector_weights
from relage.pipeline.context import JobContext
from relage.pipeline.manifest import build_manifest, read_dataset
from relage.reporting.data_report import build_data_report
from relage.runs.layout import PROBLEMS
from relage.runs.writer import DirectoryWriter
from relage.settings.job import CheckSettings


def check_dataset(context: JobContext[CheckSettings]) -> None:
    """Write the report and `problems.csv`. Raise `RelageError` afterward if splitting fails."""
    check_report_directory(context)
    settings, directory = context.settings, context.output_directory
    dataset = read_dataset(settings.data)
    detector = fetch_detector_weights() if settings.data.align else None
    with StageCache() as cache:
        manifest = build_manifest(cache, settings.data, settings.size, detector, dataset)
    samples, split_error = manifest.samples.rename(columns={"split": "given_split"}), None
    try:
        samples["split"] = make_folds(manifest.samples, settings.data, cross_fits=True)[0].splits
    except RelageError as error:
        samples["split"], split_error = samples["given_split"].fillna("train"), error
    problems = find_problems(samples, manifest.skipped)
    report = build_data_report(samples, manifest.attributes, problems, settings)
    with DirectoryWriter(directory, context.list_inputs()).stage_report() as staging:
        write_csv(problems, staging / PROBLEMS)
        report.write(staging)
    report.print_summary(directory)
    if split_error:
        raise split_error


def check_report_directory(context: JobContext[CheckSettings]) -> None:
    """Raise `RelageError` if the report may not be written into the output directory."""
    writer = DirectoryWriter(context.output_directory, context.list_inputs())
    writer.require_no_run()
    writer.require_no_sweep()
    writer.check_ownership(PROBLEMS)
