"""The nodes of one image that are cheap enough to be part of a target."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import inner_kernel, kernel
from napari_bpt_retrieval.engine.scanner.lanes import LANES, broadcast, store
from napari_bpt_retrieval.engine.scanner.layout import COLUMN, COST, ROW, SIZE
from napari_bpt_retrieval.engine.scanner.sifting import list_below
from napari_bpt_retrieval.engine.schema import AXES_STEP

INVERSE_SIZE, N_ROWS = 4, 5  # candidates have this row after COST, ROW, COLUMN and SIZE
_SIZE_STEPS = 64  # eighths of an octave, from 1 working pixel on
_STEP_SHIFT = 20  # leaves a float's exponent and three more bits
_FIRST_STEP = int(np.float32(1).view(np.int32)) >> _STEP_SHIFT


class ImageNodes(NamedTuple):
    """What a layout looks at in one item of a `RegionTable`. Its nodes are numbered from 0."""

    geometry: Floats
    spans: NDArray[np.uint16]
    cores: NDArray[np.uint16]
    axes: NDArray[np.int8]  # in strips; only if turns count
    contacts: Longs  # only if relations count
    shape: Doubles  # of the whole image, in working pixels


class Candidates(NamedTuple):
    """Some nodes for each query region. A candidate's slot is its place in its region's rows."""

    nodes: Longs  # (k, slots)
    values: Floats  # (k, N_ROWS, slots), with a vector of infinite costs after the last
    counts: Longs  # (k,)
    least: Doubles  # (k,): no more than any of a region's candidates costs, or its being missing


class Partners(NamedTuple):
    """For each query region, the candidates that may be in the targets of one reference."""

    nodes: Longs  # (k, slots)
    costs: Floats
    counts: Longs  # (k,)


def make_room(n_regions: int, most_nodes: int) -> tuple[Candidates, Partners]:
    """Return the arrays that kernels fill for each image."""
    nodes = np.empty((2, n_regions, most_nodes + LANES), np.int64)
    values = np.ones((n_regions, N_ROWS, most_nodes + LANES), np.float32)
    counts, costs = np.zeros((2, n_regions), np.int64), np.empty_like(nodes[1], np.float32)
    candidates = Candidates(nodes[0], values, counts[0], np.zeros(n_regions))
    return candidates, Partners(nodes[1], costs, counts[1])


@kernel
def gather(
    candidates: Candidates, region: int, costs: Floats, geometry: Floats, ceiling: float
) -> None:
    """Take a region's nodes under a ceiling, roughly from small to large."""
    nodes, values = candidates.nodes[region], candidates.values[region]
    cheap, starts = np.empty(len(costs), np.uint32), np.zeros(_SIZE_STEPS + 1, np.uint32)
    count = list_below(costs, ceiling, nodes)
    for place in range(count):
        cheap[place] = nodes[place]
        starts[_size_step(geometry[cheap[place], 2]) + 1] += 1
    for step in range(_SIZE_STEPS):
        starts[step + 1] += starts[step]
    for place in range(count):
        node = cheap[place]
        step = _size_step(geometry[node, 2])
        slot = starts[step]
        starts[step], nodes[slot], values[COST, slot] = slot + 1, node, costs[node]
        values[ROW, slot], values[COLUMN, slot] = geometry[node, 0], geometry[node, 1]
        values[SIZE, slot] = geometry[node, 2]
    for slot in range(count):
        values[INVERSE_SIZE, slot] = np.float32(1) / values[SIZE, slot]
    store(values[COST], count, broadcast(np.inf))
    candidates.counts[region] = count


@inner_kernel
def _size_step(size: float) -> int:
    step = (int(np.float32(size).view(np.int32)) >> _STEP_SHIFT) - _FIRST_STEP
    return min(max(step, 0), _SIZE_STEPS - 1)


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
