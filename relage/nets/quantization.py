"""Linear layers with int8 arithmetic, for a graph that ONNX Runtime executes.

Each token has its own scale, so a result does not depend on the rest of its batch. A transformer's
activations have outlier channels, which would leave few levels for the others. So both factors are
first rotated by a block Hadamard matrix, which spreads an outlier and preserves their product.
"""

import torch
from torch import Tensor, nn

BLOCK_SIZE = 32
MAX_WEIGHT = 64  # without VNNI, x86 adds two products of 8-bit factors in 16 bits
MAX_ACTIVATION, ZERO_POINT = 127, 128


class Int8Linear(nn.Module):
    """Replaces `linear` for `torch.onnx.export`. In eager mode its output is undefined."""

    rotation: Tensor
    weight: Tensor
    weight_scales: Tensor
    activation_scale: Tensor
    zero_point: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("rotation", _make_hadamard_matrix(BLOCK_SIZE))
        weight = self._rotate_channels(linear.weight.detach())
        scales = weight.abs().amax(1).clamp(min=1e-12) / MAX_WEIGHT
        self.register_buffer("weight", (weight.T / scales).round().to(torch.int8).contiguous())
        self.register_buffer("weight_scales", scales)
        self.register_buffer("activation_scale", torch.tensor(1 / MAX_ACTIVATION))
        self.register_buffer("zero_point", torch.tensor(ZERO_POINT, dtype=torch.uint8))
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rotated = self._rotate_channels(inputs)
        limits = rotated.abs().amax(-1, keepdim=True) + 1e-12
        quantized = torch.onnx.ops.symbolic(
            "QuantizeLinear",
            (rotated / limits, self.activation_scale, self.zero_point),
            dtype=torch.uint8,
            shape=inputs.shape,
        )
        products = torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (quantized, self.weight, self.activation_scale, self.weight_scales, self.zero_point),
            dtype=torch.float32,
            shape=(*inputs.shape[:-1], self.weight.shape[1]),
            version=1,
        )
        return products * limits if self.bias is None else products * limits + self.bias

    def _rotate_channels(self, values: Tensor) -> Tensor:
        return (values.reshape(-1, BLOCK_SIZE) @ self.rotation).view(values.shape)


def quantize_linear_layers(network: nn.Module) -> None:
    """Replace, in place, each linear layer whose input divides into blocks."""
    for name, module in list(network.named_modules()):
        if type(module) is nn.Linear and module.in_features % BLOCK_SIZE == 0:
            network.set_submodule(name, Int8Linear(module))


def _make_hadamard_matrix(size: int) -> Tensor:
    """Return an orthogonal matrix by Sylvester's construction. `size` is a power of two."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return matrix / size**0.5
