"""An index snapshot, with what searches of it share."""

import bisect
import hashlib
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.cache import Cache
from napari_bpt_retrieval.engine.images import Plane, Shape, fitted_shape
from napari_bpt_retrieval.engine.index import Index, Item
from napari_bpt_retrieval.engine.index.changes import list_indexed_files
from napari_bpt_retrieval.engine.index.records import list_earlier_digests
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.scanner.table import RegionTable, find_leaf_boxes
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.sample import NodeSample
from napari_bpt_retrieval.engine.unet.applying import Effort, with_network
from napari_bpt_retrieval.engine.unet.network import UNet

ImageKey = tuple[str, Plane]
"""An image's (path, plane), as `hit.image` gives them."""

_KEPT_NETWORKS = 4
_TILE_BYTES = 32_000  # about what a tile comes to hold once its masks are drawn
_DIGESTED_SIDE = 512  # an array is reduced to this for its digest, so a lazy one fits in memory


class Catalogue:
    """An index snapshot's tables and tiles, and a sample of its nodes."""

    def __init__(self, index: Index, plain: "Catalogue | None" = None) -> None:
        self.index = index
        self.plain = plain or self  # the same without a network's trees
        self._with_networks: dict[object, Catalogue] = {}
        self.tables = tuple(RegionTable(segment) for segment in index.segments)
        self.cache: Cache = plain.cache if plain else Cache()
        self.leaf_maps = self.cache.memoize(RegionTable.leaf_maps)
        self.tile = self.cache.memoize(partial(IndexedTile, self), lambda _: _TILE_BYTES)
        self.sample_of = self.cache.memoize(NodeSample.of_tables)
        self.digest_of = cache(self._digest_of)
        self.earlier_digests = cache(self._earlier_digests)

    def with_network(
        self, unet: UNet, images: frozenset[ImageKey] | None, effort: Effort
    ) -> "Catalogue":
        """Return the catalogue that has a network's trees in some planes, or in all."""
        known = self.plain._with_networks
        key = (unet, None if (unet, None) in known else images)
        found = known.pop(key, None)
        known[key] = found or Catalogue(
            with_network(self.plain.index, unet, images, effort), self.plain
        )
        for old in list(known)[:-_KEPT_NETWORKS]:
            del known[old]
        return known[key]

    @cached_property
    def sample(self) -> NodeSample:
        return NodeSample.of_index(self.index.segments)

    @cached_property
    def plane_shapes(self) -> dict[ImageKey, Shape]:
        """The shape of every indexed plane, in order of their names."""
        shapes = {
            (segment.record(item).path, segment.plane(item)): segment.image_shapes[item].tolist()
            for segment in self.index.segments
            for item in np.flatnonzero(segment.first_tiles).tolist()
        }
        return {key: (shapes[key][0], shapes[key][1]) for key in sorted(shapes)}

    def tiles_of(self, path: str, plane: Plane) -> list["IndexedTile"]:
        return [self.tile(*place) for place in self.index.places_of(path, plane)]

    def _digest_of(self, image: ImageKey) -> str | None:
        """Return what tells an image's pixels, as they were indexed; None if it is not here."""
        planes = self.index.stacks.planes(image)
        image = planes[len(planes) // 2]  # a stack is told by its middle slice
        if not (tiles := self.tiles_of(*image)):
            return None
        if self.index.folder is not None:
            return tiles[0].record.fingerprint.digest
        shape = fitted_shape(tiles[0].record.image_shape, _DIGESTED_SIDE)
        values = self.index.open_source(image[0]).read(image[1], None, shape).values
        return hashlib.sha256(values.tobytes()).hexdigest()[:32]

    def _earlier_digests(self, path: str) -> set[str]:
        """Return the digests that an image of several files had with fewer channels."""
        return list_earlier_digests(self.index.stored_image(path))

    @cached_property
    def paths_by_digest(self) -> dict[str, str]:
        """The indexed files by their contents; of equal ones, the first by name."""
        files = sorted(list_indexed_files(self.index.segments).items(), reverse=True)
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

    @property
    def content_key(self) -> int:
        """Equal for tiles and queries' views that have the same pixels."""
        return int(self.catalogue.index.segments[self.segment].content_keys[self.item])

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
        return find_leaf_boxes(self.leaf_maps(), len(self.leaf_areas))

    @cached_property
    def _tree_starts(self) -> list[int]:
        return self.table.tree_starts(self.item)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some of its pixels are transparent."""
        return not self.leaf_maps()[0].all()

    def tree_of(self, node: int) -> int:
        """Return which of its trees holds one of its table's nodes."""
        return bisect.bisect(self._tree_starts, self.table.spans.item(node, 0)) - 1

    def leaf_maps(self) -> NDArray[np.uint16]:
        return self.catalogue.leaf_maps(self.table, self.item, self.record.working_shape)

    def draw_node(self, node: int, label: int) -> Mask:
        """Return one of its table's nodes at full size."""
        first, end = self.table.spans[node].tolist()
        inside, box = _pixels_of(self.leaf_maps(), self.leaf_boxes, first, end)
        labels = inside if label == 1 else inside * np.min_scalar_type(label).type(label)
        if self.grid.is_reduced:
            return self.grid.enlarge(labels, *box[:2])
        top, left = self.grid.window[:2]
        return Mask((top + box[0], left + box[1], top + box[2], left + box[3]), labels)


@kernel
def _pixels_of(
    leaf_maps: NDArray[np.uint16], leaf_boxes: Longs, first: int, end: int
) -> tuple[NDArray[np.uint8], tuple[int, int, int, int]]:
    """Return 1 where the leaves from `first` to `end` lie, within their box, and that box."""
    boxes = leaf_boxes[first:end]
    top, left = boxes[:, 0].min(), boxes[:, 1].min()
    bottom, right = max(boxes[:, 2].max(), top + 1), max(boxes[:, 3].max(), left + 1)
    inside = np.zeros((bottom - top, right - left), np.uint8)
    for leaf_map in leaf_maps:
        for row, leaves in enumerate(leaf_map[top:bottom, left:right]):
            for column in range(len(leaves)):
                inside[row, column] |= first < leaves[column] <= end
    return inside, (top, left, bottom, right)
