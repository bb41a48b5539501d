"""A backbone's initial weights, fetched once. Later stages depend on them by content."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file

from relage.cache.stage import CachedFile, Stage, StageCache
from relage.errors import RelageError
from relage.hashing import hash_file
from relage.nets.backbone import Backbone
from relage.nets.encoder import BackboneSplit, split_backbone
from relage.nets.weights import save_weights
from relage.settings.model import BackboneSpec, Tune
from relage.settings.training import BackboneSettings

BACKBONE_WEIGHTS, DIMENSIONS = "backbone.safetensors", "dimensions.json"


@dataclass(frozen=True)
class BackboneArtifact:
    architecture: BackboneSpec
    weights: CachedFile

    def load(self) -> Backbone:
        return Backbone.load(self.architecture, self.weights.path)

    def load_split(self, tune: Tune, suffix_weights: CachedFile | None = None) -> BackboneSplit:
        """Return the prefix and the suffix, the latter with `suffix_weights` if there are any."""
        split = split_backbone(self.load(), tune)
        if suffix_weights:
            split.suffix.load_state_dict(load_file(suffix_weights.path))
        return split


class FetchedBackbone(NamedTuple):
    artifact: BackboneArtifact
    embedding_dim: int  # of the main network's output
    feature_dim: int  # with the intermediate layers and the auxiliary backbones


@dataclass(frozen=True, kw_only=True)
class FetchBackboneStage(Stage):
    name = "backbone"

    architecture: BackboneSpec
    pretrained: bool
    file: str | None = field(compare=False)
    file_digest: str | None
    seed: int

    def build(self, directory: Path) -> None:
        torch.manual_seed(self.seed)
        backbone = Backbone(self.architecture, self.pretrained, self.file).eval()
        save_weights(backbone.state_dict(), directory / BACKBONE_WEIGHTS)
        pixels = torch.zeros(1, 3, self.architecture.size, self.architecture.size)
        with torch.no_grad():
            dimensions = [
                backbone.tapped.network(backbone.window(pixels)).shape[1],
                backbone(pixels).shape[1],
            ]
        (directory / DIMENSIONS).write_text(json.dumps(dimensions))


def fetch_backbone(cache: StageCache, settings: BackboneSettings, seed: int) -> FetchedBackbone:
    """Download, read or randomly initialize the backbone. Only the last depends on `seed`."""
    file = Path(settings.weights).expanduser() if settings.weights else None
    if file and not file.is_file():
        raise RelageError(f"backbone.weights={file} is not a file.")
    pretrained, architecture = settings.pretrained or bool(file), settings.get_architecture()
    stage = FetchBackboneStage(
        architecture=architecture,
        pretrained=pretrained,
        file=str(file) if file else None,
        file_digest=hash_file(file) if file else None,
        seed=0 if pretrained else seed,
    )
    outputs = cache.get(stage)
    dimensions = json.loads(outputs[DIMENSIONS].path.read_bytes())
    return FetchedBackbone(BackboneArtifact(architecture, outputs[BACKBONE_WEIGHTS]), *dimensions)
