"""Gradient descent on a network's weights.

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
from napari_bpt_retrieval.engine.training.crops import Crops
from napari_bpt_retrieval.engine.unet.network import UNet

# Chosen in benchmarks/finish.py --train.
_RATE, _WARMING, _DECAY = 5e-3, 0.15, 0.01
_DEPTH_WEIGHT = 4.0  # against the foreground's 1, since its losses are far smaller
# How lightness and the two chromas look to ResNet, as red, green and blue.
_LAB_TO_RGB = (1.0, 1.0, 0.35), (1.0, -0.4, 0.0), (1.0, 0.0, -1.0)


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
        images, targets, weights = (each.to(device.name) for each in crops.batch(firsts))
        with torch.autocast(kind, torch.bfloat16, enabled=is_halved):
            logits = layers(images.contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        torch.autograd.backward(factors @ _losses(logits.float(), targets, weights))
        optimizer.step()
        schedule.step()
    return unet.with_weights_of(layers)


def _losses(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return each map's mean cross-entropy, over the pixels where it is known."""
    losses = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    return losses.sum(dim=(0, 2, 3)) / (weights.sum(dim=(0, 2, 3)) + 1)
