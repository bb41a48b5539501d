"""`relage train`."""

from relage.allocator import configure_allocator
from relage.commands.hydra_app import run_hydra
from relage.commands.hydra_job import HydraCommand
from relage.pipeline.context import JobContext
from relage.settings.job import TrainSettings


def run_training(context: JobContext[TrainSettings]) -> float | None:
    """Run one job, and return its validation objective for sweepers that minimize it."""
    # Imported here, so that `--help` and a mistyped option do not wait for torch.
    from relage.pipeline.job import run_job
    from relage.pipeline.train import train_job

    configure_allocator()
    return run_job(context, train_job).objective


def main(arguments: list[str]) -> None:
    """Train one model, or a sweep of them."""
    run_hydra(HydraCommand("train", TrainSettings, run_training), arguments)
