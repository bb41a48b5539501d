"""The end of a sweep: its report and its summary run in W&B."""

from relage.reporting.search_report import SearchReport, is_search, write_search_report
from relage.reporting.sweep_report import write_sweep_report
from relage.reporting.wandb_tracker import open_tracker
from relage.runs.reader import find_runs
from relage.runs.writer import SweepWriter
from relage.settings.wandb import WandbSettings


def report_sweep(writer: SweepWriter, wandb_settings: WandbSettings | None) -> None:
    """Write, log and print the report on the jobs of the sweep in `writer.directory`.

    Args:
        writer: The writer of the sweep directory.
        wandb_settings: None if no job had valid settings, in which case nothing is logged.
    """
    directory = writer.directory
    runs = find_runs(directory)
    with writer.stage_report() as staging:
        report = (write_search_report if is_search(runs) else write_sweep_report)(runs, staging)
    metrics: dict[str, float] = {
        "jobs": len(runs),
        "failed_jobs": sum(not run.is_finished for run in runs),
    }
    if isinstance(report, SearchReport) and report.best_objective is not None:
        metrics["best_objective"] = report.best_objective
    if wandb_settings:
        with open_tracker(wandb_settings, directory, directory, {}, {}) as tracker:
            tracker.log_results(metrics, report)
    report.print_summary(directory)
