"""The retrieval keys of the references and of held-out queries, fixed before any DAR trains."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from relage.cache.stage import CachedFile, Stage
from relage.nets.embedder import make_embedder
from relage.retrieval.bank import compute_query_keys

BANK, QUERY_KEYS = "bank.safetensors", "{}_keys.npy"


@dataclass(frozen=True, kw_only=True)
class BuildBankStage(Stage):
    name = "bank"

    features: CachedFile
    embedder: CachedFile | None  # None: the keys are the first `key_dim` features
    key_dim: int
    train_rows: np.ndarray
    train_ages: np.ndarray
    query_rows: dict[str, np.ndarray]  # by held-out split
    method: str
    seed: int

    def build(self, directory: Path) -> None:
        keys = self._compute_keys(self.train_rows)
        if self.method == "random":
            generator = torch.Generator().manual_seed(self.seed)
            keys = F.normalize(torch.randn(keys.shape, generator=generator), dim=1)
        save_file({"keys": keys, "ages": torch.from_numpy(self.train_ages)}, directory / BANK)
        for split, rows in self.query_rows.items():
            np.save(directory / QUERY_KEYS.format(split), self._compute_keys(rows).numpy())

    @torch.no_grad()
    def _compute_keys(self, rows: np.ndarray) -> Tensor:
        features = torch.from_numpy(np.load(self.features.path, mmap_mode="r")[rows])
        if self.embedder:
            embedder = make_embedder(features.shape[1], self.key_dim).eval()
            embedder.load_state_dict(load_file(self.embedder.path))
            features = embedder(features)
        return compute_query_keys(features[:, : self.key_dim], self.method).contiguous()
