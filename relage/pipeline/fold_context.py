"""What the stages of one fold have in common, and running a trained stage among them."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from relage.cache.stage import CachedFile, StageOutputs
from relage.data.labels import SplitLabels
from relage.pipeline.initial_model import InitialModel
from relage.pipeline.stages.feature_store import FeatureStore
from relage.pipeline.stages.fit import FitInputs, FitStage, TrainableSuffix
from relage.pipeline.stages.model_artifacts import ModelArtifacts, NetworkWeights
from relage.pipeline.stages.predict import ModelOutputs, concatenate_outputs, predict_rows
from relage.reporting.wandb_tracker import Tracker
from relage.settings.job import TrainSettings
from relage.settings.training import Schedule
from relage.tasks.encoder import EncoderConfig
from relage.training.metrics_log import METRICS_LOG
from relage.training.options import TrainerOptions
from relage.training.trainer import HISTORY


@dataclass(frozen=True, kw_only=True)
class FoldContext:
    settings: TrainSettings
    store: FeatureStore
    initial: InitialModel
    splits: dict[str, SplitLabels]  # `relage train` passes only train and valid
    member_splits: list[dict[str, SplitLabels]]  # the BAR's, for each cross-fitting fold
    omitting_folds: dict[str, np.ndarray]  # by split: the fold whose members never saw each sample
    extra_crops: list[CachedFile]  # the face store of each extra data set
    trainer_options: TrainerOptions
    tracker: Tracker
    label_prefix: str = ""  # tells the stages of several folds apart
    histories: dict[str, list[dict[str, float]]] = field(default_factory=dict)  # by stage label

    @property
    def query_splits(self) -> dict[str, SplitLabels]:
        return {name: labels for name, labels in self.splits.items() if name != "train"}

    def make_fit_inputs(
        self,
        label: str,
        *,
        schedule: Schedule,
        seed: int,
        initial_weights: NetworkWeights,
        trains_encoder: bool,
        view_count: int = 1,
        extra_crops: Sequence[CachedFile] = (),
    ) -> FitInputs:
        """Extract the stage's input files: prefix outputs if a suffix trains, else features."""
        store, suffix = self.store, None
        stores = [store, *(replace(store, crops=crops) for crops in extra_crops)]
        if trains_encoder and store.tune != 0:
            assert store.backbone is not None
            backbone = self.settings.backbone
            config = EncoderConfig(
                architecture=store.backbone.architecture,
                is_pretrained=bool(
                    backbone.pretrained or backbone.weights or self.settings.init_from
                ),
                **backbone.model_dump(include={"tune", "lr", "layer_decay", "drop_path"}),
            )
            suffix = TrainableSuffix(store.backbone, config)
            files = [each.get_prefix_outputs(view_count, augmented=True) for each in stores]
        else:
            weights = initial_weights.suffix
            files = [each.get_features(view_count, weights, augmented=True) for each in stores]
            initial_weights = replace(initial_weights, suffix=None)
        return FitInputs(
            label=self.label_prefix + label,
            files=replace(files[0], appended=tuple(each.files for each in files[1:])),
            feature_dim=self.initial.artifacts.spec.feature_width,
            splits=self.splits,
            suffix=suffix,
            initial_weights=initial_weights,
            optimizer=self.settings.optimizer,
            schedule=schedule,
            age_balance=self.settings.age_balance,
            seed=seed,
            # Starting ranks and averaging gradients take longer than a head's whole training.
            hardware=store.hardware if suffix else replace(store.hardware, devices=1),
            trainer_options=self.trainer_options,
        )

    def run_fit_stage(self, stage: FitStage) -> StageOutputs:
        """Train the stage or read it from the cache, and record its history either way."""
        label, is_cached = stage.inputs.label, True

        def watch_stage(directory: Path) -> AbstractContextManager[None]:
            nonlocal is_cached
            is_cached = False
            return self.tracker.poll_stage(label, directory / METRICS_LOG)

        outputs = self.store.cache.get(stage, watch_stage)
        if is_cached:
            self.trainer_options.replay_metrics(label, outputs[METRICS_LOG].path)
        history = json.loads(outputs[HISTORY].path.read_bytes())
        self.tracker.log_stage(label, outputs[METRICS_LOG].path)
        self.histories[label.removeprefix(self.label_prefix)] = history
        return outputs

    def predict_split(self, model: ModelArtifacts, split: str, labels: SplitLabels) -> ModelOutputs:
        """Predict `labels`, each with only those members that did not train on it."""
        keeps_descriptors = split != "train" and bool(self.settings.references.person)

        def predict_samples(model: ModelArtifacts, indices: np.ndarray) -> ModelOutputs:
            cluster_ids = labels.cluster_ids[indices], self.splits["train"].cluster_ids
            return predict_rows(
                model,
                self.store,
                labels.rows[indices],
                cluster_ids,
                keeps_descriptors=keeps_descriptors,
            )

        if (folds := self.omitting_folds.get(split)) is None:
            return predict_samples(model, np.arange(len(labels)))
        parts = [
            predict_samples(
                model.replace_members(model.members[fold :: len(self.member_splits)]),
                np.flatnonzero(folds == fold),
            )
            for fold in np.unique(folds)
        ]
        order = folds.argsort(kind="stable").argsort()
        return {key: values[order] for key, values in concatenate_outputs(parts).items()}
