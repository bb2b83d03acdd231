"""The merge tree of a depth map: its watershed basins, joined in the order of their dynamics.

A basin's dynamic is how far one must descend from its peak to reach a higher one (Grimaud, 1992).
No one threshold on it parts touching objects of every kind, so the tree keeps every choice.
"""

from dataclasses import dataclass

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats, Ints, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.tree import Partition, PartitionTree

_RIPPLE = 0.02  # a peak with a smaller dynamic has no basin of its own


@dataclass(frozen=True, eq=False)
class Watershed:
    """Basins, in leaf order, and a tree over each connected group of them."""

    basins: Partition  # the background is no region
    tree: PartitionTree
    peaks: Doubles  # of each node
    dynamics: Doubles  # at which each node's children were joined; 0 for a leaf


def watershed(depth: Floats, inside: Bools) -> Watershed:
    """Flood the pixels that are `inside`, from the peaks of `depth` downwards."""
    depth, pixels = np.pad(depth, 1), np.flatnonzero(np.pad(inside, 1))
    pixels = pixels[np.argsort(-depth.flat[pixels], kind="stable")]
    labels = np.full(depth.shape, -1, np.int32)
    peaks, passes, dynamics = _flood(depth.ravel(), pixels, depth.shape[1], labels.ravel())
    order = np.argsort(dynamics, kind="stable")
    n_ripples = int(np.searchsorted(dynamics[order], _RIPPLE))

    ripples = PartitionTree(_join_pairs(len(peaks), passes[order[:n_ripples]]), len(peaks))
    basin_of = ripples.roots_of_leaves()
    count, order = len(peaks) - n_ripples, order[n_ripples:]
    parent = _join_pairs(count, basin_of[passes[order]])
    tree, new_number = PartitionTree(parent, count).in_leaf_order()
    basins = Partition(labels[1:-1, 1:-1], len(peaks)).relabel(new_number[basin_of])

    heights = np.full(len(tree), -np.inf)
    np.maximum.at(heights, new_number[basin_of], peaks)
    for node, above in enumerate(tree.parent.tolist()):
        heights[above] = max(heights[above], heights[node])
    return Watershed(basins, tree, heights, np.append(np.zeros(count), dynamics[order]))


@kernel
def _find_root(sets: Ints, member: int) -> int:
    while sets[member] != member:
        sets[member] = sets[sets[member]]
        member = sets[member]
    return member


@kernel
def _flood(depth: Floats, pixels: Longs, width: int, labels: Ints) -> tuple[Floats, Ints, Floats]:
    # Basins are numbered from the highest peak down, so of two sets the lower number stays.
    peaks, sets = np.empty(len(pixels), np.float32), np.empty(len(pixels), np.int32)
    passes, dynamics = np.empty((len(pixels), 2), np.int32), np.empty(len(pixels), np.float32)
    n_basins = n_passes = 0
    for pixel in pixels:
        neighbours, highest = (pixel - width, pixel - 1, pixel + 1, pixel + width), -1
        for other in neighbours:
            if labels[other] >= 0 and (highest < 0 or depth[other] > depth[highest]):
                highest = other
        if highest < 0:
            labels[pixel] = sets[n_basins] = n_basins
            peaks[n_basins] = depth[pixel]
            n_basins += 1
            continue
        own = labels[pixel] = labels[highest]
        for other in neighbours:
            if labels[other] >= 0 and labels[other] != own:
                one, two = _find_root(sets, own), _find_root(sets, labels[other])
                if one != two:
                    sets[max(one, two)] = min(one, two)
                    passes[n_passes, 0], passes[n_passes, 1] = own, labels[other]
                    dynamics[n_passes] = peaks[max(one, two)] - depth[pixel]
                    n_passes += 1
    return peaks[:n_basins], passes[:n_passes], dynamics[:n_passes]


@kernel
def join_basins(peaks: Doubles, pairs: Longs, heights: Doubles, least_dynamic: float) -> Ints:
    """Return each basin's object, given the passes between basins from the highest down."""
    sets = np.arange(len(peaks), dtype=np.int32)
    for number, height in enumerate(heights):
        one, two = _find_root(sets, pairs[number, 0]), _find_root(sets, pairs[number, 1])
        higher, lower = (one, two) if peaks[one] >= peaks[two] else (two, one)
        if peaks[lower] - height < least_dynamic:
            sets[lower] = higher
    for basin in range(len(sets)):
        sets[basin] = _find_root(sets, basin)
    return sets


@kernel
def _join_pairs(n_leaves: int, pairs: Ints) -> Ints:
    """Return the parents that joining pairs of leaves gives. No pair may be joined already."""
    parent = np.arange(n_leaves + len(pairs), dtype=np.int32)
    sets = parent.copy()
    for number in range(len(pairs)):
        one, two = _find_root(sets, pairs[number, 0]), _find_root(sets, pairs[number, 1])
        parent[one] = parent[two] = sets[one] = sets[two] = n_leaves + number
    return parent
