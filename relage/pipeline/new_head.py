"""The control for adaptation: the default head, trained from scratch on the references alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from relage.cache.stage import Stage, StageCache
from relage.console import console
from relage.data.labels import make_split_labels
from relage.hardware import Hardware
from relage.nets.heads.base import AgePrior
from relage.nets.regressor import Regressor
from relage.pipeline.adaptation import ScoredSamples
from relage.pipeline.stages.bar import FitBarStage
from relage.pipeline.stages.feature_store import InputFiles
from relage.pipeline.stages.fit import NET, FitInputs
from relage.pipeline.stages.model_artifacts import NetworkWeights
from relage.settings.defaults import load_default_recipe
from relage.settings.model import RegressorSpec
from relage.settings.training import BarSettings
from relage.training.options import TrainerOptions

ARRAY = "array.npy"


@dataclass(frozen=True)
class StoreArrayStage(Stage):
    name = "array"

    array: np.ndarray

    def build(self, directory: Path) -> None:
        np.save(directory / ARRAY, self.array)


def predict_with_new_head(
    references: ScoredSamples, queries: ScoredSamples, seed: int, cache: StageCache
) -> np.ndarray:
    """Train on the descriptors of `references`, and return an estimate for each of `queries`."""
    recipe, features = load_default_recipe(), references.outputs["descriptors"]
    bar, feature_dim = BarSettings(**recipe["bar"]), features.shape[1]
    spec = RegressorSpec(trunk=bar.trunk, head=recipe["head"], uncertainty=None)
    rows = references.predictions.assign(split="train", row=range(len(features)))
    labels, epochs = (
        make_split_labels(rows, "train"),
        bar.phases.mean.epochs + bar.phases.both.epochs,
    )
    scale = feature_dim**0.5  # restores unit variance, which batch norm's statistics start from
    inputs = FitInputs(
        label="new-head",
        files=InputFiles([cache.get(StoreArrayStage(scale * features))[ARRAY]], 1),
        feature_dim=feature_dim,
        splits={"train": labels, "valid": labels},
        suffix=None,
        initial_weights=NetworkWeights(),
        optimizer=recipe["optimizer"],
        schedule=bar.phases.both.model_copy(update={"epochs": epochs}),
        selects_epoch=False,
        age_balance=recipe["age_balance"],
        seed=seed,
        hardware=Hardware(),
        trainer_options=TrainerOptions(arguments={"limit_val_batches": 0}),
    )
    with console.capture():
        outputs = cache.get(FitBarStage(inputs=inputs, task=None, regressor=spec, mean_only=True))
    head = Regressor(spec, feature_dim, AgePrior()).eval()
    head.load_state_dict(load_file(outputs[NET].path))
    with torch.no_grad():
        return head(scale * torch.from_numpy(queries.outputs["descriptors"])[:, None]).mean.numpy()
