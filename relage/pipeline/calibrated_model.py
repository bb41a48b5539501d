"""A trained model with its conformal interval, and saving it as a `model/` directory."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relage.cache.stage import CachedFile
from relage.cache.storage import get_cache_directory
from relage.data.lineage import Lineage
from relage.hashing import hash_file
from relage.inference.model import AgeModel
from relage.inference.model_files import save_model
from relage.inference.serialization import BACKBONE
from relage.nets.conformal import ConformalInterval
from relage.nets.correction import PopulationCorrection
from relage.pipeline.stages.model_artifacts import ModelArtifacts
from relage.runs.lineage_file import write_lineage


@dataclass(frozen=True, kw_only=True)
class CalibratedModel:
    """Everything that a job saves under `model/`."""

    artifacts: ModelArtifacts
    correction: PopulationCorrection | None = None  # replaces that of `artifacts`
    interval: ConformalInterval | None
    level: float
    detector: bytes | None
    lineage: Lineage

    def load(self) -> AgeModel:
        """Build the model for `forward_from_prefix`."""
        model = self.artifacts.load()
        model.interval, model.correction = self.interval, self.correction or model.correction
        changes = {
            "level": self.level if self.interval else None,
            "scales_by_age": True,
            "is_adapted": model.correction is not None,
        }
        model.spec = model.spec.model_copy(update=changes)
        return model

    def save(self, directory: Path) -> None:
        """Write the model into `directory`, which may be a staging path."""
        model = self.load()
        directory.mkdir(exist_ok=True)
        if model.spec.tune != "all":
            assert self.artifacts.backbone is not None
            _link_or_copy_backbone(self.artifacts.backbone.weights, directory / BACKBONE)
        save_model(directory, model, self.detector)
        write_lineage(self.lineage, directory)

    def record_location(self, directory: Path) -> None:
        """Note the saved model's final `directory`, so that later runs can link its backbone."""
        if backbone := self.artifacts.backbone:
            _get_location_file(backbone.weights).write_bytes(os.fsencode(directory / BACKBONE))


def _link_or_copy_backbone(weights: CachedFile, target: Path) -> None:
    """Hard-link the previous run's file to save disk space. Never link the cache's file."""
    with suppress(OSError):
        target.hardlink_to(os.fsdecode(_get_location_file(weights).read_bytes()))
        if hash_file(target) != weights.digest:
            target.unlink()
    if not target.exists():
        shutil.copyfile(weights.path, target)


def _get_location_file(weights: CachedFile) -> Path:
    """Return the file that records where a run last saved `weights`."""
    return get_cache_directory() / f"last-copy-{weights.digest}"
