"""What int8 costs: one model on the same faces, in int8 and in fp32.

python -m benchmarks.precision run=RUN data=appa_real split=test
"""

import sys
import tempfile
from pathlib import Path

import relage
from relage.evaluation.bootstrap import bootstrap_mean


def main(overrides: list[str]) -> None:
    job = [*overrides, "wandb.mode=disabled", "report.charts=false", "trainer.accelerator=cpu"]
    with tempfile.TemporaryDirectory() as directory:
        int8, fp32 = (
            relage.evaluate_model(
                [*job, f"trainer.precision={name}"], Path(directory, name)
            ).predictions
            for name in ("int8", "fp32")
        )
    for name, rows in (("int8", int8), ("fp32", fp32)):
        coverage = rows["age"].between(rows["lower"], rows["upper"]).mean()
        mae = (rows["estimate"] - rows["age"]).abs().mean()
        print(f"{name}: MAE {mae:.3f}, coverage {coverage:.1%}")
    changes = (int8["estimate"] - int8["age"]).abs() - (fp32["estimate"] - fp32["age"]).abs()
    change = bootstrap_mean(changes, int8["group"])
    shifts = (int8["estimate"] - fp32["estimate"]).abs()
    print(f"Change of MAE: {change.mean:+.3f} [{change.low:+.3f}, {change.high:+.3f}]")
    print(f"Shift of an estimate: mean {shifts.mean():.2f}, maximum {shifts.max():.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
