"""W&B logging: one run per job, by default without data about individuals or this machine."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from relage.console import console
from relage.errors import RelageError, summarize_error
from relage.evaluation.metrics import drop_fold_metrics
from relage.reporting.redaction import redact_config
from relage.reporting.report import Report
from relage.reporting.wandb_labels import make_job_labels, make_summary_labels
from relage.reporting.wandb_resume import RESUME_FILE, ResumeState
from relage.runs.reader import Run
from relage.settings.wandb import WandbSettings
from relage.training.callbacks import EPOCH_METRICS
from relage.training.metrics_log import read_metrics_log

PRIVACY_SETTINGS: dict[str, Any] = {
    "host": "private",
    "program": "relage",  # the defaults of these three are paths of the script
    "program_abspath": "relage",
    "program_relpath": "relage",
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}
CONNECT_TIMEOUT_SECONDS, FINISH_TIMEOUT_SECONDS, POLL_INTERVAL_SECONDS = 30, 120, 2
MAX_POLL_DUTY_CYCLE = 0.01  # parsing a long log holds the GIL, which the training loop needs
MAX_FOLDS_WITH_SERIES = 5  # each such fold adds dozens of charts to the dashboard
FOLD_STAGE = re.compile(r"fold(\d+)/(.+)")


class Tracker:
    """Logs to a W&B run, if it has one. An error in W&B disables logging and is not raised.

    Args:
        wandb_run: The run, or None to log nothing.
        state: What the job's attempts have logged so far. Required with `wandb_run`.
    """

    def __init__(self, wandb_run: Any = None, state: ResumeState | None = None) -> None:
        self._run, self._state = wandb_run, cast(ResumeState, state)
        self._defined_prefixes: set[str] = set()

    @contextmanager
    def poll_stage(self, stage: str, metrics_log: Path) -> Iterator[None]:
        """Log the rows of `stage` while any process appends them to the file `metrics_log`."""
        if self._run is None or not _has_series(stage):
            yield
            return
        stop = threading.Event()

        def poll_file() -> None:
            cpu_seconds = 0.0
            while not stop.wait(max(POLL_INTERVAL_SECONDS, cpu_seconds / MAX_POLL_DUTY_CYCLE)):
                with self._disable_on_error():
                    start = time.thread_time()
                    rows = read_metrics_log(metrics_log)
                    cpu_seconds = time.thread_time() - start
                    self._log_new_rows(stage, rows)
                if self._run is None:
                    return

        thread = threading.Thread(target=poll_file, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            if self._run is not None:  # a failed stage's last rows show why it failed
                with self._disable_on_error():
                    self._log_new_rows(stage, read_metrics_log(metrics_log))

    def log_stage(self, stage: str, metrics_log: Path) -> None:
        """Log the remaining rows of a finished `stage`, and for a fold its best validation MAE."""
        if self._run is None:
            return
        with self._disable_on_error():
            rows = read_metrics_log(metrics_log)
            if _has_series(stage):
                self._log_new_rows(stage, rows)
            maes = [row["valid_mae"] for row in rows if "valid_mae" in row]
            match, key = FOLD_STAGE.fullmatch(stage), f"{stage}/best"
            if match and maes and key not in self._state.row_counts:
                self._define_axes("folds", "fold", {})
                self._run.log(
                    {"folds/fold": int(match[1]), f"folds/{match[2]}_valid_mae": min(maes)}
                )
                self._state.save_row_count(key, 1)

    def log_results(self, metrics: dict[str, float], report: Report) -> None:
        """Log the final metrics, and the charts and tables of `report`."""
        if self._run is None:
            return
        from relage.reporting import wandb_media

        with self._disable_on_error():
            self._run.summary.update(drop_fold_metrics(metrics))
            wandb_media.log_report(self._run, report)

    def log_private_outputs(self, run: Run, settings: WandbSettings) -> None:
        """Log the predictions and the model of the finished `run`, if `settings` opts in."""
        if self._run is None:
            return
        from relage.reporting import wandb_media

        with self._disable_on_error():
            if settings.log_predictions:
                wandb_media.log_predictions(self._run, run)
            if settings.log_model and run.has_model:
                wandb_media.log_model(self._run, run)

    def _log_new_rows(self, stage: str, rows: list[dict[str, float]]) -> None:
        self._define_axes(stage, "step", dict.fromkeys(EPOCH_METRICS, "epoch"))
        start = self._state.row_counts.get(stage, 0)
        for row in rows[start:]:
            if "epoch" in row:
                row["epoch"] += 1  # as in reports; Lightning counts from 0
            self._run.log({f"{stage}/{name}": value for name, value in row.items()})
        if len(rows) > start:
            self._state.save_row_count(stage, len(rows))

    def _define_axes(self, prefix: str, default_axis: str, axes: dict[str, str]) -> None:
        """Set the x-axis of the metrics `<prefix>/<name>`. `axes` has the exceptions, by name."""
        if prefix not in self._defined_prefixes:
            self._defined_prefixes.add(prefix)
            for axis in dict.fromkeys([default_axis, *axes.values()]):
                self._run.define_metric(f"{prefix}/{axis}", hidden=True)
            for name, axis in ({"*": default_axis} | axes).items():
                self._run.define_metric(f"{prefix}/{name}", step_metric=f"{prefix}/{axis}")

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            console.print(f"W&B failed ({summarize_error(error)}). The job continues without it.")
            self._run = None


@contextmanager
def open_tracker(
    settings: WandbSettings,
    directory: Path,
    sweep_directory: Path | None,
    varying_overrides: dict[str, str],
    config: dict[str, Any],
    *,
    overrides: dict[str, str] | None = None,
    debug_reason: str | None = None,
) -> Iterator[Tracker]:
    """Start the W&B run of a job, or resume the run of its unfinished previous attempt.

    Args:
        settings: The `wandb` section of the config.
        directory: The job's run directory. Equal to `sweep_directory` for a sweep's summary run.
        sweep_directory: The directory of the job's sweep, which determines the W&B group.
        varying_overrides: The overrides that name the run: in a sweep, only the swept ones.
        config: The resolved config. Paths in it and in the overrides are redacted.
        overrides: All of the job's overrides. The fixed ones name the group.
        debug_reason: Why the job's metrics are not a result, if they are not.
    """
    if settings.mode == "disabled":
        yield Tracker()
        (directory / RESUME_FILE).unlink(missing_ok=True)
        return
    if directory == sweep_directory:
        labels = make_summary_labels(settings, directory)
    else:
        labels = make_job_labels(
            settings, sweep_directory, varying_overrides, overrides or {}, debug_reason
        )
    state = ResumeState(directory, config)
    run = _start_run(
        settings,
        dir=directory,
        id=state.run_id,
        notes=settings.notes,
        config=redact_config(config),
        **asdict(labels),
    )
    exit_code = 1
    try:
        yield Tracker(run, state)
        (directory / RESUME_FILE).unlink(missing_ok=True)
        exit_code = 0
    finally:
        if run:
            with suppress(Exception):
                run.finish(exit_code)


def _has_series(stage: str) -> bool:
    match = FOLD_STAGE.fullmatch(stage)
    return not match or int(match[1]) < MAX_FOLDS_WITH_SERIES


def _start_run(settings: WandbSettings, **init_arguments: Any) -> Any:
    """Return a run in `settings.mode`, else an offline run, else None."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    for mode in dict.fromkeys([settings.mode, "offline"]):
        try:
            if mode == "online" and not wandb.login(timeout=CONNECT_TIMEOUT_SECONDS):
                raise RelageError("no API key")
            wandb_settings = wandb.Settings(
                silent=mode == "offline",
                init_timeout=CONNECT_TIMEOUT_SECONDS,
                finish_timeout=FINISH_TIMEOUT_SECONDS,
                **PRIVACY_SETTINGS,
            )
            return wandb.init(
                settings.entity,
                settings.project,
                mode=mode,
                reinit="create_new",
                resume="allow",
                settings=wandb_settings,
                **init_arguments,
            )
        except Exception as error:
            console.print(
                f"W&B could not start {mode} ({summarize_error(error)}). The job continues."
            )
    return None
