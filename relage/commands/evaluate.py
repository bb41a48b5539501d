"""`relage evaluate`."""

from relage.allocator import configure_allocator
from relage.commands.hydra_app import run_hydra
from relage.commands.hydra_job import HydraCommand
from relage.pipeline.context import JobContext
from relage.settings.job import EvaluateSettings


def run_evaluation(context: JobContext[EvaluateSettings]) -> None:
    """Run one job."""
    from relage.pipeline.evaluate import evaluate_job
    from relage.pipeline.job import run_job

    configure_allocator()
    run_job(context, evaluate_job)


def main(arguments: list[str]) -> None:
    """Evaluate a saved model on one data set, or on a sweep of them."""
    run_hydra(HydraCommand("evaluate", EvaluateSettings, run_evaluation), arguments)
