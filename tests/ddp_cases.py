"""Functions that ranks run. Ranks are spawned, so they must be able to import them."""

import os
import signal

import torch
from support import make_optimization
from task_cases import DAR_LOSS, make_task, make_task_datamodule
from torch import nn

from relage.hardware import Hardware
from relage.tasks.dar import DarTask
from relage.training.trainer import FitOptions, fit_task


def run_one_dar_step(rank, directory, devices, accelerator="cpu"):
    """One SGD step on 15 samples, so that the change of the weights is the gradient."""
    torch.manual_seed(0)
    loss = DAR_LOSS | {"distance": "squared", "mean": 1, "variance": 1}
    task = make_task(DarTask, loss=loss, optimization=make_optimization(0.01, "torch.optim.SGD"))
    task.model.suffix = nn.Linear(4, 4)
    task.model.net.code = nn.Identity()  # on CPUs, batch norm is not synchronized
    initial_weights = nn.utils.parameters_to_vector(task.parameters()).detach()
    datamodule = make_task_datamodule(directory / f"data{rank}", (15, 11, 1), uses_bank=True)

    def save_update_and_bank():
        update = nn.utils.parameters_to_vector(task.parameters()).detach().cpu() - initial_weights
        torch.save((update, task.encode_references(datamodule).cpu()), directory / f"rank{rank}.pt")

    hardware = Hardware(accelerator, devices)
    options = FitOptions(label="test", directory=directory, hardware=hardware, epochs=1)
    fit_task(task, datamodule, options, save_update_and_bank)


def send_job_signals(rank):
    """As a closed terminal or a Slurm preemption does, signal both the ranks and their parent."""
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR2):
        os.kill(os.getpid(), number)
        os.kill(os.getppid(), number)
