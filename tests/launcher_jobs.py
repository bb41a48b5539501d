"""Functions that the launchers' jobs call. Importing this module does not import torch."""

import os
import signal
import time
from pathlib import Path


def wait_for_file(file):
    deadline = time.monotonic() + 100
    while not file.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill_first_job(context):
    """Job 0 is killed while job 1 runs. The others finish only after that."""
    directory, sweep_directory = context.output_directory, context.sweep_directory
    (directory / "started").touch()
    if directory.name == "0":
        wait_for_file(sweep_directory / "1" / "started")
        (directory / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    wait_for_file(sweep_directory / "0" / "killed")
    time.sleep(1)  # gives a launcher time to terminate this process, which it must not do
    (directory / "finished").touch()


def interrupt_sweep(context):
    """Every job blocks. Job 1 sends SIGINT to the sweep's process once job 0 runs."""
    directory = context.output_directory
    (directory / "pid.tmp").write_text(str(os.getpid()))
    (directory / "pid.tmp").rename(directory / "pid")
    if directory.name == "1":
        wait_for_file(context.sweep_directory / "0" / "pid")
        os.kill(int(os.environ["SWEEP_PID"]), signal.SIGINT)
    time.sleep(300)


def build_preemptible_optimizer(parameters, **options):
    """AdamW that blocks after the first checkpoint, and logs the step at which a rerun resumes."""
    import torch

    is_requeued = any(Path().glob("*.blocked"))

    def after_step(optimizer, *_):
        if is_requeued and not Path("first_resumed_step").exists():
            step = next(iter(optimizer.state.values()))["step"].item()
            Path("first_resumed_step").write_text(str(step))
        if not is_requeued and any(Path(os.environ["RELAGE_CACHE"]).glob("stages/*/last.ckpt")):
            Path(f"{os.getpid()}.blocked").touch()
            time.sleep(300)

    optimizer = torch.optim.AdamW(parameters, **options)
    optimizer.register_step_post_hook(after_step)
    return optimizer
