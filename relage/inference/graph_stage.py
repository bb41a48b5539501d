"""Cached ONNX graphs. Finding one imports no torch, so that a prediction starts quickly."""

import threading
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from relage.cache.stage import CachedFile, Stage, StageCache
from relage.console import console
from relage.errors import RelageError, summarize_error
from relage.onnx_session import GraphRunner, create_session
from relage.settings.model import BackboneSpec, Tune

if TYPE_CHECKING:
    from torch.onnx import ONNXProgram

GRAPH, PROBLEM = "graph.onnx", "problem.txt"
GRAPH_BATCH_SIZE = 4  # the activations then stay in a core's cache
_export_lock = threading.Lock()  # the cache's locks exclude only other processes


class GraphStage(Stage):
    """Writes a graph, or else the reason why the network has none."""

    @abstractmethod
    def convert_network(self) -> ONNXProgram:
        """Load the network and trace it."""

    def build(self, directory: Path) -> None:
        import torch
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph
        from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingOperator

        from relage.nets.onnx_export import ExportError

        console.print(f"Compiling the model's {self.name} for ONNX Runtime. This is done once.")
        try:
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                self.convert_network().save(directory / GRAPH, external_data=True)
            create_session(directory / GRAPH, thread_count=1)
        except (ExportError, Fail, InvalidGraph, MissingOperator) as error:
            (directory / PROBLEM).write_text(summarize_error(error))

    def open_graph(self, cache: StageCache) -> GraphRunner:
        """Build the graph unless it is cached. Raise `RelageError` if there can be none."""
        with _export_lock:
            files = cache.get(self)
        if PROBLEM in files:
            raise RelageError(f"{files[PROBLEM].path.read_text()} Use the precision fp32.")
        return GraphRunner(files[GRAPH].path)


@dataclass(frozen=True, kw_only=True)
class PrefixGraphStage(GraphStage):
    """A backbone's frozen prefix, which feature extraction and all its models share.

    It maps `crops`, float32 [batch, size, size, 3], to `prefix_outputs`, [batch, views, ...].
    """

    name = "prefix"
    source_packages = ("nets",)

    architecture: BackboneSpec
    weights: CachedFile | None  # None with tune=all, where the prefix has none
    tune: Tune
    view_count: int
    is_quantized: bool

    def convert_network(self) -> ONNXProgram:
        import torch

        from relage.nets.backbone import Backbone
        from relage.nets.encoder import MultiViewPrefix, split_backbone
        from relage.nets.inference_optimization import optimize_for_inference
        from relage.nets.onnx_export import EXAMPLE_BATCH_SIZE, convert_to_onnx
        from relage.nets.quantization import quantize_linear_layers

        backbone = Backbone.load(self.architecture, self.weights.path if self.weights else None)
        prefix, size = split_backbone(backbone, self.tune).prefix, self.architecture.size
        optimize_for_inference(prefix, torch.float32)
        if self.is_quantized:
            quantize_linear_layers(prefix)
        inputs = {"crops": torch.zeros(EXAMPLE_BATCH_SIZE, size, size, 3)}
        return convert_to_onnx(MultiViewPrefix(prefix, self.view_count), inputs, ["prefix_outputs"])
