"""Kernels that sift a segment's nodes, by their costs, into the layout's table of candidates."""

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.lanes import LANES, broadcast, load, lowest, smaller
from napari_bpt_retrieval.engine.scanner.layout import (
    CORE_FIRST,
    CORE_LAST,
    COST,
    REGION,
    ROW,
    START,
    STOP,
)
from napari_bpt_retrieval.engine.scanner.table import RegionTable

# A key has 10 bits for its item, 31 for its cost, and these for its place.
MOST_ITEMS, _PLACE_BITS = 2**10, 22


def excluded_nodes(table: RegionTable, kind: int, ceilings: Floats) -> Floats:
    """Return 0 for nodes of `kind` in items whose ceiling is not negative, and else ∞.

    The array has room past the last node, as `FusedDistance.add` needs.
    """
    excluded = np.empty(table.n_nodes + LANES, np.float32)
    excluded[-LANES:] = 0
    _exclude(table.kinds, table.node_starts, ceilings, kind, excluded)
    return excluded


@kernel
def _exclude(
    kinds: NDArray[np.uint8], starts: Longs, ceilings: Floats, kind: int, excluded: Floats
) -> None:
    for item in range(len(ceilings)):
        bit = np.uint8(kind if ceilings[item] >= 0 else 0)
        own, out = kinds[starts[item] : starts[item + 1]], excluded[starts[item] :]
        for node in range(len(own)):
            out[node] = np.float32(0) if own[node] & bit else np.float32(np.inf)


@kernel
def find_least(bounds: Floats, starts: Longs, least: Doubles) -> None:
    """Write each item's lowest bound."""
    for item in range(len(least)):
        lanes, rest = (
            broadcast(np.inf),
            starts[item + 1] - (starts[item + 1] - starts[item]) % LANES,
        )
        for first in range(starts[item], rest, LANES):
            lanes = smaller(lanes, load(bounds, first))
        least[item] = lowest(lanes)
        for node in range(rest, starts[item + 1]):
            least[item] = min(least[item], bounds[node])


@kernel
def select(bounds: Floats, starts: Longs, ceilings: Floats, nodes: Longs, counts: Longs) -> int:
    """List the nodes within their item's ceiling, count them by item, and return their number."""
    total = 0
    for item in range(len(ceilings)):
        ceiling, before = ceilings[item], total
        for first in range(starts[item], starts[item + 1] if ceiling >= 0 else 0, LANES):
            if first + LANES > len(bounds) or lowest(load(bounds, first)) <= ceiling:  # most not
                for node in range(first, min(first + LANES, starts[item + 1])):
                    nodes[total] = node
                    total += bounds[np.uint64(node)] <= ceiling
        counts[item] = total - before
    return total


@kernel
def sorting_keys(
    costs: NDArray[np.uint32], starts: Longs, first_item: int, end_item: int
) -> tuple[Longs, Longs]:
    """Return keys that sort some items' candidates by item and cost, and where each item starts.

    A region's candidates in an item run from starts[region, item] to starts[region, item + 1].
    Costs are not negative, so their bits sort as they do, and a plain sort is the fastest.
    """
    item_starts = np.zeros(end_item - first_item + 1, np.int64)
    keys, count = np.empty((starts[:, end_item] - starts[:, first_item]).sum(), np.int64), 0
    for item in range(first_item, end_item):
        for region in range(len(starts)):
            for place in range(starts[region, item], starts[region, item + 1]):
                rank = (item - first_item) << 31 | np.int64(costs[place] & 0x7FFFFFFF)
                keys[count] = rank << _PLACE_BITS | count
                count += 1
        item_starts[item - first_item + 1] = count
    return keys, item_starts


@kernel
def tabulate(
    keys: Longs, nodes: Longs, costs: Floats, starts: Longs, first_item: int, end_item: int,
    geometry: Floats, spans: NDArray[np.uint16], cores: NDArray[np.uint16],
) -> tuple[Doubles, Longs]:  # fmt: skip
    """Return the table in the order of the sorted `keys`, and the node in each row."""
    rows = np.empty(len(keys), np.int64)
    for rank, key in enumerate(keys):
        rows[key & (1 << _PLACE_BITS) - 1] = rank
    table, ordered, count = np.empty((len(keys), CORE_LAST + 1)), np.empty_like(rows), 0
    for item in range(first_item, end_item):
        for region in range(len(starts)):
            for place in range(starts[region, item], starts[region, item + 1]):
                row, node, count = np.uint64(rows[count]), np.uint64(nodes[place]), count + 1
                ordered[row], table[row, COST], table[row, REGION] = node, costs[place], region
                table[row, START], table[row, STOP] = spans[node, 0], spans[node, 1]
                table[row, CORE_FIRST], table[row, CORE_LAST] = cores[node, 0], cores[node, 1]
                for axis in range(3):
                    table[row, ROW + axis] = geometry[node, axis]
    return table, ordered
