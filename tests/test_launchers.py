"""Sweeps under the joblib and submitit launchers, with jobs that die or are interrupted."""

import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import launcher_jobs
import pytest
from support import (
    ESTIMATES,
    ROOT,
    SYNTHETIC,
    read_predictions,
    start_process,
    wait_for_exit,
    wait_until,
)

from relage.commands.hydra_app import run_hydra
from relage.commands.hydra_job import HydraCommand
from relage.errors import RelageError
from relage.settings.job import CheckSettings

LAUNCHERS = {
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
    "submitit": ["hydra/launcher=submitit_local"],
}
needs_proc = pytest.mark.skipif(not Path("/proc").is_dir(), reason="inspects processes in /proc")


@pytest.fixture(params=LAUNCHERS)
def run_sweep(request, tmp_path, monkeypatch):
    """Return a function that sweeps a job function over `size`, into `tmp_path`."""
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}")
    monkeypatch.setenv("SWEEP_PID", str(os.getpid()))
    # submitit waits this long for a dead job's result file.
    monkeypatch.setattr("submitit.Job._results_timeout_s", 0)

    def run_case(job_function, sizes):
        command = HydraCommand("check", CheckSettings, job_function, writes_runs=False)
        overrides = ["data=synthetic", f"size={sizes}", f"hydra.sweep.dir={tmp_path}"]
        run_hydra(command, ["-m", *LAUNCHERS[request.param], *overrides])

    return run_case


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def test_killed_job_does_not_affect_other_jobs(run_sweep, tmp_path):
    with pytest.raises(RelageError, match=r"1 of 3 jobs failed.*/0: The job was killed"):
        run_sweep(launcher_jobs.kill_first_job, "1,2,3")
    assert sorted(file.parent.name for file in tmp_path.glob("*/finished")) == ["1", "2"]


@needs_proc
def test_interrupt_stops_all_jobs(run_sweep, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    with pytest.raises(KeyboardInterrupt):
        run_sweep(launcher_jobs.interrupt_sweep, "1,2")
    pids = [int((tmp_path / name / "pid").read_text()) for name in ("0", "1")]
    wait_until(lambda: not any(map(is_running, pids)))


def test_preempted_job_is_requeued_and_resumes(demo_run, empty_cache, tmp_path):
    directory = tmp_path / "sweep"
    optimizer = "optimizer._target_=launcher_jobs.build_preemptible_optimizer"
    overrides = *LAUNCHERS["submitit"], *SYNTHETIC, optimizer, f"hydra.sweep.dir={directory}"
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    process = start_process("train", "-m", *overrides, cwd=tmp_path, env=environment)
    job_pid = int(wait_until(lambda: next(tmp_path.glob("*.blocked"), None)).stem)
    (log,) = directory.glob(".submitit/*/*_log.out")
    os.kill(job_pid, signal.SIGTERM)  # Slurm's sequence for a preemption
    wait_until(lambda: "Bypassing signal SIGTERM" in log.read_text())
    os.kill(job_pid, signal.SIGUSR2)
    assert "1 finished, 0 failed" in wait_for_exit(process)
    assert "Requeued job" in log.read_text()
    assert float((tmp_path / "first_resumed_step").read_text()) > 1
    expected = read_predictions(demo_run)[ESTIMATES]
    assert read_predictions(directory / "0")[ESTIMATES].equals(expected)


def test_slurm_script_requests_resources_and_requeueing(tmp_path, monkeypatch, run_failing_command):
    """A mock of sbatch saves the script and rejects it."""
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {shlex.quote(str(tmp_path))}/job; exit 1')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    sweep = ["launcher=slurm", "experiment=demo", "seed=0,1", f"hydra.sweep.dir={tmp_path / 's'}"]
    assert "launcher failed" in run_failing_command("train", "-m", *sweep)
    script = (tmp_path / "job").read_text()
    for option in ("gpus-per-node=2", "nodes=1", "ntasks-per-node=1", "requeue", "array=0-1"):
        assert f"#SBATCH --{option}" in script
    assert "--signal=USR2" in script
    subprocess.run(["bash", "-n", tmp_path / "job"], check=True)
