"""Drawn pictures with known objects, and scenes made of them."""

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.descriptors import Exemplar, Matching
from napari_bpt_retrieval.engine.recipes import builtin_recipe
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable
from napari_bpt_retrieval.engine.tree import Forest, Pixels, grow_scene, painted_scene

SHAPE = (120, 160)
GROUND, RED, BLUE, YELLOW = (90, 120, 90), (210, 40, 40), (40, 70, 210), (235, 215, 60)
GREY_MATCHING = Matching((False,), (1.0,))


def disc(centre, radius, shape=SHAPE):
    rows, columns = np.mgrid[: shape[0], : shape[1]]
    return np.hypot(rows - centre[0], columns - centre[1]) < radius


def box(centre, half_height, half_width, shape=SHAPE):
    rows, columns = np.mgrid[: shape[0], : shape[1]]
    return (abs(rows - centre[0]) < half_height) & (abs(columns - centre[1]) < half_width)


def picture(*things, seed=0, shape=SHAPE):
    """Paint (mask, colour) pairs on softly mottled ground, with a little noise."""
    rng = np.random.default_rng(seed)
    image = GROUND + ndimage.gaussian_filter(rng.normal(0, 150, (*shape, 3)), (6, 6, 0))
    for mask, colour in things:
        image[mask] = colour
    return np.clip(image + rng.normal(0, 3, image.shape), 0, 255).astype(np.uint8)


def labelled(*masks):
    return sum(mask * np.uint8(label) for label, mask in enumerate(masks, 1))


def pixels_of(channels, valid=None):
    channels = np.array(channels, np.float32, ndmin=3, order="C")
    shape = channels.shape[1:]
    return Pixels(channels, (False,) * len(channels), valid, (0, 0, *shape), shape)


def mottled(seed, shape=(48, 64), n_channels=1):
    noise = np.random.default_rng(seed).normal(size=(n_channels, *shape))
    return np.clip(0.5 + 2 * ndimage.gaussian_filter(noise, (0, 2, 2)), 0, 1)


def exemplar_of(mask, method="default"):
    """Describe a bright mask on dark ground as a query region."""
    method = builtin_recipe(method)
    scene = grow_scene(pixels_of(0.2 + 0.5 * mask), method.tree, 10)
    scene = painted_scene(scene.leaves, scene.smallest, mask.astype(np.int32), 1)
    table = RegionTable(JoinedArrays([method.describe(Forest(scene))]))
    return Exemplar(table, table.n_nodes - 1)


def distance(descriptor, one, other, matching=GREY_MATCHING):
    probe = descriptor.probe(one, (), matching)
    return float(descriptor.distances(probe, other.table, np.array([other.node]))[0])
