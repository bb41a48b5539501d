"""Some rows of a face store, as a store of their own."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relage.cache.arrays import create_array, read_array_rows, write_array_rows
from relage.cache.stage import CachedFile, Stage

SELECTED_CROPS = "crops.npy"
BLOCK_SIZE = 256


@dataclass(frozen=True)
class SelectCropsStage(Stage):
    name = "selection"

    crops: CachedFile
    rows: np.ndarray

    def build(self, directory: Path) -> None:
        source, target = self.crops.path, directory / SELECTED_CROPS
        create_array(target, (len(self.rows), *np.load(source, mmap_mode="r").shape[1:]), np.uint8)
        for start in range(0, len(self.rows), BLOCK_SIZE):
            rows = self.rows[start : start + BLOCK_SIZE]
            write_array_rows(target, start, read_array_rows(source, rows))
