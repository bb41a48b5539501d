"""One process per device, started only for a stage that has to be computed.

Lightning's launcher would run the whole command again, so under `--multirun` each rank would run
the whole sweep. torch's `elastic_launch` replaces the process's signal handlers, which breaks
`nohup` and Slurm's requeueing. Here only the parent receives signals, and ranks end with it.
"""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch.distributed import TCPStore

from relage.allocator import configure_allocator
from relage.errors import RelageError, format_user_error

LOCALHOST = "127.0.0.1"
EXIT_TIMEOUT_SECONDS = 30
# A terminal or a scheduler sends these to every process of a job.
JOB_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


def run_on_ranks(world_size: int, label: str, work: Callable[..., None], *args: Any) -> None:
    """Call `work(rank, *args)` for each rank, and wait for all of them.

    Args:
        world_size: The number of ranks. A single rank runs in this process.
        label: Names the stage in error messages.
        work: Must be picklable, as must `args`.
    """
    if world_size == 1:
        work(0, *args)
        return
    if multiprocessing.get_start_method(allow_none=True) == "loky":  # unknown to a child
        multiprocessing.set_start_method("spawn", force=True)
    store = TCPStore(LOCALHOST, 0, is_master=True, wait_for_workers=False)
    thread_count = max(1, torch.get_num_threads() // world_size)
    context, processes, connections = multiprocessing.get_context("spawn"), [], []
    try:
        for rank in range(world_size):
            connection, child_connection = context.Pipe()
            environment = _make_environment(rank, world_size, store.port)
            process = context.Process(
                target=_run_rank, args=(child_connection, environment, thread_count)
            )
            with child_connection, _block_job_signals():
                process.start()
                processes.append(process)
            connections.append(connection)
        for connection in connections:  # only now, so that the ranks import torch in parallel
            with suppress(ConnectionError):  # reported below, with the exit code
                connection.send((work, args))
        _wait_for_ranks(processes, connections, label)
    finally:
        for process in processes:
            process.kill()
            process.join()


def _make_environment(rank: int, world_size: int, port: int) -> dict[str, str]:
    """The variables of `torchrun`, which Lightning and `init_process_group` read."""
    variables = {
        "MASTER_ADDR": LOCALHOST,
        "MASTER_PORT": port,
        "TORCHELASTIC_USE_AGENT_STORE": True,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "RANK": rank,
        "LOCAL_RANK": rank,
        "GROUP_RANK": 0,
        "WORLD_SIZE": world_size,
    }
    return {name: str(value) for name, value in variables.items()}


@contextmanager
def _block_job_signals() -> Iterator[None]:
    """A child inherits the mask for its whole life. The parent gets pending signals afterwards."""
    resource_tracker.ensure_running()  # starting it changes the mask
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _wait_for_ranks(
    processes: Sequence[BaseProcess], connections: list[Connection], label: str
) -> None:
    pending: dict[Any, int] = {connection: rank for rank, connection in enumerate(connections)}
    while pending:
        ranks = [pending.pop(connection) for connection in wait(pending)]
        errors = [_receive_error(connections[rank], processes[rank], rank, label) for rank in ranks]
        if failures := [error for error in errors if error]:
            # A rank that dies makes the others fail with a less useful communication error.
            raise max(failures, key=lambda error: isinstance(error, RelageError))
    for process in processes:
        process.join(EXIT_TIMEOUT_SECONDS)


def _receive_error(
    connection: Connection, process: BaseProcess, rank: int, label: str
) -> Exception | None:
    try:
        return connection.recv()
    except EOFError, ConnectionError:
        process.join()
        return RelageError(
            f"Rank {rank} of stage '{label}' exited with code {process.exitcode}. "
            "Rerun the command to resume."
        )


def _run_rank(connection: Connection, environment: dict[str, str], thread_count: int) -> None:
    """Send None on success, and otherwise an error that any launcher can pickle."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ.update(environment)
    torch.set_num_threads(thread_count)
    rank = int(environment["RANK"])
    try:
        work, args = connection.recv()
        configure_allocator()
        work(rank, *args)
    except Exception as error:
        message = format_user_error(error)
        trace = f"Rank {rank} failed:\n{traceback.format_exc()}"
        connection.send(RelageError(message) if message else RuntimeError(trace))
    else:
        connection.send(None)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
