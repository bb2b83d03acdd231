"""The nodes of one image that are cheap enough to be part of a target.

A target has one scale, and each region's cheapest nodes suit few scales. So a node is held against
what the other regions cost at least at the scales near its own, of which 64 ranges fill a vector.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Ints, Longs
from napari_bpt_retrieval.engine.kernels import inner_kernel, kernel
from napari_bpt_retrieval.engine.scanner.lanes import (
    LANES,
    Lanes,
    broadcast,
    larger,
    load,
    lowest,
    smaller,
    store,
)
from napari_bpt_retrieval.engine.scanner.layout import COLUMN, COST, ROW, SIZE, Pattern
from napari_bpt_retrieval.engine.scanner.sifting import least_of, list_below
from napari_bpt_retrieval.engine.schema import AXES_STEP

INVERSE_SIZE, N_ROWS = 4, 5  # candidates have this row after COST, ROW, COLUMN and SIZE

# Steps are read off a float's bits: its exponent, and three or four more.
_SIZE_SHIFT, _SCALE_SHIFT = 20, 19
_FIRST_SIZE = int(np.float32(1).view(np.int32)) >> _SIZE_SHIFT  # so sizes reach to 256 pixels
_FIRST_SCALE = int(np.float32(1 / 4).view(np.int32)) >> _SCALE_SHIFT  # and scales to 4
_EDGES = ((_FIRST_SCALE + np.arange(1, LANES, dtype=np.int32)) << _SCALE_SHIFT).view(np.float32)
_LOW_SCALES, _INVERSE_HIGH_SCALES = np.pad(_EDGES, (1, 0)), np.pad(np.reciprocal(_EDGES), (0, 1))
_SCALE_DEPTH = 2.0  # of a region's even share of what is to spare: dearer nodes change few bounds


class ImageNodes(NamedTuple):
    """What a layout looks at in one item of a `RegionTable`. Its nodes are numbered from 0."""

    geometry: Floats
    spans: NDArray[np.uint16]
    cores: NDArray[np.uint16]
    axes: NDArray[np.int8]  # in strips; only if turns count
    contacts: Ints  # only if relations count
    shape: Doubles  # of the whole image, in working pixels


class CandidateNodes(NamedTuple):
    """Some nodes for each query region. A candidate's slot is its place in its region's rows."""

    nodes: Longs  # (k, slots)
    values: Floats  # (k, N_ROWS, slots), with a vector of infinite costs after the last
    counts: Longs  # (k,)
    least: Doubles  # (k,): no more than any of a region's candidates costs, or its being missing
    bounds: Floats  # (k, slots): no more than a target costs that has this reference


class Partners(NamedTuple):
    """For each query region, the candidates that may be in the targets of one reference."""

    nodes: Longs  # (k, slots)
    costs: Floats
    counts: Longs  # (k,)


def make_room(n_regions: int, most_nodes: int) -> tuple[CandidateNodes, Partners]:
    """Return the arrays that kernels fill for each image."""
    nodes = np.empty((2, n_regions, most_nodes + LANES), np.int64)
    values = np.ones((n_regions, N_ROWS, most_nodes + LANES), np.float32)
    counts, (costs, bounds) = np.zeros((2, n_regions), np.int64), np.empty_like(nodes, np.float32)
    candidates = CandidateNodes(nodes[0], values, counts[0], np.zeros(n_regions), bounds)
    return candidates, Partners(nodes[1], costs, counts[1])


@inner_kernel
def may_hold_target(
    pattern: Pattern, costs: Floats, first: int, end: int, limit: float, least: Doubles
) -> bool:
    """Write each region's least cost among some nodes, and hold their sum against a limit."""
    for region in range(len(least)):
        least[region] = min(least_of(costs[region, first:end]), pattern.missing_costs[region])
    return bool(least.sum() < limit)


@kernel
def gather(
    pattern: Pattern, costs: Floats, first: int, geometry: Floats, limit: float,
    candidates: CandidateNodes,
) -> bool:  # fmt: skip
    """Take the nodes from `first` on that may be in a target under `limit`, if there are any."""
    k, end, least = len(costs), first + len(geometry), candidates.least
    depth = (limit - least.sum()) * min(_SCALE_DEPTH / max(k - 1, 1), 1)
    by_scale, total = np.empty((k + 2, LANES), np.float32), broadcast(0)
    for region in range(k):
        own, ceiling = costs[region, first:end], least[region] + depth
        cheap = candidates.nodes[region, : list_below(own, ceiling, candidates.nodes[region])]
        lanes = broadcast(min(ceiling, pattern.missing_costs[region]))
        if 2 * len(cheap) > len(own):  # then there is one for every scale
            lanes, cheap = broadcast(least[region]), cheap[:0]
        for node in cheap:
            scale = geometry[node, 2] * np.float32(1 / pattern.sizes[region])
            errors = _scale_errors(scale, np.float32(1) / scale)
            lanes = smaller(lanes, errors * pattern.size_weight + own[node])
        store(by_scale[region], 0, lanes)
        total += lanes
    if lowest(total) >= limit:
        return False
    # By a node's own scale, what the others cost if it is the reference, and if it is a partner.
    as_reference, as_partner = by_scale[k], by_scale[k + 1]
    for region in range(k):
        store(as_reference, 0, total - load(by_scale[region], 0))
        lanes = broadcast(np.inf)
        for step in range(LANES):
            if as_reference[step] + by_scale[region, step] < limit:
                errors = _scale_errors(_LOW_SCALES[step], _INVERSE_HIGH_SCALES[step])
                lanes = smaller(lanes, errors * pattern.size_weight + as_reference[step])
        store(as_partner, 0, lanes)
        own, unit = costs[region, first:end], np.float32(1 / pattern.sizes[region])
        _take(candidates, region, own, geometry, unit, as_reference, as_partner, limit)
    return True


@kernel
def _take(
    candidates: CandidateNodes, region: int, costs: Floats, geometry: Floats, unit: np.float32,
    as_reference: Floats, as_partner: Floats, limit: float,
) -> None:  # fmt: skip
    # They are put roughly in order of size, so that a vector of them has few partners.
    nodes, values = candidates.nodes[region], candidates.values[region]
    bounds, count = candidates.bounds[region], 0
    cheap, starts = np.empty(len(costs), np.uint32), np.zeros(LANES + 1, np.uint32)
    for place in range(list_below(costs, limit - lowest(load(as_partner, 0)), nodes)):
        node = cheap[np.uint64(count)] = np.uint32(nodes[place])
        size = geometry[node, 2]
        is_kept = costs[node] + as_partner[_step(size * unit, _SCALE_SHIFT, _FIRST_SCALE)] < limit
        starts[_step(size, _SIZE_SHIFT, _FIRST_SIZE) + np.uint64(1)] += is_kept
        count += is_kept
    for place in range(LANES):
        starts[place + 1] += starts[place]
    for node in cheap[:count]:
        size = geometry[node, 2]
        step = _step(size, _SIZE_SHIFT, _FIRST_SIZE)
        slot = starts[step]
        starts[step], nodes[slot], values[COST, slot] = slot + 1, node, costs[node]
        values[ROW, slot], values[COLUMN, slot] = geometry[node, 0], geometry[node, 1]
        others = as_reference[_step(size * unit, _SCALE_SHIFT, _FIRST_SCALE)]
        values[SIZE, slot], bounds[slot] = size, costs[node] + others
    for first in range(0, count, LANES):
        store(values[INVERSE_SIZE], first, broadcast(1) / load(values[SIZE], first))
    store(values[COST], count, broadcast(np.inf))
    store(bounds, count, broadcast(np.inf))
    candidates.counts[region] = count


@inner_kernel
def _scale_errors(low: float, inverse_of_high: float) -> Lanes:
    # The least size error between a range of scales and each of the 64.
    too_low, too_high = load(_LOW_SCALES, 0) * inverse_of_high, load(_INVERSE_HIGH_SCALES, 0) * low
    return larger(larger(too_low, too_high) - 1, 0)


@inner_kernel
def _step(value: float, shift: int, first: int) -> np.uint64:
    step = (int(np.float32(value).view(np.int32)) >> shift) - first
    return np.uint64(min(max(step, 0), LANES - 1))


@inner_kernel
def axis_of(strips: NDArray[np.int8], node: int, order: int) -> complex:
    """Return one of a node's axes, as a plane vector."""
    strip, lane = node // LANES, node % LANES
    return AXES_STEP * complex(strips[strip, order, lane, 0], strips[strip, order, lane, 1])


@inner_kernel
def meet(spans: NDArray[np.uint16], cores: NDArray[np.uint16], one: int, other: int) -> bool:
    """Nodes of one tree meet if their spans do, and others if one holds the other's core."""
    start, stop = spans[one, 0], spans[one, 1]
    other_start, other_stop = spans[other, 0], spans[other, 1]
    return bool(
        (start < other_stop and other_start < stop)
        or (start <= cores[other, 0] and cores[other, 1] < stop)
        or (other_start <= cores[one, 0] and cores[one, 1] < other_stop)
    )


@inner_kernel
def is_free(spans: NDArray[np.uint16], cores: NDArray[np.uint16], node: int, chosen: Longs) -> bool:
    """Whether a node meets none of the `chosen`, some of which may be MISSING."""
    for other in chosen:  # noqa: SIM110 (numba has no generators)
        if other >= 0 and meet(spans, cores, other, node):
            return False
    return True
