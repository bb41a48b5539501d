"""`relage report`."""

import argparse
from datetime import datetime
from pathlib import Path

from relage.errors import RelageError


def main(arguments: list[str]) -> None:
    """Rebuild the report of a run or sweep, or write a comparison of several."""
    parser = argparse.ArgumentParser(
        "relage report",
        description="Rebuild the report of one run or sweep, or compare all the runs of several.",
    )
    parser.add_argument("directories", nargs="+", type=Path, metavar="RUN_OR_SWEEP")
    parser.add_argument("-o", "--output", type=Path, help="the output directory")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace report files that were edited since"
    )
    options = parser.parse_intermixed_args(arguments)
    directories = list(dict.fromkeys(directory.resolve() for directory in options.directories))
    comparison = Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S.%f}_comparison")
    output_directory = options.output or (directories[0] if len(directories) == 1 else comparison)
    _write_report(directories, output_directory.resolve(), options.overwrite)


def _write_report(directories: list[Path], output_directory: Path, overwrite: bool) -> None:
    from relage.reporting.run_metrics import compute_run_metrics
    from relage.reporting.run_report import build_run_report
    from relage.reporting.search_report import is_search, write_search_report
    from relage.reporting.sweep_report import write_sweep_report
    from relage.runs.reader import find_runs
    from relage.runs.writer import DirectoryWriter

    runs = list(dict.fromkeys(run for directory in directories for run in find_runs(directory)))
    is_single_run = [run.directory for run in runs] == directories[:1]
    if is_single_run and not runs[0].is_finished:
        raise RelageError(f"{directories[0]} did not finish. {runs[0].failure}")
    writer = DirectoryWriter(output_directory, overwrite=overwrite)
    if [output_directory] != directories:
        writer.require_no_run()
        writer.require_no_sweep()
    with writer.stage_report() as staging:
        if is_single_run:
            report = build_run_report(runs[0], compute_run_metrics(runs[0]))
            report.write(staging)
        elif len(directories) == 1 and is_search(runs):
            report = write_search_report(runs, staging)
        else:
            report = write_sweep_report(runs, staging)
    report.print_summary(output_directory)
