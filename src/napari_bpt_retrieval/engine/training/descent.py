"""Gradient descent on a network's weights, with random crops of the patches.

This module imports PyTorch, so it is itself imported only when a network is trained.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_bpt_retrieval.engine.models import Device
from napari_bpt_retrieval.engine.models.resnet import ResNet
from napari_bpt_retrieval.engine.training.patches import Patch
from napari_bpt_retrieval.engine.unet.network import Inputs, UNet

# Chosen in benchmarks/finish.py --train.
_RATE, _WARMING, _DECAY = 5e-3, 0.15, 0.01
_DEPTH_WEIGHT = 4.0  # against the foreground's 1, since its losses are far smaller
# How lightness and the two chromas look to ResNet, as red, green and blue.
_LAB_TO_RGB = (1.0, 1.0, 0.35), (1.0, -0.4, 0.0), (1.0, 0.0, -1.0)

_SIDE, _BATCH = 96, 6
_ON_OBJECTS = 0.7  # the share of crops that are centred near an object, and not just anywhere
_CROWDED = 2  # crops of a batch get another's objects laid over them
# Each of these is the range, or the spread, of a logarithm.
_SCALE, _ASPECT, _GAMMA, _CHANNEL_GAIN = (-0.3, 0.5), 0.1, 0.2, 0.1
_GAIN = -0.9, 0.3
_OFFSET = 0.1  # in spreads of the features


class Crops:
    """Draws batches, augmented as a treated sample may differ from the checked frames.

    Targets and weights lie on the even pixels, as the layers' logits do.
    """

    def __init__(
        self, patches: Sequence[Patch], inputs: Inputs, signed: Sequence[bool], seed: int
    ) -> None:
        self._patches, self._inputs, self._random = patches, inputs, np.random.default_rng(seed)
        self._is_signed = torch.tensor(signed)[:, None, None]
        self._objects = [(patch, pixels) for patch in patches for pixels in patch.objects]
        areas = np.array([len(each.known) for each in patches])
        self._chances = areas / areas.sum()
        steps = torch.arange(_SIDE) - (_SIDE - 1) / 2
        self._offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)

    def draw_batch(self, foregrounds: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Return inputs, targets and weights. `foregrounds` are the places of those maps."""
        crops = zip(*(self._crop() for _ in range(_BATCH)), strict=True)
        images, targets, weights = (torch.stack(each) for each in crops)
        under, over = slice(_CROWDED), slice(-_CROWDED, None)
        cover = targets[over, foregrounds].amax(dim=1, keepdim=True)
        fine = functional.interpolate(cover, scale_factor=2.0, mode="bilinear")
        for each, share in (images, fine), (targets, cover), (weights, cover):
            each[under] = each[under].lerp(each[over], share)
        return images, targets.clamp_(0, 1), weights

    def _crop(self) -> tuple[Tensor, Tensor, Tensor]:
        random = self._random
        if self._objects and random.random() < _ON_OBJECTS:
            patch, pixels = self._objects[random.integers(len(self._objects))]
        else:
            patch = self._patches[random.choice(len(self._patches), p=self._chances)]
            pixels = patch.known
        centre = pixels[random.integers(len(pixels))] + random.uniform(-0.2, 0.2, 2) * _SIDE

        angle = random.uniform(0, 2 * np.pi)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        scales = np.exp(random.uniform(*_SCALE) + random.uniform(-_ASPECT, _ASPECT, 2))
        matrix = _to_tensor(turn * scales * [random.choice([-1, 1]), 1])
        places = self._offsets @ matrix.T + _to_tensor(centre[::-1] + 0.5)
        grid = (2 * places / _to_tensor(patch.targets.shape[:0:-1]) - 1)[None]

        features = torch.from_numpy(patch.features)
        grids = grid.expand(len(features), -1, -1, -1)
        image = functional.grid_sample(features, grids, "bilinear", "reflection", False)
        targets, weights = (
            functional.grid_sample(
                torch.from_numpy(each)[None], grid[:, ::2, ::2], align_corners=False
            )[0]
            for each in (patch.targets, patch.weights)
        )
        return self._relight(image.flip(0) if random.random() < 0.5 else image), targets, weights

    def _relight(self, image: Tensor) -> Tensor:
        random, inputs, count = self._random, self._inputs, image.shape[1]
        bent = image.clamp(min=0) ** np.exp(random.uniform(-_GAMMA, _GAMMA))
        gain = np.exp(random.uniform(*_GAIN))
        gains = gain * np.exp(random.normal(0, _CHANNEL_GAIN, count))
        # From less light, which darkens everything, to less stain, which leaves the background.
        kept = random.random() * (1 - gain) * np.array(inputs.means)
        offsets = kept + random.normal(0, _OFFSET * inputs.deviation, count)
        image = torch.where(self._is_signed, image, bent) * _to_tensor(gains)[:, None, None]
        relit: Tensor = inputs.standardize(image + _to_tensor(offsets)[:, None, None])
        return relit


def _to_tensor(values: object) -> Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32)


def load_pretrained(unet: UNet, signed: Sequence[bool], encoder: ResNet, seed: int) -> UNet:
    """Give a network ResNet's weights, and a random decoder. At first it sees just one slice."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = unet.layers()
    to_rgb = torch.zeros(3, unet.inputs.n_slices, len(signed))
    own = to_rgb[:, unet.inputs.n_slices // 2]
    own[:] = 1 / signed.count(False)
    if any(signed):
        own[:, :3] = torch.tensor(_LAB_TO_RGB)
    elif len(signed) > 1:  # each channel gets a tint, so that they are told apart from the start
        own[torch.arange(len(signed)) % 3, torch.arange(len(signed))] *= 2
    layers.start_from(encoder.weights(), to_rgb.flatten(1))
    return unet.with_weights_of(layers)


def average(unets: Sequence[UNet]) -> UNet:
    """Return the mean of networks that began alike (Wortsman et al., 2022)."""
    names = unets[0].weights
    weights = {n: np.asarray(np.mean([u.weights[n] for u in unets], 0, np.float32)) for n in names}
    return replace(unets[0], weights=weights)


def descend(
    unet: UNet, crops: Crops, steps: int, on_step: Callable[[], None], device: Device
) -> UNet:
    """Return a network after one cycle of AdamW."""
    layers = unet.layers().to(device.name, memory_format=torch.channels_last).train()
    optimizer = torch.optim.AdamW(layers.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, steps, pct_start=_WARMING)
    *firsts, count = itertools.accumulate((each.n_maps for each in unet.outputs), initial=0)
    factors = torch.ones(count, device=device.name)
    factors[[first + 1 for first in firsts]] = _DEPTH_WEIGHT
    kind, is_halved = device.name.partition(":")[0], device.dtype != torch.float32
    for _ in range(steps):
        on_step()
        images, targets, weights = (each.to(device.name) for each in crops.draw_batch(firsts))
        with torch.autocast(kind, torch.bfloat16, enabled=is_halved):
            logits = layers(images.contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        torch.autograd.backward(factors @ _measure_losses(logits.float(), targets, weights))
        optimizer.step()
        schedule.step()
    return unet.with_weights_of(layers)


def _measure_losses(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return each map's mean cross-entropy, over the pixels where it is known."""
    losses = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    return losses.sum(dim=(0, 2, 3)) / (weights.sum(dim=(0, 2, 3)) + 1)
