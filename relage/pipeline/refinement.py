"""Training the DAR of one fold: the identity stage, the reference bank, then round by round."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from relage.cache.stage import StageOutputs
from relage.console import console
from relage.data.labels import SplitLabels
from relage.errors import RelageError
from relage.hashing import derive_seed
from relage.inference.spec import RefinementSpec
from relage.pipeline.fold_context import FoldContext
from relage.pipeline.stages.bank import BANK, QUERY_KEYS, BuildBankStage
from relage.pipeline.stages.dar import REFERENCE_EMBEDDINGS, FitDarStage
from relage.pipeline.stages.fit import NET, SUFFIX
from relage.pipeline.stages.identity import FitIdentityStage
from relage.pipeline.stages.model_artifacts import ModelArtifacts, NetworkWeights, RoundWeights
from relage.settings.model import RetrievalSettings


@dataclass(frozen=True, kw_only=True)
class RefinementSetup:
    """What is fixed before the first round."""

    spec: RefinementSpec
    identity: NetworkWeights | None
    bank: StageOutputs
    initial_weights: NetworkWeights  # of the first round


def train_rounds(context: FoldContext, baseline: ModelArtifacts) -> Iterator[ModelArtifacts]:
    """Yield the model after each round, which is the baseline of the next one."""
    setup = prepare_refinement(context, baseline, context.query_splits)
    model, weights = baseline, setup.initial_weights
    for number in range(1, context.settings.dar.rounds + 1):
        outputs = context.run_fit_stage(make_dar_stage(context, setup, model, weights))
        network = NetworkWeights(suffix=outputs[SUFFIX], net=outputs[NET])
        weights = network if setup.spec.tunes_encoder else replace(weights, net=network.net)
        model = replace(
            model.update_spec(refinement=setup.spec.model_copy(update={"rounds": number})),
            bank=setup.bank[BANK],
            identity=setup.identity,
            rounds=(*model.rounds, RoundWeights(network, outputs[REFERENCE_EMBEDDINGS])),
        )
        yield model


def prepare_refinement(
    context: FoldContext, baseline: ModelArtifacts, query_splits: dict[str, SplitLabels]
) -> RefinementSetup:
    """Train the retrieval encoder if there is one, and compute the retrieval keys."""
    settings, train = context.settings, context.splits["train"]
    retrieval, identity = clamp_pool_size(settings.retrieval, train), _train_identity(context)
    suffix = (identity or baseline.members[0]).suffix
    identity_dim = settings.identity.width if identity else None
    stage = BuildBankStage(
        features=context.store.get_features(1, suffix).files[0],
        embedder=identity.net if identity else None,
        key_dim=identity_dim or baseline.spec.embedding_width,
        train_rows=train.rows,
        train_ages=train.ages,
        query_rows={name: labels.rows for name, labels in query_splits.items()},
        method=retrieval.method,
        seed=derive_seed(settings.seed, "bank"),
    )
    spec = RefinementSpec(
        rounds=0,
        references=len(train),
        identity_width=identity_dim,
        retrieval=retrieval,
        pair=settings.dar.net,
        tunes_encoder=settings.dar.encoder != "frozen" and settings.backbone.tune != 0,
    )
    return RefinementSetup(
        spec=spec,
        identity=identity,
        bank=context.store.cache.get(stage),
        initial_weights=NetworkWeights(suffix=suffix, net=context.initial.first_round.net),
    )


def make_dar_stage(
    context: FoldContext,
    setup: RefinementSetup,
    baseline: ModelArtifacts,
    initial_weights: NetworkWeights,
) -> FitDarStage:
    """Return the stage of the round that refines `baseline`."""
    dar, errors, number = context.settings.dar, context.settings.errors, len(baseline.rounds) + 1
    if dar.schedule.epochs == 0:
        raise RelageError("dar.schedule.epochs is 0. For no DAR, pass dar.rounds=0.")
    epochs = dar.schedule.epochs * errors.epoch_factor
    lr = dar.schedule.lr if number == 1 else dar.later_lr
    inputs = context.make_fit_inputs(
        f"dar{number}",
        schedule=dar.schedule.model_copy(update={"epochs": epochs, "lr": lr}),
        seed=derive_seed(context.settings.seed, "dar", number),
        initial_weights=initial_weights,
        trains_encoder=setup.spec.tunes_encoder,
    )
    return FitDarStage(
        inputs=inputs,
        task=dar.task,
        pair=dar.net,
        loss=dar.loss,
        retrieval=setup.spec.retrieval,
        error_distribution=errors.distribution,
        baseline_errors=_compute_held_out_errors(context, baseline),
        bank=setup.bank[BANK],
        query_keys={name: setup.bank[QUERY_KEYS.format(name)] for name in context.query_splits},
        baseline_estimates={
            name: context.predict_split(baseline, name, labels)["estimate"]
            for name, labels in context.query_splits.items()
        },
        uses_bank=setup.spec.tunes_encoder and dar.encoder == "bank",
    )


def clamp_pool_size(retrieval: RetrievalSettings, train: SplitLabels) -> RetrievalSettings:
    """Clamp `retrieval.pool` to the training size minus the largest cluster's size."""
    candidate_count = len(train) - int(np.bincount(train.cluster_ids).max())
    if candidate_count < retrieval.references:
        raise RelageError(
            f"The train split is too small: a query has {candidate_count} candidates, and "
            f"retrieval.references={retrieval.references}. Lower it, or pass dar.rounds=0."
        )
    return retrieval.model_copy(update={"pool": min(retrieval.pool, candidate_count)})


def _compute_held_out_errors(context: FoldContext, model: ModelArtifacts) -> np.ndarray:
    """Out of fold if possible. A DAR has trained on the whole training split."""
    split = "train" if "train" in context.omitting_folds and not model.rounds else "valid"
    labels = context.splits[split]
    return context.predict_split(model, split, labels)["estimate"] - labels.ages


def _train_identity(context: FoldContext) -> NetworkWeights | None:
    settings = context.settings.identity
    if not settings.schedule.epochs:
        return None
    if (context.splits["train"].subjects < 0).any():
        console.print("Some training samples have no subject, so the identity stage is skipped.")
        return None
    inputs = context.make_fit_inputs(
        "identity",
        schedule=settings.schedule,
        seed=derive_seed(context.settings.seed, "identity"),
        initial_weights=NetworkWeights(),
        trains_encoder=True,
    )
    outputs = context.run_fit_stage(FitIdentityStage(inputs=inputs, settings=settings))
    return NetworkWeights(suffix=outputs[SUFFIX], net=outputs[NET])
