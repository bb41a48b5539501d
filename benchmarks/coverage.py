"""Coverage by age band over random splits of a data set's non-test samples.

python -m benchmarks.coverage data=appa_real dar.rounds=0
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from relage import train_model
from relage.csv_io import write_csv
from relage.data.splits import sample_groups
from relage.evaluation.calibration import compute_coverage_by_band

SPLIT_COUNT, TEST_FRACTION, LOW_COVERAGE = 20, 0.2, 85


def main(overrides: list[str], directory: Path) -> None:
    overrides = [*overrides, "wandb.mode=disabled", "report.gallery=false"]
    splits = train_model([*overrides, "report.test=false"], directory / "given").splits
    samples, bands, totals = splits.query("split not in ['test', 'unused']"), [], []
    for seed in range(SPLIT_COUNT):
        rng, file = np.random.default_rng(seed), directory / f"{seed}.csv"
        is_test = sample_groups(samples["group"].to_numpy(), TEST_FRACTION * len(samples), rng)
        write_csv(samples[["path"]].assign(split=np.where(is_test, "test", "train")), file)
        run = train_model(
            [*overrides, f"data.split_file={file}", f"seed={seed}"], directory / "runs" / str(seed)
        )
        bands.append(compute_coverage_by_band(run.test, run.record.age_range))
        totals.append({name: run.metrics[f"test/{name}"] for name in ("mae", "coverage", "width")})
    table = pd.concat(bands).assign(low_count=lambda rows: rows["coverage %"] < LOW_COVERAGE)
    columns = {"samples": "mean", "coverage %": "mean", "low_count": "sum", "mean width": "mean"}
    print(table.groupby("age band").agg(columns).round(1))
    print(pd.DataFrame(totals).mean().round(3).to_string())


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(sys.argv[1:], Path(name))
