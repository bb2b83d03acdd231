"""The nodes of one image that are cheap enough to be part of a target."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import kernel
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


@kernel
def room_for_candidates(n_regions: int, most_nodes: int) -> Candidates:
    width = most_nodes + LANES
    nodes = np.empty((n_regions, width), np.int64)
    values = np.ones((n_regions, N_ROWS, width), np.float32)
    return Candidates(nodes, values, np.zeros(n_regions, np.int64), np.zeros(n_regions))


@kernel
def gather(
    candidates: Candidates, region: int, costs: Floats, geometry: Floats, ceiling: float
) -> None:
    """Take a region's nodes under a ceiling, roughly from small to large."""
    nodes, values = candidates.nodes[region], candidates.values[region]
    cheap, starts = np.empty(len(costs), np.int64), np.zeros(_SIZE_STEPS + 1, np.int64)
    count = list_below(costs, ceiling, cheap)
    for node in cheap[:count]:
        starts[_size_step(geometry[node, 2]) + 1] += 1
    for step in range(_SIZE_STEPS):
        starts[step + 1] += starts[step]
    for node in cheap[:count]:
        size = geometry[node, 2]
        slot = starts[_size_step(size)]
        starts[_size_step(size)] += 1
        nodes[slot], values[COST, slot] = node, costs[node]
        values[ROW, slot], values[COLUMN, slot] = geometry[node, 0], geometry[node, 1]
        values[SIZE, slot], values[INVERSE_SIZE, slot] = size, np.float32(1) / size
    store(values[COST], count, broadcast(np.inf))
    candidates.counts[region] = count


@kernel
def _size_step(size: float) -> int:
    step = (int(np.float32(size).view(np.int32)) >> _STEP_SHIFT) - _FIRST_STEP
    return min(max(step, 0), _SIZE_STEPS - 1)


@kernel
def read_axes(strips: NDArray[np.int8], node: int, axes: Doubles) -> None:
    for n in range(len(axes)):
        axes[n] = AXES_STEP * strips[node // LANES, n // 2, node % LANES, n % 2]


@kernel
def meet(spans: NDArray[np.uint16], cores: NDArray[np.uint16], one: int, other: int) -> bool:
    """Nodes of one tree meet if their spans do, and others if one holds the other's core."""
    start, stop = spans[one, 0], spans[one, 1]
    other_start, other_stop = spans[other, 0], spans[other, 1]
    return bool(
        (start < other_stop and other_start < stop)
        or (start <= cores[other, 0] and cores[other, 1] < stop)
        or (other_start <= cores[one, 0] and cores[one, 1] < other_stop)
    )


@kernel
def is_free(spans: NDArray[np.uint16], cores: NDArray[np.uint16], node: int, chosen: Longs) -> bool:
    """Whether a node meets none of the `chosen`, some of which may be MISSING."""
    for other in chosen:  # noqa: SIM110 (numba has no generators)
        if other >= 0 and meet(spans, cores, other, node):
            return False
    return True
