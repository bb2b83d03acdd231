"""Every node of a checked frame, with how well it outlines one of the frame's objects."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Labels, Longs
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import open_source, size_of
from napari_bpt_retrieval.engine.mask import Box, Mask, intersection, slices_within
from napari_bpt_retrieval.engine.scanner.overlaps import best_overlaps
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.checks import Check, Excerpt
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.locating import is_here
from napari_bpt_retrieval.engine.search.masking.wrapping import CheckedLeaves
from napari_bpt_retrieval.engine.search.query.query_image import QueryImage
from napari_bpt_retrieval.engine.search.query.reader import Query

_EDGE = 0.5  # of its size: a node this near to a frame's edge may show an object from beyond it
_MATCHING = 0.3  # the IoU from which it shows one of the frame's own instead
_MOST_FRAMES_FOR_MASKS = 16

_opened = WeakKeyDictionary[Excerpt, QueryImage]()


class CheckedTile(NamedTuple):
    """The part of a check that lies in one item of a table."""

    table: RegionTable
    item: int
    grid: Grid  # in the pixels of the check's image
    leaf_maps: NDArray[np.uint16]
    box: Box  # the frame's, as far as it is known here
    image_box: Box

    def nodes(self, kind: int, objects: Sequence[Mask]) -> tuple[Longs, Doubles]:
        """Return the nodes in the frame, and each one's best IoU with an object."""
        table, own = self.table, self.table.item_nodes(self.item)
        ious, _ = best_overlaps(table, self.item, self.leaf_maps, *self.number_objects(objects))
        geometry = table.geometry[own]
        centres = self.grid.full_size(geometry[:, :2])
        is_inner = np.not_equal(self.box, self.image_box)
        margins = _EDGE * geometry[:, 2:] * np.tile(self.grid.step, 2) * is_inner
        gaps = np.hstack([centres - self.box[:2], self.box[2:] - centres]) - margins
        known = ((gaps >= 0).all(axis=1) | (ious >= _MATCHING)) & (table.kinds[own] & kind > 0)
        return np.flatnonzero(known) + own.start, ious[known]

    def number_objects(self, objects: Sequence[Mask]) -> tuple[Labels, Doubles]:
        """Return the objects that reach it, as numbers in working pixels, and their whole areas."""
        here = [mask for mask in objects if intersection(mask.box, self.grid.window)]
        if not here:
            return np.zeros(self.grid.shape, np.int32), np.zeros(0)
        numbered = [Mask(m.box, (m.labels > 0) * np.int32(n)) for n, m in enumerate(here, 1)]
        numbers = self.grid.reduce(Mask.laid_over(numbered))
        areas = np.array([mask.area for mask in here]) / self.grid.step.prod()
        return numbers, areas


def in_reading_order(checks: Iterable[Check]) -> list[Check]:
    """Put drawn frames first, as they are spread over the collection."""
    return sorted(checks, key=lambda each: (not each.frame.draw, each.frame.digest or "", each.box))


def read_checked_tiles(check: Check, catalogue: Catalogue) -> Iterator[CheckedTile]:
    """Yield the index's tiles under a check, or else its own pixels, analysed alike."""
    if is_here(check.frame, catalogue):
        for tile in catalogue.tiles_of(*check.frame.image):
            if intersection(tile.grid.window, check.box):
                whole = (0, 0, *tile.record.image_shape)
                yield CheckedTile(
                    tile.table, tile.item, tile.grid, tile.leaf_maps(), check.box, whole
                )
    elif (excerpt := check.excerpt) and (box := intersection(check.box, excerpt.window)):
        with contextlib.suppress(QueryError):  # it has other channels, and so cannot teach here
            within = slices_within(box, excerpt.window)
            corners = within[0].start, within[1].start, within[0].stop, within[1].stop
            view = _image_of(excerpt, catalogue).view(corners)
            top, left, bottom, right = np.add(view.grid.window, 2 * excerpt.window[:2]).tolist()
            grid = Grid((top, left, bottom, right), view.grid.shape)
            yield CheckedTile(view.table, 0, grid, view.leaf_maps, box, excerpt.window)


def label_checked_leaves(
    checks: Sequence[Check], query: Query, catalogue: Catalogue
) -> Iterator[CheckedLeaves]:
    """Yield the leaves of outer parts and of the ground, in some checks that show such parts."""
    assert query.outer is not None
    label = query.outer.label
    shown = [c for c in checks if any(label in m.labels for m in c.objects.get(query.name, ()))]
    for check in in_reading_order(shown)[:_MOST_FRAMES_FOR_MASKS]:
        objects = Mask.laid_over(list(check.objects[query.name]))
        frame = Mask(check.box, np.ones(size_of(check.box), np.uint8))
        for tile in read_checked_tiles(check, catalogue):
            labels, is_known = tile.grid.reduce(objects), tile.grid.reduce(frame) > 0
            if len(np.unique(labels[labels > 0])) > 1:
                sides = labels == label, is_known & (labels == 0)
                covers = (tile.table.cover(tile.item, tile.leaf_maps[0][side]) for side in sides)
                yield CheckedLeaves(tile.table, tile.item, *covers)


def _image_of(excerpt: Excerpt, catalogue: Catalogue) -> QueryImage:
    if excerpt not in _opened or not _opened[excerpt].suits(catalogue.index):
        source = open_source(excerpt.picture, pixel_size=excerpt.pixel_size)
        image = _opened[excerpt] = QueryImage(source, (), catalogue.index)
        image.smallest = catalogue.index.settings.smallest_object or excerpt.smallest
    return _opened[excerpt]
