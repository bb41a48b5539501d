"""Reading and writing `model/lineage.safetensors`, and recovering a lineage from format 1."""

from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from relage.data.lineage import Exposure, Lineage, hash_subject
from relage.errors import RelageError
from relage.hashing import hash_bytes
from relage.runs.layout import LINEAGE, MODEL
from relage.runs.reader import Run, read_seen


def write_lineage(lineage: Lineage, model_directory: Path) -> None:
    """Write a `[count, bytes]` tensor per hash column and exposure, and a digest of them all."""
    tensors: dict[str, np.ndarray] = {
        f"{column}.{exposure.name.lower()}": np.array(
            [list(bytes.fromhex(value)) for value in sorted(values)], np.uint8
        )
        for (column, exposure), values in lineage.hashes.items()
        if values
    }
    tensors["is_complete"] = np.array([lineage.is_complete])
    save_file(tensors | {"digest": _compute_digest(tensors)}, model_directory / LINEAGE)


def read_lineage(model_directory: Path, format_version: int) -> Lineage:
    """Return all that a saved model knows about the samples that shaped it."""
    if format_version == 1:
        return _recover_lineage(model_directory)
    file = model_directory / LINEAGE
    try:
        tensors = load_file(file)
        if not np.array_equal(tensors.pop("digest"), _compute_digest(tensors)):
            raise ValueError("wrong digest")
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise RelageError(f"{file} is missing, truncated or damaged. Copy it again.") from error
    is_complete, hashes = tensors.pop("is_complete").item(), {}
    for key, rows in tensors.items():
        column, _, exposure = key.partition(".")
        hashes[column, Exposure[exposure.upper()]] = frozenset(row.tobytes().hex() for row in rows)
    return Lineage(hashes, is_complete)


def _compute_digest(tensors: dict[str, np.ndarray]) -> np.ndarray:
    content = b"".join(key.encode() + tensors[key].tobytes() for key in sorted(tensors))
    return np.frombuffer(bytes.fromhex(hash_bytes(content)), np.uint8)


def _recover_lineage(model_directory: Path) -> Lineage:
    """Format 1 lists fingerprints in `seen.txt`, and its own subjects in `splits.csv`."""
    run = Run(model_directory.parent)
    if model_directory.name != MODEL or (fingerprints := read_seen(run.directory)) is None:
        return Lineage(is_complete=False)
    samples = run.splits.query("fold == 0 and split in ['train', 'valid', 'calibration']")
    seen, listed = set(fingerprints), set(samples["fingerprint"])
    reader = run.config["data"]["reader"]["_target_"]
    subject_hashes = samples["subject"].map(lambda name: hash_subject(name, reader), "ignore")
    # An ancestor's samples are listed without their splits, and may include any of this run's.
    inherited = seen if run.config.get("init_from") else seen - listed
    return (
        Lineage()
        .add_samples(samples[["split", "fingerprint"]].assign(subject_hash=subject_hashes))
        .add_samples(pd.DataFrame({"split": "train", "fingerprint": list(inherited)}))
    )
