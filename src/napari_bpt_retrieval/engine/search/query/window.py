"""The part of a query's image that is analysed: all of it, unless it is very large."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats, Ints
from napari_bpt_retrieval.engine.descriptors import Exemplar
from napari_bpt_retrieval.engine.images import Plane
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.scanner import embeddings
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.outlining.outliner import Outliner
from napari_bpt_retrieval.engine.search.outlining.prompting import Prompter
from napari_bpt_retrieval.engine.search.outlining.regions import NodeProposer
from napari_bpt_retrieval.engine.tree import Forest, Leaves, Pixels, painted_scene


@dataclass(frozen=True, eq=False)
class AnalysedWindow:
    """A window's pixels, and its nodes as the index has them or would have them."""

    grid: Grid
    leaves: Leaves  # of its colour tree
    smallest: float  # the smallest object to find, in working pixels
    table: RegionTable
    recipe: Recipe
    content_key: int
    origin: tuple[Path | None, Plane]
    lacking: tuple[int, ...]  # the collection's channels that it does not have
    empty: tuple[int, ...]  # those that hold only noise, here and in the whole collection
    network_view: Callable[[], Floats]

    @property
    def pixels(self) -> Pixels:
        return self.leaves.pixels

    @cached_property
    def leaf_maps(self) -> NDArray[np.uint16]:
        return self.table.leaf_maps(0, self.grid.shape)

    @cached_property
    def outliner(self) -> Outliner:
        sam = self.recipe.mask_network
        prompter = Prompter(sam, self.network_view) if sam else None
        return Outliner(self.pixels, NodeProposer(self.table, self.leaf_maps), prompter)

    @cached_property
    def any_node(self) -> Exemplar:
        """One of its nodes, which shows what features nodes have."""
        return Exemplar(self.table)

    def cover(self, mask: Bools) -> Doubles:
        """Count a working mask's pixels in each leaf of `table`."""
        return self.table.cover(0, self.leaf_maps[:, mask])

    def node_mask(self, node: int) -> Bools:
        """Return the working pixels of a node of `table`."""
        start, stop = self.table.spans[node]
        return np.asarray(((self.leaf_maps > start) & (self.leaf_maps <= stop)).any(axis=0))

    def describe_regions(self, regions: Ints, count: int) -> RegionTable:
        """Return a table whose last nodes are the painted regions 1 to `count`."""
        scene, codes = painted_scene(self.leaves, self.smallest, regions, count), None
        if self.recipe.networks:
            leaves = scene.leaves.partition.values(self.leaf_maps[0]) - 1
            codes = embeddings.leaf_codes(self.table, 0)[leaves]
        return RegionTable(JoinedArrays([self.recipe.describe(Forest(scene, leaf_codes=codes))]))

    def indexed_copies(self, index: Index) -> list[tuple[str, Plane]]:
        """Return the indexed images that have its pixels; its own file comes first."""
        shape = self.pixels.image_shape
        items = index.items_showing(self.content_key, self.grid.window, self.grid.shape, shape)
        found = {(segment.record(item).path, segment.plane(item)) for segment, item in items}
        return sorted(
            found, key=lambda i: ((index.folder and index.folder / i[0], i[1]) != self.origin, i)
        )
