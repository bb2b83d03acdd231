"""Drawn z-stacks with known objects."""

import numpy as np
import tifffile
from helpers import iou
from scipy import ndimage

SHAPE = (26, 96, 112)
PIXEL, SPACING = 0.5, 1.0  # µm, so slices lie two pixels apart

#: Each is (slice, row, column, radius). In "b", the first two touch along z.
BALLS = {
    "a.tif": [(8, 24, 26, 11), (16, 66, 40, 10), (12, 40, 84, 12)],
    "b.tif": [(7, 30, 30, 11), (18, 31, 31, 11), (13, 68, 80, 10)],
}


def ball(z, row, column, radius, shape=SHAPE, spacing=SPACING / PIXEL):
    slices, rows, columns = np.ogrid[: shape[0], : shape[1], : shape[2]]
    return ((slices - z) * spacing) ** 2 + (rows - row) ** 2 + (columns - column) ** 2 < radius**2


def stack(*things, seed=0, shape=SHAPE):
    """Paint (mask, brightness) pairs on a dark ground, with some blur and noise."""
    values = np.full(shape, 100.0)
    for mask, brightness in things:
        values[mask] = brightness
    noise = np.random.default_rng(seed).normal(0, 15, shape)
    return (ndimage.gaussian_filter(values, (0.3, 0.6, 0.6)) + noise).astype(np.uint16)


def stack_of_balls(balls, seed=0):
    return stack(*((ball(*each), 900) for each in balls), seed=seed)


def write_stack(path, values, axes="ZYX"):
    metadata = {"axes": axes, "unit": "um", "spacing": SPACING}
    tifffile.imwrite(path, values, imagej=True, resolution=(1 / PIXEL,) * 2, metadata=metadata)
    return path


def write_stacks(folder):
    folder.mkdir()
    for seed, (name, balls) in enumerate(BALLS.items()):
        write_stack(folder / name, stack_of_balls(balls, seed))
    return folder


def click(z, row, column, *_, shape=SHAPE):
    labels = np.zeros(shape, np.uint8)
    labels[z, row, column] = 1
    return labels


def matches(hits, balls):
    """Each ball's best IoU with a hit."""
    return [max(iou(hit.mask(), ball(*each)) for hit in hits) for each in balls]
