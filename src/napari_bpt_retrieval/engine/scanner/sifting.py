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
def tabulate(
    keys: Longs, nodes: Longs, items: Longs, costs: Floats, ends: Longs, starts: Longs,
    geometry: Floats, spans: NDArray[np.uint16], cores: NDArray[np.uint16],
) -> tuple[Doubles, Longs]:  # fmt: skip
    """Return the table, by item and then in the order of `keys`, and the node in each row."""
    rows, cursors = np.empty(len(keys), np.int64), starts.copy()
    for key in keys:
        place = key & 0xFFFFFFFF
        rows[place] = cursors[items[place]]
        cursors[items[place]] += 1
    table, ordered, region = np.empty((len(keys), CORE_LAST + 1)), np.empty_like(nodes), 0
    for place, node in enumerate(nodes):
        while place >= ends[region]:
            region += 1
        row = rows[place]
        ordered[row], table[row, COST], table[row, REGION] = node, costs[place], region
        table[row, START], table[row, STOP] = spans[node, 0], spans[node, 1]
        table[row, CORE_FIRST], table[row, CORE_LAST] = cores[node, 0], cores[node, 1]
        for axis in range(3):
            table[row, ROW + axis] = geometry[node, axis]
    return table, ordered
