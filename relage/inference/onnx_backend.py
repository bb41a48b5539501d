"""An `AgeModel` in ONNX Runtime on the CPU: its frozen prefix, and the rest, as two graphs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from relage.cache.stage import StageCache
from relage.devices import get_thread_count
from relage.inference.graph_stage import GRAPH_BATCH_SIZE, GraphStage, PrefixGraphStage
from relage.inference.serialization import BACKBONE, SavedModel
from relage.inference.spec import Columns
from relage.threads import MAX_THREAD_COUNT

if TYPE_CHECKING:
    from torch.onnx import ONNXProgram


@dataclass(frozen=True, kw_only=True)
class HeadGraphStage(GraphStage):
    """Maps `prefix_outputs` and uint8 `crops` to the columns of `AgeModel.compute_columns`."""

    name = "head"
    source_packages = ("nets", "inference", "retrieval")

    saved: SavedModel = field(compare=False)
    model_digest: str
    is_quantized: bool

    def convert_network(self) -> ONNXProgram:
        from relage.inference.export import convert_head

        return convert_head(self.saved.load(), self.is_quantized)


class OnnxBackend:
    """Runs `worker_count` batches at once, since that is faster than dividing one among cores."""

    batch_size = GRAPH_BATCH_SIZE

    def __init__(self, saved: SavedModel, is_quantized: bool) -> None:
        spec, cache = saved.spec, StageCache()  # never closed, so never pruned
        self._prefix = PrefixGraphStage(
            architecture=spec.architecture,
            weights=saved.get_file(BACKBONE),
            tune=spec.tune,
            view_count=spec.views,
            is_quantized=is_quantized,
        ).open_graph(cache)
        self._head = HeadGraphStage(
            saved=saved, model_digest=saved.compute_digest(), is_quantized=is_quantized
        ).open_graph(cache)
        self._thread_count, self._is_frozen = get_thread_count(), spec.tune == 0
        self.worker_count = min(self._thread_count, MAX_THREAD_COUNT)

    def run_model(self, crops: np.ndarray, is_only_batch: bool) -> Columns:
        """Return the outputs for uint8 `crops`. The only batch of a call gets all cores."""
        thread_count = self._thread_count // (1 if is_only_batch else self.worker_count)
        outputs = self._prefix.compute_outputs(thread_count, crops=crops.astype(np.float32))
        outputs = self._head.compute_outputs(
            1 if self._is_frozen else thread_count, crops=crops, **outputs
        )
        return {name.removeprefix("output/"): values for name, values in outputs.items()}
