"""Training the baseline age regressor (BAR) of one fold: each member, phase by phase."""

from dataclasses import replace

from relage.errors import RelageError
from relage.hashing import derive_seed
from relage.pipeline.fold_context import FoldContext
from relage.pipeline.stages.bar import FitBarStage
from relage.pipeline.stages.fit import NET, SUFFIX
from relage.pipeline.stages.model_artifacts import ModelArtifacts, NetworkWeights
from relage.pipeline.stages.novelty import NOVELTY, FitNoveltyStage
from relage.settings.job import TrainSettings

NOVELTY_SAMPLE_COUNT = 400  # of each of train and valid


def train_baseline(context: FoldContext) -> ModelArtifacts:
    """Return a complete model without a DAR."""
    members = tuple(_train_member(context, index) for index in range(_count_members(context)))
    model, store = context.initial.artifacts, context.store
    assert store.backbone is not None
    stage = FitNoveltyStage(
        prefix_outputs=store.get_prefix_outputs(model.spec.views),
        backbone=store.backbone,
        tune=store.tune,
        suffix_weights=members[0].suffix,
        train_rows=context.splits["train"].rows[:NOVELTY_SAMPLE_COUNT],
        valid_rows=context.splits["valid"].rows[:NOVELTY_SAMPLE_COUNT],
        precision=store.hardware.precision,
        hardware=store.hardware,
    )
    return replace(model.replace_members(members), novelty=store.cache.get(stage)[NOVELTY])


def list_phases(settings: TrainSettings) -> list[str]:
    """Return the names of the phases that train, in order."""
    phases = [name for name, schedule in settings.bar.phases if schedule.epochs]
    phases = [name for name in phases if name != "all" or settings.backbone.tune != 0]
    if not set(phases) - {"mean"}:
        raise RelageError(
            "The BAR would not be trained. Set bar.phases.both.epochs, or "
            "bar.phases.all.epochs together with backbone.tune."
        )
    return phases


def make_bar_stage(
    context: FoldContext, member_index: int, phase: str, initial_weights: NetworkWeights
) -> FitBarStage:
    """Member i trains on `context.member_splits[i % fold_count]`."""
    bar = context.settings.bar
    inputs = context.make_fit_inputs(
        f"bar{member_index + 1 if _count_members(context) > 1 else ''}-{phase}",
        schedule=getattr(bar.phases, phase),
        seed=derive_seed(context.settings.seed, "bar", member_index, phase),
        initial_weights=initial_weights,
        trains_encoder=phase == "all",
        view_count=bar.views,
        extra_crops=context.extra_crops,
    )
    inputs = replace(
        inputs,
        splits=context.splits | context.member_splits[member_index % len(context.member_splits)],
        ema_decay=bar.ema_decay if phase == list_phases(context.settings)[-1] else None,
    )
    if len(context.member_splits) > 1:
        # Averaging already smooths the folds' last epochs, and leaves the validation unbiased.
        inputs = replace(inputs, selects_epoch=bool(inputs.schedule.patience))
    regressor = context.initial.artifacts.spec.regressor
    return FitBarStage(inputs=inputs, task=bar.task, regressor=regressor, mean_only=phase == "mean")


def _count_members(context: FoldContext) -> int:
    return context.settings.bar.members * len(context.member_splits)


def _train_member(context: FoldContext, member_index: int) -> NetworkWeights:
    weights = context.initial.members[member_index % len(context.initial.members)]
    for phase in list_phases(context.settings):
        stage = make_bar_stage(context, member_index, phase, weights)
        outputs = context.run_fit_stage(stage)
        suffix = outputs[SUFFIX] if stage.inputs.suffix else weights.suffix
        weights = NetworkWeights(suffix=suffix, net=outputs[NET])
    return weights
