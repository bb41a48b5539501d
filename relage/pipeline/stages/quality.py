"""The image quality of every face in a store, which all models and jobs share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from relage.cache.arrays import read_array_rows
from relage.cache.stage import CachedFile, Stage
from relage.nets.quality import measure_quality

QUALITY = "quality.npy"
BATCH_SIZE = 16


@dataclass(frozen=True)
class MeasureQualityStage(Stage):
    """Writes `[faces, fields of CropQuality]`."""

    name = "quality"

    crops: CachedFile

    def build(self, directory: Path) -> None:
        batches = []
        for start in range(0, len(np.load(self.crops.path, mmap_mode="r")), BATCH_SIZE):
            crops = read_array_rows(self.crops.path, slice(start, start + BATCH_SIZE))
            batches.append(torch.stack(measure_quality(torch.from_numpy(crops)), dim=1))
        np.save(directory / QUALITY, torch.cat(batches).numpy())
