"""What training starts from: a pretrained backbone, or the model of `init_from`."""

from dataclasses import dataclass, field, replace

from relage.cache.stage import StageCache
from relage.errors import RelageError
from relage.inference.serialization import SavedModel
from relage.inference.spec import ModelSpec
from relage.pipeline.stages.backbone import fetch_backbone
from relage.pipeline.stages.model_artifacts import (
    ModelArtifacts,
    NetworkWeights,
    merge_backbone,
    split_saved_weights,
)
from relage.settings.job import TrainSettings
from relage.settings.model import RegressorSpec


@dataclass(frozen=True, kw_only=True)
class InitialModel:
    artifacts: ModelArtifacts  # the spec and the backbone
    members: tuple[NetworkWeights, ...]  # repeated, if the new model has more
    first_round: NetworkWeights = field(default_factory=NetworkWeights)


def make_initial_model(
    settings: TrainSettings, saved: SavedModel | None, cache: StageCache
) -> InitialModel:
    """Return the configured model, with all the weights of `saved` that fit it."""
    if saved:
        return _inherit_weights(settings, saved, cache)
    backbone = fetch_backbone(cache, settings.backbone, settings.seed)
    spec = _make_spec(settings, backbone.embedding_dim, backbone.feature_dim)
    artifacts = ModelArtifacts(spec=spec, backbone=backbone.artifact)
    return InitialModel(artifacts=artifacts, members=(NetworkWeights(),))


def _make_spec(settings: TrainSettings, embedding_dim: int, feature_dim: int) -> ModelSpec:
    bar = settings.bar
    return ModelSpec(
        architecture=settings.backbone.get_architecture(),
        tune=settings.backbone.tune,
        embedding_width=embedding_dim,
        feature_width=feature_dim,
        views=bar.views,
        members=bar.members,
        regressor=RegressorSpec(
            trunk=bar.trunk, head=settings.head, uncertainty=settings.uncertainty
        ),
    )


def _inherit_weights(settings: TrainSettings, saved: SavedModel, cache: StageCache) -> InitialModel:
    spec = _make_spec(settings, saved.spec.embedding_width, saved.spec.feature_width)
    for key, value in spec.architecture:
        if value != (saved_value := getattr(saved.spec.architecture, key)):
            raise RelageError(
                f"init_from: backbone.{key} is {saved_value} in {saved.directory}, but {value} in "
                "this config. The backbone's architecture can't change."
            )
    source = ModelArtifacts.from_saved(saved)
    members, first_round = split_saved_weights(source, cache)
    backbone = merge_backbone(source, members[0].suffix, cache)
    if spec.tune != saved.spec.tune:  # every member starts from the first one's backbone
        members = (replace(members[0], suffix=None),)
    if spec.regressor != saved.spec.regressor:
        members = tuple(replace(member, net=None) for member in members)
    if not (saved.spec.refinement and saved.spec.refinement.pair == settings.dar.net):
        first_round = NetworkWeights()
    return InitialModel(
        artifacts=ModelArtifacts(spec=spec, backbone=backbone),
        members=members,
        first_round=first_round,
    )
