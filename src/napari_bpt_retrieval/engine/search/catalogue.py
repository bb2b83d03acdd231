"""An index snapshot, with what searches of it share."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.images import Plane, fitted_shape
from napari_bpt_retrieval.engine.index import Index, Item
from napari_bpt_retrieval.engine.index.changes import indexed_files
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.scoring.scales import NodeSample
from napari_bpt_retrieval.engine.search.volumes.grower import Grower

ImageKey = tuple[str, Plane]

_KEPT_LEAF_MAP_PIXELS, _KEPT_TILES = 40_000_000, 1024
_DIGESTED_SIDE = 512  # an array is reduced to this for its digest, so a lazy one fits in memory


class Catalogue:
    """An index snapshot's tables and tiles, and a sample of its nodes."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.tables = tuple(RegionTable(segment) for segment in index.segments)
        self.sample = NodeSample(index.segments)
        largest = max(int(each.working_shapes.prod(axis=1).max()) for each in index.segments)
        self.leaf_maps = lru_cache(_KEPT_LEAF_MAP_PIXELS // largest)(RegionTable.leaf_maps)
        self.tile = lru_cache(maxsize=_KEPT_TILES)(partial(IndexedTile, self))
        self.grower = Grower(index)
        self._array_digests: dict[ImageKey, str] = {}

    def tiles_of(self, path: str, plane: Plane) -> list["IndexedTile"]:
        return [self.tile(*place) for place in self.index.places_of(path, plane)]

    def digest_of(self, image: ImageKey) -> str | None:
        """Return what tells an image's pixels, as they were indexed; None if it is not here."""
        planes = self.index.stacks.planes(image)
        image = planes[len(planes) // 2]  # a stack is told by its middle slice
        if not (tiles := self.tiles_of(*image)):
            return None
        if self.index.folder is not None:
            return tiles[0].record.fingerprint.digest
        if image not in self._array_digests:
            shape = fitted_shape(tiles[0].record.image_shape, _DIGESTED_SIDE)
            values = self.index.open_source(image[0]).read(image[1], None, shape).values
            self._array_digests[image] = hashlib.sha256(values.tobytes()).hexdigest()[:32]
        return self._array_digests[image]

    @cached_property
    def paths_by_digest(self) -> dict[str, str]:
        """The indexed files by their contents; of equal ones, the first by name."""
        files = sorted(indexed_files(self.index.segments).items(), reverse=True)
        return {file.record.image.digest: path for path, file in files if file.record.image.digest}


@dataclass(frozen=True)
class IndexedTile:
    """One item of the index: an image, or a part of a large one."""

    catalogue: Catalogue
    segment: int
    item: int

    @property
    def table(self) -> RegionTable:
        return self.catalogue.tables[self.segment]

    @cached_property
    def record(self) -> Item:
        return self.catalogue.index.segments[self.segment].item(self.item)

    @cached_property
    def image(self) -> ImageKey:
        segment = self.catalogue.index.segments[self.segment]
        return segment.record(self.item).path, segment.plane(self.item)

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.record.window, self.record.working_shape)

    @property
    def working_image_shape(self) -> Doubles:
        shape: Doubles = self.catalogue.index.segments[self.segment].working_image_shapes[self.item]
        return shape

    @cached_property
    def leaf_areas(self) -> Doubles:
        return self.table.leaf_areas(self.item)

    @cached_property
    def leaf_boxes(self) -> Longs:
        """Each leaf's top, left, bottom and right, in working pixels."""
        boxes = np.tile(np.array([*self.record.working_shape, 0, 0]), (len(self.leaf_areas) + 1, 1))
        for leaf_map in self.leaf_maps():
            _widen_boxes(leaf_map, boxes)
        return boxes[1:]

    def leaf_maps(self) -> NDArray[np.uint16]:
        return self.catalogue.leaf_maps(self.table, self.item, self.record.working_shape)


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
