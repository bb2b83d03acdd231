"""Making masks that nearly nest into a tree, as the thesis forces regions into one (6.5.5)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Ints
from napari_bpt_retrieval.engine.mask import Mask, slices_within
from napari_bpt_retrieval.engine.tree.partition import Partition
from napari_bpt_retrieval.engine.tree.partition_tree import PartitionTree

_MOST_DISTORTION = 0.15  # of a mask's area: what it may gain or lose so that another nests in it
NO_MASK = -1


@dataclass(frozen=True, eq=False)
class NestedMasks:
    """A tree whose leaves are what each mask, and the whole image, leaves of itself."""

    leaves: Partition
    tree: PartitionTree  # in leaf order
    mask_of_node: Ints  # the mask that a node is, or is a remainder of; else NO_MASK
    is_remainder: Bools


def nest(masks: Sequence[Mask], shape: tuple[int, ...], valid: Bools | None) -> NestedMasks:
    """Build the tree of `masks`, best first. One that straddles a better one is left out.

    Besides each mask, what its largest child leaves of it is a node, and so is what all leave.
    """
    kept = sorted(_compatible(masks), key=lambda number: -masks[number].area)
    cells, children = np.zeros(shape, np.int32), [list[int]() for _ in range(len(kept) + 1)]
    for cell, number in enumerate(kept, 1):
        mask = masks[number]
        under, inside = cells[slices_within(mask.box, (0, 0, *shape))], mask.labels > 0
        children[int(np.bincount(under[inside]).argmax())].append(cell)
        under[inside] = cell
    if valid is not None:
        cells[~valid] = -1
    filled = np.bincount(cells[cells >= 0], minlength=len(children)) > 0
    leaves = Partition(cells, len(children)).only(filled)

    parent, owners = list(range(leaves.count)), np.array([NO_MASK, *kept])
    mask_of_node, is_remainder = owners[filled].tolist(), [True] * leaves.count
    leaf_of_cell, top_of_cell = np.cumsum(filled) - 1, dict[int, int]()

    def join(nodes: list[int], cell: int) -> list[int]:
        if len(nodes) < 2:
            return nodes
        for node in nodes:
            parent[node] = len(parent)
        parent.append(len(parent))
        mask_of_node.append(owners[cell])
        is_remainder.append(True)
        return [parent[-1]]

    for cell in reversed(range(len(children))):
        tops = [top_of_cell[child] for child in children[cell] if child in top_of_cell]
        rest = join([int(leaf_of_cell[cell])] * int(filled[cell]) + tops[1:], cell)
        for top in join(rest + tops[:1], cell):
            top_of_cell[cell] = top
            if mask_of_node[top] == owners[cell]:
                is_remainder[top] = False

    tree, new_number = PartitionTree(np.array(parent, np.int32), leaves.count).in_leaf_order()
    order = np.append(np.argsort(new_number), np.arange(leaves.count, len(parent))).astype(int)
    return NestedMasks(
        leaves.relabel(new_number),
        tree,
        np.array(mask_of_node, np.int32)[order],
        np.array(is_remainder, bool)[order],
    )


def _compatible(masks: Sequence[Mask]) -> list[int]:
    boxes = np.array([mask.box for mask in masks]).reshape(-1, 4)
    areas, kept = np.array([mask.area for mask in masks]), np.zeros(len(masks), bool)
    for number, mask in enumerate(masks):
        smaller, larger = np.minimum(areas, mask.area), np.maximum(areas, mask.area)
        meet = ((boxes[:, :2] < mask.box[2:]) & (mask.box[:2] < boxes[:, 2:])).all(axis=1)
        rivals = np.flatnonzero(kept & meet & (smaller > 2 * _MOST_DISTORTION * larger))
        shared = np.array([mask.overlap(masks[rival]) for rival in rivals.tolist()])
        distortion = np.minimum(shared, smaller[rivals] - shared)
        kept[number] = (distortion <= _MOST_DISTORTION * larger[rivals]).all()
    return [int(number) for number in np.flatnonzero(kept)]
