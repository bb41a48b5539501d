"""A DAR against its BAR, and against that BAR continued on the DAR's schedule.

python -m benchmarks.longer_bar OUTPUT_DIRECTORY RUN...
"""

import sys
from pathlib import Path

import numpy as np

from relage import train_model
from relage.evaluation.comparison import compare_paired_errors
from relage.runs.reader import Run

SEED_OFFSET = 1000  # or the continued BAR would repeat its first epochs' batches


def continue_bar(run: Run, directory: Path) -> Run:
    schedule, seed = run.config["dar"]["schedule"], run.config["seed"]
    overrides = [f"bar.phases.all.{key}={schedule[key]}" for key in ("epochs", "lr", "batch_size")]
    overrides += [f"repeat={run.directory}", f"init_from={run.directory}", "dar.rounds=0"]
    return train_model([*overrides, f"seed={seed + SEED_OFFSET}"], directory / str(seed))


def main(directory: Path, runs: list[Run]) -> None:
    tests = [run.test.set_index("path") for run in runs]
    continued = [continue_bar(run, directory).test.set_index("path") for run in runs]
    estimates = {
        "BAR and DAR": [test["estimate"] for test in tests],
        "BAR": [test["bar_estimate"] for test in tests],
        "Continued BAR": [test["estimate"] for test in continued],
    }
    samples = continued[0]  # without any that the lineage matches to the source model
    ages = samples["age"]
    errors = {
        name: np.array([(column[ages.index] - ages).abs() for column in columns])
        for name, columns in estimates.items()
    }
    for name, values in errors.items():
        mean, low, high, verdict = compare_paired_errors(
            values - errors["BAR and DAR"], samples["group"]
        )
        mae = f"{values.mean():.2f} ± {values.mean(1).std(ddof=1):.2f}"
        print(f"{name}: {mae}, {mean:+.2f} [{low:.2f}, {high:.2f}] {verdict}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Run(Path(name)) for name in sys.argv[2:]])
