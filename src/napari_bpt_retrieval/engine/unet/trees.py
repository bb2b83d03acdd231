"""The tree that a network's maps give for one class, with its objects divided into their parts."""

from dataclasses import dataclass

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Ints, Longs
from napari_bpt_retrieval.engine.tree import Partition, PartitionTree
from napari_bpt_retrieval.engine.unet.network import Maps, Output
from napari_bpt_retrieval.engine.unet.odds import LEAST_ODDS, measure_basins, weigh_cues
from napari_bpt_retrieval.engine.unet.watershed import Watershed, watershed

FOREGROUND = 0.5  # the probability from which a pixel is in some object
NO_PART = -1


@dataclass(frozen=True, eq=False)
class NetworkTree:
    """Its leaves cover the image. A node is one part of a basin, or of several that were joined."""

    cells: Partition
    tree: PartitionTree  # in leaf order
    parts: Longs  # of each node; NO_PART for the background and the root
    odds: Doubles  # that the whole which a node is part of is one object

    def objects(self, part: int) -> tuple[Ints, Longs]:
        """Take one part's likeliest nodes that share no pixel. Return their image, and them."""
        numbers, chosen = np.zeros(self.cells.count + 1, np.int32), []
        own = np.flatnonzero(self.parts == part)
        for node in own[np.argsort(-self.odds[own], kind="stable")].tolist():
            leaves = numbers[slice(*self.tree.spans[node])]
            if not leaves.any():
                chosen.append(node)
                leaves[:] = len(chosen)
        return numbers[self.cells.labels], np.array(chosen, np.int64)


def grow_tree(maps: Maps, output: Output, valid: Bools, pixel_area: float) -> NetworkTree:
    """Find the wholes in one class's maps, and then divide them."""
    found = watershed(maps.depth, (maps.foreground > FOREGROUND) & valid)
    odds = weigh_cues(measure_basins(found, maps, output, pixel_area), "basins")
    n_parts, basins = len(output.labels), found.basins
    cells = np.where(basins.labels >= 0, 1 + basins.labels * n_parts + maps.parts, 0)
    every = Partition(np.where(valid, cells, -1).astype(np.int32), 1 + basins.count * n_parts)
    filled = every.area > 0
    leaf_of_cell = np.where(filled, np.cumsum(filled) - 1, -1)

    count = int(filled.sum())
    parent, parts, node_odds = [-1] * count, [NO_PART] * count, [LEAST_ODDS] * count
    for part in range(n_parts):
        tops = _copy_merges(found, leaf_of_cell[1 + part :: n_parts].tolist(), parent)
        parts += [NO_PART] * (len(parent) - len(parts))
        node_odds += [LEAST_ODDS] * (len(parent) - len(node_odds))
        for top, own in zip(tops, odds.tolist(), strict=True):
            if top >= 0:
                parts[top], node_odds[top] = part, max(node_odds[top], own)
    joined = np.array([*parent, -1], np.int32)
    joined[joined < 0] = len(parent)

    tree, new_number = PartitionTree(joined, count).in_leaf_order()
    order = np.append(np.argsort(new_number), np.arange(count, len(joined))).astype(int)
    return NetworkTree(
        every.only(filled).relabel(new_number),
        tree,
        np.array([*parts, NO_PART], np.int64)[order],
        np.array([*node_odds, LEAST_ODDS])[order],
    )


def _copy_merges(found: Watershed, leaves: list[int], parent: list[int]) -> list[int]:
    """Repeat the basins' merges for one part. Return what each whole has of it, or -1."""
    tops = leaves + [-1] * (len(found.tree) - len(leaves))
    for node, above in enumerate(found.tree.parent.tolist()):
        if above == node or tops[node] < 0:
            continue
        if tops[above] < 0:
            tops[above] = tops[node]
        else:
            parent[tops[above]] = parent[tops[node]] = len(parent)
            tops[above] = len(parent)
            parent.append(-1)
    return tops
