"""Mask features in 4 bits each, after a fixed rotation that evens out their spread."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.scanner.table import RegionTable, require

Codes = NDArray[np.uint8]
Links = NDArray[np.uint16]  # rows of (leaf, patch, pixels in both)

STEP = 0.335  # standard deviations: the best even step for 16 levels of a normal variable


@cache
def _signs(count: int) -> Floats:
    # Squares modulo a prime look random, and unlike a generator's stream can never change.
    return np.array([1 - 2 * (pow(i + 2, 5003, 10007) != 1) for i in range(count)], np.float32)


def encode(features: Floats) -> Codes:
    from scipy.fft import dct

    count = features.shape[-1]
    even = dct(features * _signs(count), norm="ortho") * np.sqrt(count)
    levels = np.clip(np.floor(even / STEP) + 8, 0, 15).astype(np.uint8)
    return np.asarray(levels[..., : count // 2] | levels[..., count // 2 :] << 4, np.uint8)


def decode(codes: Codes) -> Floats:
    """Return stored patches' features, still rotated, which changes no angle."""
    levels = np.hstack([codes & 15, codes >> 4]).astype(np.float32) - np.float32(7.5)
    return np.asarray(levels * np.float32(STEP / levels.shape[1] ** 0.5), np.float32)


def codes_of(table: RegionTable, item: int) -> Codes:
    """Return an item's patches as rows, and then those that fill up its last strip."""
    strips = table.of_item("learned.codes", item)
    return np.asarray(strips.transpose(0, 2, 1, 3).reshape(-1, 2 * strips.shape[1]), np.uint8)


def leaf_features(codes: Codes, links: Links, n_leaves: int) -> Floats:
    from scipy.sparse import csr_array

    require((links[:, :2] < (n_leaves, len(codes))).all())
    leaf, patch, pixels = links.T.astype(np.int64)
    shares = pixels / np.bincount(leaf, pixels, n_leaves)[leaf]
    pooling = csr_array((shares.astype(np.float32), (leaf, patch)), shape=(n_leaves, len(codes)))
    return np.asarray(pooling @ decode(codes), np.float32)
