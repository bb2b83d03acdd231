"""Linear layers in 8-bit integers, for processors that are quick at those but not at bfloat16.

Plain rounding spoils SAM's masks, since a few of its features are far larger than the others. So
the tokens' mean is worked out apart, in float32, and a Hadamard transform spreads what is left over
many features (Ashkboos et al., 2024). Each token and each row of weights has a scale of its own.

This module imports PyTorch, so it is itself imported only when a network is loaded.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.models.devices import processor_has

_ZERO = 128  # the code of 0. Others lie within 127 of it


class QuantizedLinear(nn.Module):
    """Stands in for an `nn.Linear` in float32, without gradients."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach().contiguous().numpy()
        codes, steps = _encode(weight, np.zeros(layer.in_features, np.float32))
        signed = (codes - _ZERO).view(np.int8)
        self.layer = layer
        self.packed = torch.ops.onednn.qlinear_prepack(torch.from_numpy(signed), None)
        self.steps = torch.from_numpy(steps)
        self.bias = -_ZERO * self.steps * torch.from_numpy(signed).sum(dim=1)  # undoes `_ZERO`
        self.zero_points = torch.zeros(len(steps), dtype=torch.int64)

    def forward(self, inputs: Tensor) -> Tensor:
        tokens = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        mean = tokens[:: len(tokens) // 64 + 1].mean(dim=0)  # any vector near it will do
        codes, steps = _encode(tokens.numpy(), mean.numpy())
        # This is the operator that torchao uses; torch.ao.quantization is deprecated. It takes one
        # scale for all tokens, so it is given 1, and their own are applied afterwards.
        operands = torch.from_numpy(codes), 1.0, 0, self.packed, self.steps, self.zero_points
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            *operands, self.bias, 1.0, 0, torch.float32, "none", [], ""
        )
        _rescale(outputs.numpy(), steps, self.layer(mean).numpy())
        return outputs.view(*inputs.shape[:-1], -1)


def can_quantize() -> bool:
    """Whether this processor has the instructions, and this PyTorch the operator."""
    # Plain AVX2 adds pairs of products in 16 bits, which overflow.
    has_vnni = processor_has("avx512vnni") or processor_has("avxvnni")
    return has_vnni and hasattr(torch.ops.onednn, "qlinear_pointwise")


def quantize(model: nn.Module) -> None:
    """Replace a model's linear layers."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear):
            model.set_submodule(name, QuantizedLinear(layer))


@kernel
def _encode(rows: Floats, centre: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Centre and rotate each row, and return it as codes, with the step from one to the next."""
    codes, steps = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)
    width = rows.shape[1]
    values = np.empty(width, np.float32)
    bits = values.view(np.int32)  # without the sign, they sort as the values' sizes do
    largest = np.empty(1, np.int32)
    for number, row in enumerate(rows):
        for i in range(width):
            values[i] = row[i] - centre[i]
        span = width
        while span % 2 == 0 and span >= 16:  # shorter halves would not fill a vector
            half = span // 2
            for start in range(0, width, span):
                first, second = values[start : start + half], values[start + half : start + span]
                for i in range(half):
                    first[i], second[i] = first[i] + second[i], first[i] - second[i]
            span = half
        most = np.int32(0)
        for i in range(width):
            most = max(most, np.int32(bits[i] & 0x7FFFFFFF))
        largest[0] = most
        step = np.float32(largest.view(np.float32)[0] / 127 + 1e-20)
        factor = np.float32(1) / step
        for i in range(width):
            codes[number, i] = np.int32(values[i] * factor + np.float32(_ZERO + 0.5))
        steps[number] = step * np.sqrt(span / width)  # so that the rotation keeps lengths
    return codes, steps


@kernel
def _rescale(rows: Floats, steps: Floats, offsets: Floats) -> None:
    for number, row in enumerate(rows):
        for i in range(len(row)):
            row[i] = row[i] * steps[number] + offsets[i]
