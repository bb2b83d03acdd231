"""Region merging: join the cheapest pair of neighbours, again and again."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Ints
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.tree.partition import RegionGraph, linked_groups
from napari_bpt_retrieval.engine.tree.partition_tree import PartitionTree

_FLOOR = 1e-3  # keeps the other factors in play where means or gradients are equal


class Criterion(NamedTuple):
    """The exponents of a merge cost, which is the product of these factors."""

    difference: float = 2.0  # the distance between the regions' means
    size: float = 1.0  # a·b / (a + b), of the areas
    contrast: float = 0.0  # the mean gradient along the shared boundary
    exposure: float = 0.0  # the smaller perimeter over the shared boundary's length


WARD = Criterion()


def merge_regions(
    graph: RegionGraph,
    area: Doubles,
    means: Doubles,
    criterion: Criterion,
    *,
    until: int = 1,
    groups: Ints | None = None,
) -> PartitionTree:
    """Merge until `until` regions are left, or no two touch.

    `means` is (n_regions, k). Regions with the same positive value in `groups` join each other
    before anything else, touching or not, so that each group becomes a node.
    """
    n_regions = len(area)
    if groups is None:
        groups = np.zeros(n_regions, np.int32)
    else:
        graph = _with_bridges(graph, groups)
    parent = np.arange(max(2 * n_regions - 1, 0), dtype=np.int32)
    regions = np.column_stack([area, graph.perimeter(), groups, means])
    edges = np.column_stack([graph.length, graph.contrast, np.zeros(len(graph.length))])
    exponents = np.array(criterion, np.float64)
    n_nodes = _merge(graph.ends.flatten(), edges, regions, exponents, max(until, 1), parent)
    return PartitionTree(parent[:n_nodes], n_regions)


def _with_bridges(graph: RegionGraph, groups: Ints) -> RegionGraph:
    """Add an edge of no length between the separate pieces of each group."""
    inner = graph.ends[groups[graph.ends[:, 0]] == groups[graph.ends[:, 1]]]
    firsts = np.unique(linked_groups(inner, len(groups)), return_index=True)[1]
    firsts = firsts[np.argsort(groups[firsts], kind="stable")]
    pairs = np.column_stack([firsts[:-1], firsts[1:]]).astype(np.int32)
    pairs = pairs[(groups[pairs[:, 0]] == groups[pairs[:, 1]]) & (groups[pairs[:, 0]] > 0)]
    nothing = np.zeros(len(pairs))
    return RegionGraph(
        np.concatenate([graph.ends, pairs]),
        np.concatenate([graph.length, nothing]),
        np.concatenate([graph.contrast, nothing]),
        graph.border,
    )


_AREA, _PERIMETER, _GROUP, _MEANS = range(4)
_LENGTH, _CONTRAST, _COST = range(3)


@kernel
def _raise(base: float, exponent: float) -> float:
    # Most merges have exponents of 0 and 1, and a general power would double their time.
    return 1.0 if exponent == 0 else base if exponent == 1 else np.exp(exponent * np.log(base))


@kernel
def _cost(
    regions: Doubles, a: np.int64, b: np.int64, length: float, contrast: float, power: Doubles
) -> float:
    squared = 0.0
    for column in range(_MEANS, regions.shape[1]):
        squared += (regions[a, column] - regions[b, column]) ** 2
    size = regions[a, _AREA] * regions[b, _AREA] / (regions[a, _AREA] + regions[b, _AREA])
    length = max(length, _FLOOR)
    exposure = min(regions[a, _PERIMETER], regions[b, _PERIMETER]) / length
    cost = _raise(squared + _FLOOR**4, power[0] / 2) * _raise(size, power[1])
    cost *= _raise(contrast / length + _FLOOR, power[2]) * _raise(exposure, power[3])
    if regions[a, _GROUP] == regions[b, _GROUP] > 0:
        return -1 / (cost + 1e-12)  # below every other cost, in the same order
    return float(cost)


@kernel
def _sink(keys: Doubles, heap: Ints, size: int, slot: int) -> None:
    key, region = keys[slot], heap[slot]
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        child += child + 1 < size and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[slot], heap[slot] = keys[child], heap[child]
        slot = child
    keys[slot], heap[slot] = key, region


@kernel
def _merge(
    owner: Ints,
    edges: Doubles,
    regions: Doubles,
    power: Doubles,
    until: int,
    parent: NDArray[np.int32],
) -> int:
    # Edge e has the halves 2e and 2e + 1, each linked into its owner's list. The heap holds
    # regions, keyed by their cheapest edge when last looked at. Only a merge changes a cost, and
    # it re-keys the merged region, so a top whose key is still true is the cheapest of all.
    n_regions = len(regions)
    head, seen = np.full(n_regions, -1, np.int32), np.full(n_regions, -1, np.int32)
    link, node = np.full(len(owner), -1, np.int32), parent[:n_regions].copy()
    heap, keys = node.copy(), np.full(n_regions, np.inf)
    for half in range(len(owner)):
        a, edge = np.int64(owner[half]), half // 2
        if half % 2 == 0:
            b, length, contrast = np.int64(owner[half + 1]), edges[edge, 0], edges[edge, 1]
            edges[edge, _COST] = _cost(regions, a, b, length, contrast, power)
        link[half], head[a] = head[a], half
        keys[a] = min(keys[a], edges[edge, _COST])
    size = n_nodes = n_regions
    for slot in range(size // 2 - 1, -1, -1):
        _sink(keys, heap, size, slot)
    while size > 0 and 2 * n_regions - n_nodes > until:
        a, cheapest, key = np.int64(heap[0]), -1, np.inf
        half = head[a]
        while half >= 0:
            if edges[half // 2, _COST] < key:
                cheapest, key = half, edges[half // 2, _COST]
            half = link[half]
        if cheapest >= 0 and key <= keys[0]:
            b = np.int64(owner[cheapest ^ 1])
            parent[node[a]] = parent[node[b]] = n_nodes
            node[a] = n_nodes
            n_nodes += 1
            share = regions[b, _AREA] / (regions[a, _AREA] + regions[b, _AREA])
            for column in range(_MEANS, regions.shape[1]):
                regions[a, column] += share * (regions[b, column] - regions[a, column])
            regions[a, _AREA] += regions[b, _AREA]
            regions[a, _PERIMETER] += regions[b, _PERIMETER] - 2 * edges[cheapest // 2, _LENGTH]
            if regions[a, _GROUP] != regions[b, _GROUP]:
                regions[a, _GROUP] = 0
            edges[cheapest // 2, _COST] = np.inf  # an infinite cost marks an edge that is gone
            kept = -1
            for region in (a, b):
                half = head[region]
                while half >= 0:
                    following, edge, other = link[half], half // 2, owner[half ^ 1]
                    if edges[edge, _COST] < np.inf and seen[other] >= 0:
                        edges[seen[other], _LENGTH] += edges[edge, _LENGTH]
                        edges[seen[other], _CONTRAST] += edges[edge, _CONTRAST]
                        edges[edge, _COST] = np.inf
                    elif edges[edge, _COST] < np.inf:
                        seen[other], owner[half], link[half] = edge, a, kept
                        kept = half
                    half = following
            head[a], head[b], half, key = kept, -1, kept, np.inf
            while half >= 0:
                edge, b = half // 2, np.int64(owner[half ^ 1])
                seen[b] = -1
                edges[edge, _COST] = _cost(regions, a, b, edges[edge, 0], edges[edge, 1], power)
                key = min(key, edges[edge, _COST])
                half = link[half]
        keys[0] = key
        if key == np.inf:
            size -= 1
            keys[0], heap[0] = keys[size], heap[size]
        _sink(keys, heap, size, 0)
    return n_nodes
