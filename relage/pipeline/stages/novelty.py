"""Fitting the out-of-distribution detector on the features of the first BAR member."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from relage.cache.stage import CachedFile, Stage
from relage.hardware import Hardware
from relage.nets.novelty import NoveltyDetector
from relage.nets.weights import save_weights
from relage.pipeline.stages.backbone import BackboneArtifact
from relage.pipeline.stages.feature_store import InputFiles
from relage.settings.model import Tune

NOVELTY = "novelty.safetensors"


@dataclass(frozen=True, kw_only=True)
class FitNoveltyStage(Stage):
    name = "novelty"

    prefix_outputs: InputFiles
    backbone: BackboneArtifact
    tune: Tune
    suffix_weights: CachedFile | None
    train_rows: np.ndarray
    valid_rows: np.ndarray
    precision: str
    hardware: Hardware = field(compare=False)

    @torch.inference_mode()
    def build(self, directory: Path) -> None:
        suffix: nn.Module = nn.Identity()
        if self.tune != 0:
            suffix = self.backbone.load_split(self.tune, self.suffix_weights).suffix
        suffix.to(self.hardware.get_device()).eval()
        train_features = self._encode_rows(suffix, self.train_rows)
        detector = NoveltyDetector(train_features.shape[1])
        detector.fit(train_features, self._encode_rows(suffix, self.valid_rows))
        save_weights(detector.state_dict(), directory / NOVELTY)

    def _encode_rows(self, suffix: nn.Module, rows: np.ndarray) -> Tensor:
        device, batch_size = self.hardware.get_device(), self.hardware.image_batch_size
        batches = self.prefix_outputs.open().iter_batches(rows, device, batch_size)
        with self.hardware.autocast():
            return torch.cat([suffix(inputs[:, 0]).float() for _, inputs in batches]).cpu()
