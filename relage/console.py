"""Messages and progress bars. They go to standard error; standard output is for data."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Markup is off so that brackets in file names are printed literally.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_INTERVAL_SECONDS = 30


@contextmanager
def show_progress(
    label: str, total: int | None, enabled: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield a function that advances a progress bar by a number of steps, with a status text.

    Outside a terminal, the progress is printed as one line every `LOG_INTERVAL_SECONDS`.

    Args:
        label: The text before the bar.
        total: The number of steps, or None if it is unknown.
        enabled: Whether to display anything. Ranks other than 0 never do.
    """
    enabled &= os.environ.get("LOCAL_RANK", "0") == "0"
    bar = Progress(
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal and enabled),
    )
    task = bar.add_task(label, total=total, status="")
    last_log_time = time.monotonic()

    def advance(step_count: int, status: str | None = None) -> None:
        nonlocal last_log_time
        bar.advance(task, step_count)
        if status:
            bar.update(task, status=status)
        is_due = time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS
        if is_due and enabled and bar.disable:
            count, status = bar.tasks[0].completed, bar.tasks[0].fields["status"]
            console.print(f"{label}: {count:.0f}/{total or '?'} {status}".rstrip())
            last_log_time = time.monotonic()

    with bar:
        yield advance
