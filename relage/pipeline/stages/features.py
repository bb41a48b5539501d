"""One view of every face through a frozen network. It depends on no label, split or run seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from relage.cache.arrays import ResumableArray, read_array_rows
from relage.cache.stage import CachedFile, Stage, StageCache
from relage.console import show_progress
from relage.devices import get_thread_count
from relage.hardware import Hardware
from relage.hashing import derive_seed
from relage.inference.graph_stage import GRAPH_BATCH_SIZE, PrefixGraphStage
from relage.nets.augment import augment_batch, render_fixed_view, to_pixels
from relage.nets.inference_optimization import optimize_for_inference
from relage.pipeline.stages.backbone import BackboneArtifact
from relage.settings.model import Tune
from relage.settings.training import AugmentSettings
from relage.threads import map_in_threads
from relage.training.distributed import run_on_ranks
from relage.transfers import download_ahead, upload_tensor

FEATURES = "features.npy"
BLOCK_SIZE = 32  # rows; the unit of augmentation and of resuming, on any device


@dataclass(frozen=True)
class View:
    index: int
    augmentation: AugmentSettings | None = None  # None: the fixed view with this index

    def render(self, crops: Tensor, first_row: int) -> Tensor:
        """Map uint8 crops to pixels. The augmentation depends only on `index` and `first_row`."""
        if self.augmentation is None:
            return render_fixed_view(to_pixels(crops), self.index)
        generator = torch.Generator().manual_seed(derive_seed("view", self.index, first_row))
        return augment_batch(to_pixels(crops), self.augmentation, generator)


@dataclass(frozen=True, kw_only=True)
class ExtractFeaturesStage(Stage):
    """Writes `features.npy`, with a row for each row of `source`."""

    name = "features"
    resumable = True

    source: CachedFile
    view: View | None  # None: the source holds prefix outputs, not crops
    backbone: BackboneArtifact
    tune: Tune = 0
    applies_suffix: bool = False
    suffix_weights: CachedFile | None = None
    precision: str
    hardware: Hardware = field(compare=False)

    def build(self, directory: Path) -> None:
        row_count = len(np.load(self.source.path, mmap_mode="r"))
        array = ResumableArray(directory / FEATURES)
        finished_offsets = array.find_valid_offsets()
        if not finished_offsets:
            with torch.inference_mode():
                example = self._load_network()(self._render_blocks([0], torch.device("cpu"))[:1])
            array.create_file((row_count, *example.shape[1:]), example.numpy().dtype)
        offsets = [each for each in range(0, row_count, BLOCK_SIZE) if each not in finished_offsets]
        if self.precision == "int8":
            self._encode_in_int8(array, offsets)
        else:
            run_on_ranks(self.hardware.devices, self.name, self._encode_shard, array, offsets)
        array.finish_writing()

    @torch.inference_mode()
    def _encode_shard(self, rank: int, array: ResumableArray, offsets: list[int]) -> None:
        hardware, device = self.hardware, self.hardware.get_device(rank)
        network, offsets = self._load_network().to(device), offsets[rank :: hardware.devices]
        optimize_for_inference(network, hardware.dtype)
        batch_size = hardware.image_batch_size
        groups = batched(offsets, max(1, batch_size // BLOCK_SIZE), strict=False)

        def encode_blocks(group: Sequence[int]) -> Tensor:
            inputs = self._render_blocks(group, device)
            return torch.cat([network(batch) for batch in inputs.split(batch_size)])

        with hardware.autocast():
            outputs = download_ahead(map(encode_blocks, groups))
            blocks = (block.numpy() for each in outputs for block in each.split(BLOCK_SIZE))
            _write_blocks(array, offsets, blocks)

    def _encode_in_int8(self, array: ResumableArray, offsets: list[int]) -> None:
        """One block per thread. The dtype of a split backbone's prefix is fp16."""
        stage = PrefixGraphStage(
            architecture=self.backbone.architecture,
            weights=self.backbone.weights,
            tune=self.tune,
            view_count=1,
            is_quantized=True,
        )

        def encode_block(offset: int) -> np.ndarray:
            crops = self._render_blocks([offset], torch.device("cpu")).permute(0, 2, 3, 1)
            outputs = [
                graph.compute_outputs(1, crops=batch.contiguous().numpy())["prefix_outputs"][:, 0]
                for batch in crops.split(GRAPH_BATCH_SIZE)
            ]
            return np.concatenate(outputs, dtype=np.float16 if self.tune else np.float32)

        with StageCache() as cache:
            graph = stage.open_graph(cache)
            blocks = map_in_threads(encode_block, offsets, get_thread_count(), items_per_thread=2)
            _write_blocks(array, offsets, blocks)

    def _load_network(self) -> nn.Module:
        prefix, suffix = self.backbone.load_split(self.tune, self.suffix_weights)
        parts = [prefix] * (self.view is not None) + [suffix] * self.applies_suffix
        return nn.Sequential(*parts).eval()

    def _render_blocks(self, offsets: Sequence[int], device: torch.device) -> Tensor:
        """Return the network's inputs for the blocks that start at `offsets`."""
        blocks = []
        for offset in offsets:
            rows = read_array_rows(self.source.path, slice(offset, offset + BLOCK_SIZE))
            loaded = upload_tensor(torch.from_numpy(rows), device)
            blocks.append(self.view.render(loaded, offset) if self.view else loaded.float())
        return torch.cat(blocks) if len(blocks) > 1 else blocks[0]


def _write_blocks(array: ResumableArray, offsets: list[int], blocks: Iterable[np.ndarray]) -> None:
    with show_progress("Extracting features", len(offsets)) as advance:
        for offset, block in zip(offsets, blocks, strict=True):
            array.write_rows(offset, block)
            advance(1)
