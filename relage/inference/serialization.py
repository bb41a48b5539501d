"""The format of a run's `model/` directory: JSON and safetensors, with no pickle.

model.json            the format version, the spec, and digests of the spec and of each file
weights.safetensors   all trained and calibrated tensors, and the face detector
backbone.safetensors  the frozen backbone; absent with backbone.tune=all
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import safe_open

from relage.cache.stage import CachedFile
from relage.errors import RelageError, summarize_error
from relage.hashing import hash_bytes, hash_file
from relage.inference.pretrained import PRETRAINED_NAMES, install_pretrained, names_pretrained
from relage.inference.spec import ModelSpec
from relage.inference.trust import check_builtin_targets
from relage.nets.age_range import AgeRange, compute_age_range, infer_age_range, restrict_age_range
from relage.settings.base import parse_settings

if TYPE_CHECKING:  # torch and pandas are imported on demand, so that a prediction starts quickly
    from relage.inference.model import AgeModel

FORMAT_VERSION = 2
DESCRIPTION, WEIGHTS, BACKBONE = "model.json", "weights.safetensors", "backbone.safetensors"
DETECTOR_KEY = "detector"


def write_description(directory: Path, spec: ModelSpec) -> None:
    """Write `model.json` for the weight files in `directory`."""
    spec_values = spec.model_dump()
    description = {
        "format_version": FORMAT_VERSION,
        "spec": spec_values,
        "spec_digest": _hash_spec(spec_values),
        "digests": {name: hash_file(directory / name) for name in _list_files(spec)},
    }
    (directory / DESCRIPTION).write_text(json.dumps(description, indent=2))


@dataclass(frozen=True)
class SavedModel:
    """A verified `model/` directory."""

    directory: Path
    spec: ModelSpec
    digests: dict[str, str]  # by file name
    format_version: int

    @classmethod
    def open(cls, run: str | os.PathLike[str], trust_code: bool = False) -> SavedModel:
        """Parse and verify a model.

        Args:
            run: A run directory or its `model/`, or else the name of a pretrained model.
            trust_code: Whether the model may import a head, uncertainty method or backbone from
                outside relage.
        """
        directory = find_model_directory(run)
        file = directory / DESCRIPTION
        try:
            description = json.loads(file.read_bytes())
            format_version = _parse_format_version(description["format_version"])
            spec = parse_settings(ModelSpec, description["spec"])
            digests = {name: description["digests"][name] for name in _list_files(spec)}
        except RelageError as error:
            raise RelageError(f"{file}: {error}") from error
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise RelageError(f"{file} is damaged. Copy it again.") from error
        if not trust_code:
            check_builtin_targets(spec)
        for name, digest in digests.items():
            if not (directory / name).is_file() or hash_file(directory / name) != digest:
                raise RelageError(
                    f"{directory / name} is missing, truncated or damaged. Copy it again."
                )
        saved = cls(directory, spec, digests, format_version)
        if description.get("spec_digest") != _hash_spec(description["spec"]):
            saved._verify_spec()  # edited, or of format 1, which has no such digest
        if format_version == 1:
            defaults = {"age_range": saved._infer_age_range(), "scales_by_quality": False}
            spec = spec.model_copy(update=defaults)
        return replace(saved, spec=spec)

    def read_detector_weights(self) -> bytes | None:
        """Return the face detector's ONNX file, or None for a model of unaligned images."""
        weights = self._read_array(DETECTOR_KEY)
        return None if weights is None else weights.tobytes()

    def load(self) -> AgeModel:
        """Build the model in evaluation mode, on the CPU."""
        from relage.inference.model_files import load_model

        return load_model(self)

    def get_file(self, name: str) -> CachedFile | None:
        """Return a weights file as a stage's input, or None if this model has no such file."""
        return (
            CachedFile(self.directory / name, self.digests[name]) if name in self.digests else None
        )

    def compute_digest(self) -> str:
        """Return a hash of all that determines the model's outputs."""
        return _hash_spec(self.spec.model_dump() | self.digests)

    def _verify_spec(self) -> None:
        """Load the weights and run one forward pass, which fails if the spec does not fit them."""
        import torch

        size = self.spec.architecture.size
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                self.load()(torch.zeros(1, size, size, 3, dtype=torch.uint8))
        except Exception as error:
            raise RelageError(
                f"{self.directory / DESCRIPTION} does not describe a model that loads with these "
                f"weights ({summarize_error(error):.200}). If it was edited, restore the original."
            ) from error

    def _infer_age_range(self) -> AgeRange | None:
        """Recover the range for format 1: from the run's splits, the bank or the quantiles."""
        from relage.csv_io import read_csv

        train_ages, calibration_ages = self._read_array("refiner.bank.ages"), np.empty(0)
        with suppress(OSError, ValueError, KeyError):  # the model may have been copied alone
            splits = read_csv(self.directory.parent / "splits.csv").query("fold == 0")
            ages = {split: rows["age"].to_numpy() for split, rows in splits.groupby("split")}
            train_ages = ages.get("train", train_ages)
            calibration_ages = ages.get("calibration", calibration_ages)
        if train_ages is not None:
            return compute_age_range(train_ages, calibration_ages)
        if len(calibration_ages):  # a run of `evaluate calibrate=true`
            return restrict_age_range(None, calibration_ages)
        quantiles = self._read_array("interval.quantiles")
        return None if quantiles is None else infer_age_range(quantiles)

    def _read_array(self, key: str) -> np.ndarray | None:
        with safe_open(self.directory / WEIGHTS, "numpy") as file:
            return file.get_tensor(key) if key in file.keys() else None  # noqa: SIM118


def find_model_directory(run: str | os.PathLike[str]) -> Path:
    """Return the directory that holds `model.json`: `run` itself, or its `model/`."""
    directory = Path(run).expanduser().absolute()
    for candidate in (directory, directory / "model"):
        if (candidate / DESCRIPTION).is_file():
            return candidate
    if names_pretrained(run):
        return install_pretrained(str(run))
    hint = "The directory hides the built-in model. " if os.fspath(run) in PRETRAINED_NAMES else ""
    raise RelageError(
        f"{run} holds no model. {hint}Pass a finished run's directory, its model/, or one of "
        f"{', '.join(PRETRAINED_NAMES)}."
    )


def _parse_format_version(version: Any) -> int:
    if version > FORMAT_VERSION:
        raise RelageError(
            f"it has model format {version}, and this relage reads up to {FORMAT_VERSION}. "
            "Upgrade relage."
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"format_version={version}")
    return int(version)


def _list_files(spec: ModelSpec) -> list[str]:
    return [WEIGHTS] if spec.tune == "all" else [WEIGHTS, BACKBONE]


def _hash_spec(spec_values: dict[str, Any]) -> str:
    return hash_bytes(json.dumps(spec_values, sort_keys=True).encode())
