"""`relage check`."""

from relage.commands.hydra_app import run_hydra
from relage.commands.hydra_job import HydraCommand
from relage.pipeline.context import JobContext
from relage.settings.job import CheckSettings


def run_check(context: JobContext[CheckSettings]) -> None:
    """Audit one data set."""
    from relage.pipeline.check import check_dataset

    check_dataset(context)


def main(arguments: list[str]) -> None:
    """Audit one data set, or a sweep of them."""
    run_hydra(HydraCommand("check", CheckSettings, run_check, writes_runs=False), arguments)
