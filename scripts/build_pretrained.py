"""Train a pretrained model on FairFace, calibrate it, and write its files into the package.

RELAGE_DATA=DIR python scripts/build_pretrained.py pretrained
"""

import argparse
import json
import tempfile
from pathlib import Path

import relage
from relage.data.lineage import Exposure, Lineage, hash_split
from relage.inference.model_files import load_trained_state
from relage.inference.pretrained import (
    DESCRIPTION,
    HEADS,
    PACKAGED_MODELS,
    PRETRAINED_NAMES,
    hash_parameters,
)
from relage.inference.serialization import WEIGHTS, SavedModel
from relage.nets.weights import save_weights
from relage.runs.lineage_file import write_lineage

# Real ages are harder than apparent ones, so intervals that cover them hold more widely.
CALIBRATION = ["data=appa_real", "data.label=real", "split=valid", "calibration_share=0.98"]
CALIBRATION += ["data.shares.calibration=0"]  # or that split would take half of `valid`
LINEAGE = Lineage(
    {
        ("split_hash", exposure): frozenset({hash_split(f"relage.data.readers.{name}.read", split)})
        for name, split, exposure in [
            ("fairface", "train", Exposure.TRAIN),
            ("appa_real", "valid", Exposure.VALID),
        ]
    }
)


def package_model(saved: SavedModel, output_directory: Path) -> None:
    """Write all but the backbone and the detector, with the matrices in fp16."""
    assert saved.spec.refinement is None, "a DAR holds the features of its references"
    state = load_trained_state(saved.directory / WEIGHTS)
    state |= {key: value.half() for key, value in state.items() if value.ndim == 2}
    description = {
        "spec": saved.spec.model_dump(),
        "backbone_digest": hash_parameters(saved.load().prefix),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    save_weights(state, output_directory / HEADS)
    (output_directory / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
    write_lineage(LINEAGE, output_directory)
    for file in output_directory.iterdir():
        file.chmod(0o644)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PRETRAINED_NAMES)
    name, options = parser.parse_args().name, ["wandb.mode=disabled", "report.test=false"]
    with tempfile.TemporaryDirectory() as directory:
        trained, calibrated = Path(directory, "trained"), Path(directory, "calibrated")
        relage.train_model([f"experiment={name.replace('-', '_')}", *options], trained)
        relage.evaluate_model(
            [f"run={trained}", "calibrate=true", *CALIBRATION, *options], calibrated
        )
        package_model(SavedModel.open(calibrated), PACKAGED_MODELS / name)


if __name__ == "__main__":
    main()
