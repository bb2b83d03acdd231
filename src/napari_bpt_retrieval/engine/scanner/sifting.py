"""Kernels that sift nodes by their costs, of which most are too high."""

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import inner_kernel, kernel
from napari_bpt_retrieval.engine.scanner.lanes import (
    LANES,
    below,
    broadcast,
    first_lane,
    load,
    lowest,
    smaller,
)
from napari_bpt_retrieval.engine.scanner.layout import MISSING
from napari_bpt_retrieval.engine.scanner.table import RegionTable


def excluded_nodes(table: RegionTable, kind: int, ceilings: Floats, n_rows: int = 1) -> Floats:
    """Return rows with 0 for nodes of `kind` in items whose ceiling is not negative, and else ∞.

    They have room past the last node, as `FusedDistance.add` needs.
    """
    excluded = np.empty((n_rows, table.n_nodes + LANES), np.float32)
    excluded[:, -LANES:] = 0
    for row in excluded:
        _exclude(table.kinds, table.node_starts, ceilings, kind, row)
    return excluded


@inner_kernel
def _exclude(
    kinds: NDArray[np.uint8], starts: Longs, ceilings: Floats, kind: int, excluded: Floats
) -> None:
    for item in range(len(ceilings)):
        bit = np.uint8(kind if ceilings[item] >= 0 else 0)
        own, out = kinds[starts[item] : starts[item + 1]], excluded[starts[item] :]
        for node in range(len(own)):
            out[node] = np.float32(0) if own[node] & bit else np.float32(np.inf)


@inner_kernel
def least_of(costs: Floats) -> float:
    """Return the lowest cost, or ∞ if there is none."""
    lanes, rest = broadcast(np.inf), len(costs) - len(costs) % LANES
    for first in range(0, rest, LANES):
        lanes = smaller(lanes, load(costs, first))
    least = lowest(lanes)
    for cost in costs[rest:]:
        least = min(least, cost)
    return least


@kernel
def least_by_item(costs: Floats, starts: Longs) -> Doubles:
    least = np.empty(len(starts) - 1)
    for item in range(len(least)):
        least[item] = least_of(costs[starts[item] : starts[item + 1]])
    return least


@inner_kernel
def list_lanes(bits: int, first: int, places: Longs, count: int) -> int:
    """Add the places of some lanes, which start at `first`, to `count` others; return the sum."""
    while bits:
        places[np.uint64(count)] = first + first_lane(bits)
        count, bits = count + 1, bits & (bits - 1)
    return count


@inner_kernel
def list_below(costs: Floats, ceiling: float, places: Longs) -> int:
    """Write the places of the costs under a ceiling, and return their number."""
    count, rest = 0, len(costs) - len(costs) % LANES
    for first in range(0, rest, LANES):
        count = list_lanes(below(load(costs, first), ceiling), first, places, count)
    for place in range(rest, len(costs)):
        places[count] = place
        count += costs[place] < np.float32(ceiling)
    return count


@kernel
def nodes_below(costs: Floats, starts: Longs, ceilings: Floats) -> Longs:
    """Return the nodes that cost less than their item's ceiling."""
    nodes, count = np.empty(len(costs), np.int64), 0
    for item in range(len(ceilings)):
        added = list_below(costs[starts[item] : starts[item + 1]], ceilings[item], nodes[count:])
        nodes[count : count + added] += starts[item]
        count += added
    return nodes[:count]


@kernel
def take_disjoint(
    order: Longs, spans: NDArray[np.uint16], cores: NDArray[np.uint16], most: int
) -> Longs:
    """Return up to `most` of one item's nodes, taking each in turn unless it meets an earlier one.

    Noting by leaf what is taken answers `meet` in a time that does not grow with their number.
    """
    n_leaves = 0
    for node in order:
        n_leaves = max(n_leaves, int(spans[node, 1]), int(cores[node].max()) + 1)
    owners, core_ends = np.full(n_leaves, MISSING), np.full(n_leaves, n_leaves)
    taken, count = np.empty(min(most, len(order)), np.int64), 0
    for node in order:
        start, stop, first, last = spans[node, 0], spans[node, 1], cores[node, 0], cores[node, 1]
        is_free = count < most and (owners[first] == MISSING or owners[first] != owners[last])
        for leaf in range(start, stop):
            if not (is_free := is_free and owners[leaf] == MISSING and core_ends[leaf] >= stop):
                break
        if is_free:
            owners[start:stop], core_ends[first] = node, min(core_ends[first], last)
            taken[count] = node
            count += 1
    return taken[:count]
