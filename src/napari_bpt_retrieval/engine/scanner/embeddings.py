"""A network's features, stored for each leaf in 4 bits each, and pooled over nodes.

A node has two unit vectors: INSIDE, its leaves' mean, and CONTRAST, that mean less the mean of
some leaves around it. A dot product with either is a sum of dot products with leaves.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Floats, Ints, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.lanes import LANES, nibble_dots, side_by_side, store
from napari_bpt_retrieval.engine.scanner.table import RegionTable, require

Codes = NDArray[np.uint8]

INSIDE, CONTRAST = "learned.inside", "learned.contrast"
CODES, RINGS, LENGTHS = "learned.codes", "learned.rings", "learned.lengths"

STEP = 0.335  # standard deviations: the best even step for 16 levels of a normal variable
_MIDDLE_LEVEL = 7.5
_LARGEST_STEP = 1900  # 17 times this fits 16 bits
_SHORTEST = 0.02  # a contrast under this is the codes' rounding


@cache
def _signs(count: int) -> Floats:
    # Squares modulo a prime look random, and unlike a generator's stream can never change.
    return np.array([1 - 2 * (pow(i + 2, 5003, 10007) != 1) for i in range(count)], np.float32)


def encode(features: Floats) -> Codes:
    """Pack vectors of about unit length, after a fixed rotation that evens out their spread."""
    from scipy.fft import dct

    return quantize(dct(features * _signs(features.shape[-1]), norm="ortho"))


def quantize(vectors: NDArray[np.floating]) -> Codes:
    """Pack vectors that are rotated already."""
    count = vectors.shape[-1]
    levels = np.clip(np.floor(vectors * np.sqrt(count) / STEP) + 8, 0, 15).astype(np.uint8)
    return np.asarray(levels[..., : count // 2] | levels[..., count // 2 :] << 4, np.uint8)


def decode(codes: Codes) -> Floats:
    """Return the vectors, still rotated, which changes no angle."""
    levels = np.hstack([codes & 15, codes >> 4]).astype(np.float32) - np.float32(_MIDDLE_LEVEL)
    return np.asarray(levels * np.float32(STEP / levels.shape[1] ** 0.5), np.float32)


def stored(codes: Codes, areas: Doubles, spans: Ints, rings: NDArray[np.integer]) -> Arrays:
    """Return the arrays to store for one item."""
    lengths = np.column_stack(
        [np.linalg.norm(each, axis=1) for each in _pool_by_node(codes, areas, spans, rings)]
    )
    return {
        CODES: side_by_side(codes),
        RINGS: rings.astype(np.uint16),
        LENGTHS: np.maximum(lengths, _SHORTEST).astype(np.float32),
    }


def leaf_codes(table: RegionTable, item: int) -> Codes:
    strips = table.of_item(CODES, item)
    rows = strips.transpose(0, 2, 1, 3).reshape(-1, 2 * strips.shape[1])
    return np.asarray(rows[: table.leaf_starts[item + 1] - table.leaf_starts[item]], np.uint8)


def features(table: RegionTable, nodes: Longs) -> dict[str, Doubles]:
    """Return the INSIDE and the CONTRAST of each of `nodes`."""
    items, width = table.items_of(nodes), 4 * table.columns.array(CODES).shape[1]
    found = np.empty((2, len(nodes), width))
    for item in np.unique(items).tolist():
        own, codes = nodes[items == item], leaf_codes(table, item)
        rings = table.per_node(RINGS)[own]
        require(rings.max() < len(codes) == len(table.leaf_areas(item)))
        pooled = _pool_by_node(codes, table.leaf_areas(item), table.spans[own], rings)
        found[:, items == item] = pooled / table.per_node(LENGTHS, 2)[own].T[:, :, None]
    return {INSIDE: found[0], CONTRAST: found[1]}


def dots(table: RegionTable, items: Longs, directions: Mapping[str, Doubles]) -> Floats:
    """Return each node's features times `directions`; 0 for the nodes of other items."""
    codes, totals = table.columns.array(CODES), np.zeros(table.n_nodes, np.float32)
    require(codes.dtype == np.uint8 and codes.flags.c_contiguous)
    for name, direction in directions.items():
        require(codes.shape[1:] == (len(direction) // 4, LANES, 2))
        unit = max(abs(direction).max(), 1e-12) / _LARGEST_STEP
        whole, gain = np.rint(direction / unit), unit * STEP / np.sqrt(len(direction))
        low, high = (half.reshape(-1, 2) for half in np.hsplit(whole, 2))
        # A byte counts its high half 16 times over.
        pairs = np.stack([high - 16 * low, 0 * low, low], axis=1).astype(np.int16, order="C")
        _add_dots(
            codes.ctypes.data, np.array(table.columns.offsets(CODES)), pairs, gain,
            -_MIDDLE_LEVEL * whole.sum() * gain, table.per_leaf(schema.LEAF_EXTENT, 2), table.spans,
            table.per_node(RINGS), table.per_node(LENGTHS, 2), name == CONTRAST, table.node_starts,
            table.leaf_starts, items, totals,
        )  # fmt: skip
    return totals


def _pool_by_node(
    codes: Codes, areas: Doubles, spans: NDArray[np.integer], rings: NDArray[np.integer]
) -> Floats:
    """Return (2, nodes, features): the mean inside, and that less the mean of the ring."""
    pooled = np.zeros((2, len(spans), 2 * codes.shape[1]), np.float32)
    _pool(decode(codes), areas, spans.astype(np.int64), rings.astype(np.int64), pooled)
    return pooled


@kernel
def _pool(vectors: Floats, areas: Doubles, spans: Longs, rings: Longs, pooled: Floats) -> None:
    width = vectors.shape[1]
    running, running_area = np.zeros((len(areas) + 1, width)), np.zeros(len(areas) + 1)
    for leaf in range(len(areas)):
        running_area[leaf + 1] = running_area[leaf] + areas[leaf]
        for n in range(width):
            running[leaf + 1, n] = running[leaf, n] + areas[leaf] * vectors[leaf, n]
    share = np.float32(1 / rings.shape[1])
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        inside, contrast = pooled[0, node], pooled[1, node]
        per_pixel = 1 / (running_area[stop] - running_area[start])
        for n in range(width):
            inside[n] = contrast[n] = (running[stop, n] - running[start, n]) * per_pixel
        for leaf in rings[node]:
            for n in range(width):
                contrast[n] -= share * vectors[leaf, n]


@kernel
def _add_dots(
    address: int, code_starts: Longs, pairs: NDArray[np.int16], gain: float, offset: float,
    extents: Floats, spans: NDArray[np.uint16], rings: NDArray[np.uint16], lengths: Floats,
    is_contrast: bool, node_starts: Longs, leaf_starts: Longs, items: Longs, totals: Floats,
) -> None:  # fmt: skip
    stride, share = len(pairs) * 2 * LANES, np.float32(1 / rings.shape[1])
    # As long as any leaf's number can be, so that a damaged ring reads nothing outside it.
    by_leaf, running = np.zeros(2**16 + LANES, np.float32), np.zeros((2**16 + 1, 2))
    for item in items:
        first_leaf, n_leaves = leaf_starts[item], leaf_starts[item + 1] - leaf_starts[item]
        n_leaves = min(n_leaves, 2**16, LANES * (code_starts[item + 1] - code_starts[item]))
        for first in range(0, n_leaves, LANES):
            at = address + (code_starts[item] + first // LANES) * stride
            store(
                by_leaf, first, nibble_dots(at, pairs, 0, len(pairs), at + stride) * gain + offset
            )
        for leaf in range(n_leaves):
            area = extents[first_leaf + leaf, 0]
            running[leaf + 1, 0] = running[leaf, 0] + area
            running[leaf + 1, 1] = running[leaf, 1] + area * by_leaf[leaf]
        for node in range(node_starts[item], node_starts[item + 1]):
            start, stop = spans[node, 0], spans[node, 1]
            dot = np.float32(running[stop, 1] - running[start, 1])
            dot /= np.float32(running[stop, 0] - running[start, 0])
            for sample in range(rings.shape[1] if is_contrast else 0):
                dot -= share * by_leaf[rings[node, sample]]
            totals[node] += dot / lengths[node, int(is_contrast)]
