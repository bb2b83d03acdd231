"""An image's trees together: the colour tree, and perhaps a tree of object masks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Ints, Longs
from napari_bpt_retrieval.engine.tree.lazy import lazy
from napari_bpt_retrieval.engine.tree.nesting import NestedMasks
from napari_bpt_retrieval.engine.tree.partition import Partition
from napari_bpt_retrieval.engine.tree.partition_tree import PartitionTree
from napari_bpt_retrieval.engine.tree.scene import Leaves, Scene


def scene_over(colour: Leaves, cells: Partition, tree: PartitionTree, smallest: float) -> Scene:
    """Stand a tree of masks on the colour leaves, which are cut along its own leaves, `cells`.

    So what lies around a mask is as local as what lies around a colour node.
    """
    pieces = colour.partition.split(cells.labels)
    parent = np.concatenate([pieces.values(cells.labels), tree.parent]) + np.int32(pieces.count)
    whole, new_number = PartitionTree(parent, pieces.count).in_leaf_order()
    leaves = colour.cut_into(pieces.relabel(new_number))
    return Scene(leaves, whole, smallest, first_wanted=pieces.count)


@dataclass(frozen=True, eq=False)
class Forest:
    """What descriptors describe.

    Each tree has leaves of its own that cover the image. Nodes are numbered through both trees:
    first the colour tree's leaves, then the mask tree's, then the other nodes of each.
    """

    scene: Scene
    masks: NestedMasks | None = None
    mask_scores: Doubles | None = None  # what speaks for each mask that was nested
    leaf_codes: NDArray[np.uint8] | None = None  # what a network sees in each leaf

    @lazy
    def partitions(self) -> list[Partition]:
        """Each tree's leaves."""
        return [self.scene.leaves.partition, *([self.masks.leaves] if self.masks else [])]

    @lazy
    def scenes(self) -> list[Scene]:
        """Each tree, to be measured."""
        if self.masks is None:
            return [self.scene]
        masks, colour = self.masks, self.scene
        return [colour, scene_over(colour.leaves, masks.leaves, masks.tree, colour.smallest)]

    def per_node(self, measure: Callable[[Scene], NDArray[Any]]) -> NDArray[Any]:
        """Return a row for each node, given a function that has one for each node of a scene."""
        rows = [measure(scene) for scene in self.scenes]
        return self.join(rows[0], *(each[self.scenes[1].first_wanted :] for each in rows[1:]))

    def join(self, colour: NDArray[Any], masks: NDArray[Any] | None = None) -> NDArray[Any]:
        """Put the rows of the two trees' nodes in the forest's order."""
        if masks is None:
            return colour
        one, other = (partition.count for partition in self.partitions)
        return np.concatenate([colour[:one], masks[:other], colour[one:], masks[other:]])

    @lazy
    def spans(self) -> Ints:
        """Each node's first leaf, and the end of its leaves."""
        shifted = self.masks.tree.spans + self.scene.tree.n_leaves if self.masks else None
        return self.join(self.scene.tree.spans, shifted)

    @lazy
    def leaf_areas(self) -> Doubles:
        return np.concatenate([partition.area for partition in self.partitions])

    @lazy
    def shared_pixels(self) -> Doubles:
        """The pixels that each colour leaf shares with each leaf of the mask tree."""
        pieces, (colour, cells) = self.scenes[1].leaves.partition, self.partitions
        shared = np.zeros((colour.count, cells.count))
        shared[pieces.values(colour.labels), pieces.values(cells.labels)] = pieces.area
        return shared

    def colour_leaves(self, scene: Scene) -> Longs:
        """Return the colour leaf that each leaf of one of `scenes` lies in."""
        return scene.leaves.partition.values(self.partitions[0].labels).astype(np.int64)
