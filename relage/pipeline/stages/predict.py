"""The age model on the samples of a split. It sees each exactly once, and none of their ages."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from relage.cache.arrays import read_array_rows
from relage.cache.stage import CachedFile, Stage
from relage.console import show_progress
from relage.hardware import Hardware
from relage.inference.model import AgeModelOutput
from relage.nets.quality import CropQuality
from relage.pipeline.stages.feature_store import FeatureStore, InputFiles
from relage.pipeline.stages.model_artifacts import ModelArtifacts
from relage.pipeline.stages.quality import QUALITY, MeasureQualityStage
from relage.retrieval.bank import ExclusionGroups

OUTPUTS = "outputs.npz"

type ModelOutputs = dict[str, np.ndarray]  # each with a row per sample


@dataclass(frozen=True, kw_only=True)
class PredictStage(Stage):
    """Writes an array for each field of `AgeModelOutput`, and `round<n>_<field>` per round."""

    name = "predict"

    model: ModelArtifacts
    quality: CachedFile
    prefix_outputs: InputFiles
    rows: np.ndarray
    cluster_ids: tuple[np.ndarray, np.ndarray] | None  # of these samples, and of the references
    keeps_descriptors: bool  # which are as large as the features
    precision: str
    hardware: Hardware = field(compare=False)

    @torch.inference_mode()
    def build(self, directory: Path) -> None:
        device = self.hardware.get_device()
        model, batches = self.model.load().to(device), defaultdict(list)
        quality = torch.from_numpy(read_array_rows(self.quality.path, self.rows)).to(device)
        ids = [torch.tensor(each, device=device) for each in self.cluster_ids or ()]
        source, batch_size = self.prefix_outputs.open(), self.hardware.image_batch_size
        with show_progress("Predicting", len(self.rows)) as advance, self.hardware.autocast():
            for span, inputs in source.iter_batches(self.rows, device, batch_size):
                groups = ExclusionGroups(ids[0][span], ids[1]) if ids else None
                output = model.forward_from_prefix(
                    inputs, groups, quality=CropQuality(*quality[span].T)
                )
                for name, values in self._flatten_output(output).items():
                    batches[name].append(values)
                advance(len(inputs))
        arrays = {name: torch.cat(values).cpu().numpy() for name, values in batches.items()}
        np.savez(directory / OUTPUTS, allow_pickle=False, **arrays)

    def _flatten_output(self, output: AgeModelOutput) -> dict[str, Tensor]:
        fields = output._asdict()
        del fields["embedding"]
        if not self.keeps_descriptors:
            del fields["descriptors"]
        for number, refinement in enumerate(fields.pop("rounds"), start=1):
            fields |= {f"round{number}_{key}": value for key, value in refinement._asdict().items()}
        return fields


def predict_rows(
    model: ModelArtifacts,
    store: FeatureStore,
    rows: np.ndarray,
    cluster_ids: tuple[np.ndarray, np.ndarray] | None = None,
    *,
    keeps_descriptors: bool = False,
) -> ModelOutputs:
    """Run `model` on `rows` of the face store. No query meets a reference of its cluster."""
    stage = PredictStage(
        model=model,
        quality=store.cache.get(MeasureQualityStage(store.crops))[QUALITY],
        prefix_outputs=store.get_prefix_outputs(model.spec.views),
        rows=rows,
        cluster_ids=cluster_ids,
        keeps_descriptors=keeps_descriptors,
        precision=store.hardware.precision,
        hardware=store.hardware,
    )
    return dict(np.load(store.cache.get(stage)[OUTPUTS].path))


def concatenate_outputs(parts: list[ModelOutputs]) -> ModelOutputs:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
