"""Cached weight files of an `AgeModel`, one per submodule. Only this module spells key prefixes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file, save_file

from relage.cache.stage import CachedFile, Stage, StageCache
from relage.inference.model import AgeModel
from relage.inference.model_files import load_trained_state
from relage.inference.serialization import BACKBONE, WEIGHTS, SavedModel
from relage.inference.spec import ModelSpec
from relage.nets.backbone import Backbone
from relage.nets.encoder import split_backbone
from relage.nets.weights import save_weights
from relage.pipeline.stages.backbone import BackboneArtifact

MEMBER_PREFIX, ROUND_PREFIX = "members.{}.", "refiner.rounds.{}."


@dataclass(frozen=True, kw_only=True)
class NetworkWeights:
    """The weights of an `EncoderWithHead`."""

    suffix: CachedFile | None = None  # None: the backbone's initial weights
    net: CachedFile | None = None  # None: not trained yet


class RoundWeights(NamedTuple):
    network: NetworkWeights
    reference_embeddings: CachedFile


@dataclass(frozen=True, kw_only=True)
class ModelArtifacts:
    spec: ModelSpec
    backbone: BackboneArtifact | None  # None for a saved model with tune=all
    members: tuple[NetworkWeights, ...] = ()
    novelty: CachedFile | None = None
    bank: CachedFile | None = None
    identity: NetworkWeights | None = None
    rounds: tuple[RoundWeights, ...] = ()
    saved_weights: CachedFile | None = None  # of a saved model, in place of the other files

    @classmethod
    def from_saved(cls, saved: SavedModel) -> ModelArtifacts:
        weights = saved.get_file(BACKBONE)
        backbone = BackboneArtifact(saved.spec.architecture, weights) if weights else None
        return cls(spec=saved.spec, backbone=backbone, saved_weights=saved.get_file(WEIGHTS))

    def update_spec(self, **changes: Any) -> ModelArtifacts:
        return replace(self, spec=self.spec.model_copy(update=changes))

    def replace_members(self, members: tuple[NetworkWeights, ...]) -> ModelArtifacts:
        return replace(self.update_spec(members=len(members)), members=members)

    def load(self) -> AgeModel:
        """Build the model for `forward_from_prefix`. A missing or unexpected tensor is an error."""
        backbone = None
        if self.spec.tune != 0:
            spec = self.spec.architecture
            backbone = self.backbone.load() if self.backbone else Backbone.load(spec, None)
        model = AgeModel(self.spec, backbone)
        state = model.prefix.state_dict(prefix="prefix.")
        for prefix, network in self._list_networks():
            if network.suffix is None:
                state |= model.get_submodule(f"{prefix}suffix").state_dict(
                    prefix=f"{prefix}suffix."
                )
        for prefix, file in self._list_files():
            if file:
                state |= {
                    prefix + key: value for key, value in load_trained_state(file.path).items()
                }
        model.load_state_dict(state)
        return model.eval()

    def _list_networks(self) -> Iterator[tuple[str, NetworkWeights]]:
        for index, member in enumerate(self.members):
            yield MEMBER_PREFIX.format(index), member
        if self.identity:
            yield "refiner.identity.", self.identity
        for index, (network, _) in enumerate(self.rounds):
            yield ROUND_PREFIX.format(index), network

    def _list_files(self) -> Iterator[tuple[str, CachedFile | None]]:
        yield from {
            "": self.saved_weights,
            "novelty.": self.novelty,
            "refiner.bank.": self.bank,
        }.items()
        for prefix, network in self._list_networks():
            yield from {f"{prefix}suffix.": network.suffix, f"{prefix}net.": network.net}.items()
        for index, (_, reference_embeddings) in enumerate(self.rounds):
            yield ROUND_PREFIX.format(index), reference_embeddings


@dataclass(frozen=True)
class SplitCheckpointStage(Stage):
    """Writes `<prefix>safetensors` for each key prefix that occurs in a weights file."""

    name = "split"

    weights: CachedFile
    prefixes: list[str]

    def build(self, directory: Path) -> None:
        state = load_file(self.weights.path)
        for prefix in self.prefixes:
            if part := {
                k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)
            }:
                save_file(part, directory / f"{prefix}safetensors")


def split_saved_weights(
    model: ModelArtifacts, cache: StageCache
) -> tuple[tuple[NetworkWeights, ...], NetworkWeights]:
    """Return the weights of a saved model's BAR members, and of its first DAR round."""
    assert model.saved_weights is not None
    prefixes = [*map(MEMBER_PREFIX.format, range(model.spec.members)), ROUND_PREFIX.format(0)]
    parts = [prefix + part for prefix in prefixes for part in ("suffix.", "net.")]
    files = cache.get(SplitCheckpointStage(model.saved_weights, parts))
    *members, first_round = (
        NetworkWeights(
            suffix=files.get(f"{prefix}suffix.safetensors"),
            net=files.get(f"{prefix}net.safetensors"),
        )
        for prefix in prefixes
    )
    return tuple(members), first_round


@dataclass(frozen=True)
class MergeBackboneStage(Stage):
    """Writes a whole backbone, from a saved model's frozen weights and one trained suffix."""

    name = "merge"

    spec: ModelSpec
    frozen: BackboneArtifact | None  # None with tune=all
    suffix: CachedFile

    def build(self, directory: Path) -> None:
        backbone = (
            self.frozen.load() if self.frozen else Backbone.load(self.spec.architecture, None)
        )
        split_backbone(backbone, self.spec.tune).suffix.load_state_dict(load_file(self.suffix.path))
        save_weights(backbone.state_dict(), directory / BACKBONE)


def merge_backbone(
    model: ModelArtifacts, suffix: CachedFile | None, cache: StageCache
) -> BackboneArtifact | None:
    """Return the backbone of `model` with the weights of `suffix`, to be split at any block."""
    if suffix is None:
        return model.backbone
    outputs = cache.get(MergeBackboneStage(model.spec, model.backbone, suffix))
    return BackboneArtifact(model.spec.architecture, outputs[BACKBONE])
