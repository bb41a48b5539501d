"""Conversion of a module to an ONNX program."""

import logging
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from relage.errors import RelageError, summarize_error

EXAMPLE_BATCH_SIZE = 3  # the exporter would treat 0 or 1 as a constant


class ExportError(RelageError):
    """The module uses something that ONNX can't express."""


def convert_to_onnx(
    module: nn.Module,
    inputs: dict[str, Tensor],
    output_names: Sequence[str],
    *,
    optimizes: bool = False,
) -> torch.onnx.ONNXProgram:
    """Trace `module` on example `inputs`, whose first axis can then have any size.

    Args:
        optimizes: Whether to simplify the graph now. ONNX Runtime does so on loading, and faster.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=output_names,
                dynamic_shapes=tuple({0: "faces"} for _ in inputs),
                optimize=optimizes,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = summarize_error(error.__cause__ or error)
        raise ExportError(f"This model cannot be exported: {cause}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    return program
