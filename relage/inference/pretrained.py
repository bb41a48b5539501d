"""The models that ship with relage.

The package holds only their heads and calibration. On first use they are joined with the backbone
and the face detector from the hub, into an ordinary model directory in the cache.
"""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from relage.cache.stage import CachedFile, Stage, StageCache
from relage.console import console
from relage.errors import RelageError
from relage.faces.yunet import fetch_detector_weights
from relage.hashing import hash_bytes, hash_file
from relage.inference.spec import ModelSpec
from relage.provenance import PACKAGE_DIRECTORY

if TYPE_CHECKING:
    from torch import nn

PACKAGED_MODELS = PACKAGE_DIRECTORY / "pretrained"
PRETRAINED_NAMES = ("pretrained", "pretrained-small")
TRAINING_DATA = "fairface"
HEADS, DESCRIPTION, LINEAGE = "heads.safetensors", "heads.json", "lineage.safetensors"


@dataclass(frozen=True, kw_only=True)
class InstallPretrainedStage(Stage):
    name = "pretrained"
    source_packages = ("nets", "inference")

    files: dict[str, CachedFile]
    detector_digest: str | None  # of RELAGE_DETECTOR; None for the hub's

    def build(self, directory: Path) -> None:
        console.print("Fetching the model's backbone and the face detector. This is done once.")
        detector = fetch_detector_weights()

        import torch
        from safetensors.torch import load_file

        from relage.inference.model import AgeModel
        from relage.inference.model_files import save_model
        from relage.inference.serialization import BACKBONE
        from relage.nets.backbone import Backbone
        from relage.nets.weights import save_weights

        description = json.loads(self.files[DESCRIPTION].path.read_bytes())
        spec = ModelSpec.model_validate(description["spec"])
        with torch.random.fork_rng(devices=[]):
            backbone, model = Backbone(spec.architecture, pretrained=True), AgeModel(spec, None)
        if hash_parameters(backbone) != description["backbone_digest"]:
            raise RelageError(
                f"The hub's weights of {spec.architecture.name} are not those that this model was "
                "trained on. Delete them from the Hugging Face cache, or upgrade relage."
            )
        model.load_state_dict(load_file(self.files[HEADS].path))
        save_weights(backbone.state_dict(), directory / BACKBONE)
        save_model(directory, model, detector)
        shutil.copyfile(self.files[LINEAGE].path, directory / LINEAGE)


def names_pretrained(run: str | os.PathLike[str]) -> bool:
    """Return whether `run` means a pretrained model. A directory of that name has precedence."""
    return os.fspath(run) in PRETRAINED_NAMES and not Path(run).is_dir()


def install_pretrained(name: str) -> Path:
    """Return the model directory for one of `PRETRAINED_NAMES`."""
    paths = [PACKAGED_MODELS / name / file for file in (HEADS, DESCRIPTION, LINEAGE)]
    stage = InstallPretrainedStage(
        files={path.name: CachedFile(path, hash_file(path)) for path in paths},
        detector_digest=hash_bytes(fetch_detector_weights())
        if os.environ.get("RELAGE_DETECTOR")
        else None,
    )
    return StageCache().get(stage)[LINEAGE].path.parent  # never closed, so never pruned in use


def hash_parameters(backbone: nn.Module) -> str:
    """Hash only the values, since their names and the file's layout depend on libraries."""
    digests = sorted(hash_bytes(each.detach().numpy().tobytes()) for each in backbone.parameters())
    return hash_bytes("".join(digests).encode())
