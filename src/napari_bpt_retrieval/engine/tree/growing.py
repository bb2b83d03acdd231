"""From pixels to a Scene, by a recipe."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.tree.merging import Criterion, merge_regions
from napari_bpt_retrieval.engine.tree.partition import watershed_basins
from napari_bpt_retrieval.engine.tree.partition_tree import PartitionTree
from napari_bpt_retrieval.engine.tree.scene import HISTOGRAM_BINS, Leaves, Pixels, Scene

# What the slope and the coherence of each texture level count for when regions merge.
_TEXTURE_GAIN = np.array([[1.5, 0, 0, 0.3], [0.5, 0, 0, 0.3], [1.0, 0, 0, 0]]).ravel()
_CHROMA_HISTOGRAM_GAIN, _OTHER_HISTOGRAM_GAIN = 0.5, 0.15


@dataclass(frozen=True)
class TreeRecipe:
    """How watershed basins become leaves, and leaves a tree."""

    fewest_leaves: int
    leaves_per_object: float  # per square of the smallest object's size, where that gives more
    leaf_criterion: Criterion
    criterion: Criterion
    textured: bool  # whether regions are compared by histograms and texture, or by means alone


def grow_scene(
    pixels: Pixels, recipe: TreeRecipe, smallest: float, objects: NDArray[np.integer] | None = None
) -> Scene:
    """Build an image's tree. Each positive label in `objects` becomes one of its nodes."""
    basins = watershed_basins(pixels.balanced, pixels.gradient)
    cuts = objects
    if pixels.valid is not None:
        cuts = np.where(pixels.valid, 0 if objects is None else objects, -1)
    if cuts is not None:
        basins = basins.split(cuts)
    graph = basins.graph(pixels.gradient)
    n_leaves = int(pixels.gradient.size * recipe.leaves_per_object / smallest**2)
    n_leaves = max(n_leaves, recipe.fewest_leaves)
    if objects is not None:
        owner = basins.values(objects)
        graph = graph.subset(owner[graph.ends[:, 0]] == owner[graph.ends[:, 1]])
        n_leaves += len(np.unique(owner))
    means = basins.means(pixels.balanced if recipe.textured else pixels.channels)
    coarse = merge_regions(graph, basins.area, means, recipe.leaf_criterion, until=n_leaves)
    leaves = Leaves(pixels, basins.relabel(coarse.roots_of_leaves()))
    groups = None if objects is None else leaves.partition.values(objects)
    tree = merge_regions(
        leaves.graph,
        leaves.area,
        _appearance(leaves, pixels.signed) if recipe.textured else leaves.means,
        recipe.criterion,
        groups=groups,
    )
    tree, new_number = tree.in_leaf_order()
    groups = None if groups is None else groups[np.argsort(new_number)]
    return Scene(leaves.renumber(new_number), tree, smallest, groups)


def painted_scene(
    leaves: Leaves, smallest: float, regions: NDArray[np.integer], n_regions: int
) -> Scene:
    """Cut leaves along painted regions 1 to n, and make those the last n nodes."""
    pieces = leaves.partition.split(regions)
    owner = pieces.values(regions)
    parent = np.arange(pieces.count + n_regions, dtype=np.int32)
    parent[: pieces.count][owner > 0] = pieces.count + owner[owner > 0] - 1
    tree, new_number = PartitionTree(parent, pieces.count).in_leaf_order()
    cut = leaves.cut_into(pieces.relabel(new_number))
    return Scene(cut, tree, smallest, first_wanted=pieces.count)


def _appearance(leaves: Leaves, signed: tuple[bool, ...]) -> Doubles:
    histogram_gain = np.where(signed, _CHROMA_HISTOGRAM_GAIN, _OTHER_HISTOGRAM_GAIN)
    texture_gain = np.tile(_TEXTURE_GAIN, signed.count(False))
    return np.hstack(
        [
            leaves.means,
            np.sqrt(leaves.histograms) * histogram_gain.repeat(HISTOGRAM_BINS),
            (leaves.textures * texture_gain)[:, texture_gain > 0],
        ]
    )
