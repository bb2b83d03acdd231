"""The layers: a U-Net (Ronneberger et al., 2015) on the first stages of ResNet-18.

This module imports PyTorch, so it is itself imported only when a network has to run.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 16  # of its coarsest stage; an input's sides are multiples of this
_WIDE, _NARROW = 64, 32  # the decoder's channels at its two coarse and its two fine stages


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return functional.relu(residual + self.downsample(features), inplace=True)


def _make_layer(inputs: int, outputs: int, side: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Layers(nn.Module):
    """From (batch, inputs, rows, columns) to logits at every second row and column."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # The encoder's names are those of the pretrained weights.
        self.conv1, self.bn1 = nn.Conv2d(inputs, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(_Residual(64, 64), _Residual(64, 64))
        self.layer2 = nn.Sequential(_Residual(64, 128), _Residual(128, 128))
        self.layer3 = nn.Sequential(_Residual(128, 256))
        skips = (256, _WIDE), (128, _WIDE), (64, _WIDE), (64, _NARROW)
        self.skips = nn.ModuleList(_make_layer(*widths, 1) for widths in skips)
        decoder = (_WIDE, _WIDE), (_WIDE, _NARROW), (_NARROW, _NARROW)
        self.decoder = nn.ModuleList(_make_layer(*widths, 3) for widths in decoder)
        self.head = nn.Conv2d(_NARROW, outputs, 1)

    def start_from(self, pretrained: Mapping[str, Tensor], to_rgb: Tensor) -> None:
        """Take ResNet's weights. `to_rgb` is (3, inputs), and says how each input is to look."""
        first = torch.einsum("orhw,rc->ochw", pretrained["conv1.weight"], to_rgb)
        self.load_state_dict({**pretrained, "conv1.weight": first}, strict=False)

    def forward(self, images: Tensor) -> Tensor:
        half = self.bn1(self.conv1(images)).relu_()
        quarter = self.layer1(functional.max_pool2d(half, 3, 2, 1))
        eighth = self.layer2(quarter)
        stages = self.layer3(eighth), eighth, quarter, half
        features, *finer = (skip(stage) for skip, stage in zip(self.skips, stages, strict=True))
        for layer, skipped in zip(self.decoder, finer, strict=True):
            features = layer(functional.interpolate(features, scale_factor=2.0) + skipped)
        logits: Tensor = self.head(features)
        return logits

    def logits(self, image: Tensor) -> Tensor:
        """Return (outputs, rows, columns) for one image of any size."""
        rows, columns = image.shape[1:]
        # One more of each, since the logits lie on the even ones and the last may be odd.
        padding = 0, -(columns + 1) % STRIDE + 1, 0, -(rows + 1) % STRIDE + 1
        padded = functional.pad(image[None], padding, mode="replicate")
        even = self(padded.contiguous(memory_format=torch.channels_last)).float().contiguous()
        shape = 2 * even.shape[2] - 1, 2 * even.shape[3] - 1
        filled: Tensor = functional.interpolate(even, shape, mode="bilinear", align_corners=True)
        return filled[0, :, :rows, :columns]


def resize(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resample (channels, rows, columns)."""
    if tuple(maps.shape[1:]) == shape:
        return maps
    is_reduced = shape[0] < maps.shape[1]
    return functional.interpolate(maps[None], shape, mode="bilinear", antialias=is_reduced)[0]
