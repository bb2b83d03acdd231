"""An index snapshot, with what searches of it share."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors import Block
from napari_bpt_retrieval.engine.descriptors.block import Longs
from napari_bpt_retrieval.engine.images import Plane, Shape
from napari_bpt_retrieval.engine.index import Index, Item
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.methods import get_method
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.scales import NodeSample
from napari_bpt_retrieval.engine.tree.partition import Doubles

ImageKey = tuple[str, Plane]


class Catalogue:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.method = get_method(index.settings.method, index.settings.model)
        self.blocks = tuple(Block(segment) for segment in index.segments)
        self.sample = NodeSample(index.segments)
        self.leaf_map = lru_cache(maxsize=16)(Block.leaf_map)

    def tiles_of(self, path: str, plane: Plane) -> list["Tile"]:
        segments, found = self.index.segments, self.index.items_of(path, plane)
        return [Tile(self, segments.index(segment), item) for segment, item in found]

    def tiles_showing(self, content_key: int, grid: Grid, image_shape: Shape) -> list["Tile"]:
        """Return the tiles with these pixels, in the same part of an image of the same size."""
        key = np.uint64(content_key)
        tiles = [
            Tile(self, number, int(item))
            for number, segment in enumerate(self.index.segments)
            for item in np.flatnonzero(segment.content_keys == key)
            if segment.live[item]
        ]
        return [
            each for each in tiles if (each.grid, each.record.image_shape) == (grid, image_shape)
        ]


@dataclass(frozen=True)
class Tile:
    """One item of the index: an image, or a part of a large one."""

    catalogue: Catalogue
    segment: int
    item: int

    @property
    def block(self) -> Block:
        return self.catalogue.blocks[self.segment]

    @cached_property
    def record(self) -> Item:
        return self.catalogue.index.segments[self.segment].item(self.item)

    @property
    def image(self) -> ImageKey:
        return self.record.path, self.record.plane

    @property
    def grid(self) -> Grid:
        return Grid(self.record.window, self.record.working_shape)

    @property
    def is_whole_image(self) -> bool:
        return self.record.window == (0, 0, *self.record.image_shape)

    @property
    def working_image_shape(self) -> Doubles:
        shape: Doubles = self.catalogue.index.segments[self.segment].working_image_shapes[self.item]
        return shape

    @cached_property
    def leaf_areas(self) -> Doubles:
        return self.block.leaf_areas(self.item)

    @cached_property
    def leaf_boxes(self) -> Longs:
        """Each leaf's top, left, bottom and right, in working pixels."""
        boxes = np.tile(np.array([*self.record.working_shape, 0, 0]), (len(self.leaf_areas) + 1, 1))
        _widen_boxes(self.leaf_map(), boxes)
        return boxes[1:]

    def leaf_map(self) -> NDArray[np.uint16]:
        return self.catalogue.leaf_map(self.block, self.item, self.record.working_shape)


@kernel
def _widen_boxes(leaf_map: NDArray[np.uint16], boxes: Longs) -> None:
    for row in range(leaf_map.shape[0]):
        for column in range(leaf_map.shape[1]):
            leaf = min(leaf_map[row, column], len(boxes) - 1)
            boxes[leaf, 0], boxes[leaf, 2] = min(boxes[leaf, 0], row), row + 1
            boxes[leaf, 1], boxes[leaf, 3] = (
                min(boxes[leaf, 1], column),
                max(boxes[leaf, 3], column + 1),
            )
