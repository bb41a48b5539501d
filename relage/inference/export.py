"""An `AgeModel` as ONNX: complete in one file, or the part after its frozen prefix."""

from pathlib import Path

import torch
from torch import Tensor, nn

from relage.atomic_io import atomic_write
from relage.console import show_progress
from relage.errors import RelageError
from relage.inference.model import AgeModel
from relage.inference.spec import ESTIMATES, STATUS_INPUTS
from relage.nets.encoder_head import EncoderWithHead
from relage.nets.onnx_export import EXAMPLE_BATCH_SIZE, convert_to_onnx
from relage.nets.quantization import quantize_linear_layers

OUTPUTS = (*ESTIMATES, *STATUS_INPUTS)
MAX_BYTES = 2**31 - 2**24  # protobuf's limit on a message, minus space for the graph


class FlatOutputs(nn.Module):
    """Returns the tensors in `OUTPUTS` as a tuple, without the DAR rounds."""

    def __init__(self, model: AgeModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        output = self.model(crops)
        return tuple(getattr(output, name).clone() for name in OUTPUTS)


def export_onnx(model: AgeModel, file: Path) -> None:
    """Write `model` to `file`, which is owner-only if it holds the reference faces' features."""
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > MAX_BYTES:
        raise RelageError("This model is larger than the 2 GB that one ONNX file can hold.")
    with show_progress("Exporting", None):
        inputs = {"crops": _make_example_crops(model)}
        program = convert_to_onnx(FlatOutputs(model), inputs, OUTPUTS, optimizes=True)
        with atomic_write(file, private=model.refiner is not None) as temp_path:
            # program.save would move a large model's weights into a second file.
            temp_path.write_bytes(program.model_proto.SerializeToString())


class HeadColumns(nn.Module):
    """Returns the result of `AgeModel.compute_columns` as a tuple."""

    def __init__(self, model: AgeModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, prefix_outputs: Tensor, crops: Tensor) -> tuple[Tensor, ...]:
        columns = self.model.compute_columns(prefix_outputs, crops)
        return tuple(values.clone() for values in columns.values())


@torch.no_grad()
def convert_head(model: AgeModel, is_quantized: bool) -> torch.onnx.ONNXProgram:
    """Convert all that follows the frozen prefix. `model` can't be used afterwards."""
    crops = _make_example_crops(model)
    inputs = {"prefix_outputs": model.compute_prefix_outputs(crops), "crops": crops}
    names, model.prefix = list(model.compute_columns(**inputs)), nn.Identity()
    for module in list(model.modules()):
        if isinstance(module, EncoderWithHead) and is_quantized:
            quantize_linear_layers(module.suffix)
    # With a prefix, since the exporter may give an intermediate value a column's name.
    return convert_to_onnx(HeadColumns(model), inputs, [f"output/{name}" for name in names])


def _make_example_crops(model: AgeModel) -> Tensor:
    size = model.spec.architecture.size
    return torch.zeros(EXAMPLE_BATCH_SIZE, size, size, 3, dtype=torch.uint8)
