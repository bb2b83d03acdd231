"""From clicks on one image to the marks that mend its masks."""

import copy
import threading
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import size_of, slices_of
from napari_bpt_retrieval.engine.images.network_view import network_view
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.indexed_image import IndexedImage
from napari_bpt_retrieval.engine.mask import Box, Mask, intersection, slices_within
from napari_bpt_retrieval.engine.mending import shapes
from napari_bpt_retrieval.engine.mending.choosing import Usual
from napari_bpt_retrieval.engine.mending.outliner import Outliner, Sizes
from napari_bpt_retrieval.engine.mending.shapes import Point
from napari_bpt_retrieval.engine.search import Hit, ImageKey, Mark, QueryImage, pipeline
from napari_bpt_retrieval.engine.search.grid import Grid

_MOST_MODELS = 30  # hits that tell what the usual object of a class is like


class Mend(NamedTuple):
    """One change to an image's masks. `Results.mended` applies it.

    Attributes
    ----------
    marks
        The new masks, accepted.
    withdrawn
        The keys of the masks that they replace, whose marks no longer hold.
    larger
        How many sizes above the mender's own choice it went. There may be fewer than were asked.
    """

    marks: tuple[Mark, ...]
    withdrawn: tuple[Hashable, ...] = ()
    larger: int = 0


class Mender:
    """Answers clicks on one image. `Results.mender` gives one.

    Points are (row, column). With the learned method SAM's decoder outlines what is under them,
    and otherwise the image's tree and its edges do. A new mask never takes pixels from another hit.
    """

    def __init__(self, search: pipeline.Search, image: ImageKey, hits: Iterable[Hit]) -> None:
        self._search, self._hits = search, list(hits)
        self._image = IndexedImage(search.catalogue, *image)
        self._analysis = _Analysis(search.catalogue.index, image)

    def among(self, hits: Iterable[Hit]) -> Self:
        """Return a mender for the image as it is with other hits. It keeps the analysis."""
        other = copy.copy(self)
        other._hits = list(hits)
        return other

    def prepare(self, point: Sequence[float] = (0, 0)) -> None:
        """Analyse the image round a point now, so that a click there is answered at once."""
        self._view(shapes.box_of(self._pixel(point)))

    def add(
        self,
        point: Sequence[float],
        class_name: str | None = None,
        *,
        label: int | None = None,
        larger: int = 0,
    ) -> Mend:
        """Add the object under a point that no hit holds.

        Parameters
        ----------
        class_name
            Its class. Left out, the first.
        label
            Which of the query's labels it gets. Left out, the first.
        larger
            Take the outline that is this many sizes larger than the likeliest, or smaller.
        """
        pixel, classes = self._pixel(point), self._search.classes
        name = class_name or next(iter(classes))
        if name not in classes:
            raise QueryError(f"There is no class {name!r} yet. Give it an example first.")
        if any(shapes.holds(hit.drawn, pixel) for hit in self._hits):
            raise QueryError("A hit is there already. Split it, or reject it first.")
        query = classes[name].model.query
        label = label or query.labels[0]
        examples = [piece.paint for region in query.regions for piece in region.pieces]
        alike = [hit.drawn for hit in self._hits if hit.class_name == name][:_MOST_MODELS]
        models = [shapes.only(mask, label) for mask in (*alike, *examples)]
        view = self._view(shapes.box_of(pixel))
        usual = Usual.of([mask for mask in models if mask.area] or examples, view.grid.step.mean())
        sizes = view.outliner.objects_at(view.point(pixel), usual, view.reduced(self._masks()))
        mask, larger = self._chosen(view, sizes, larger, self._masks())
        return Mend((self._mark(shapes.labelled(mask, label), name),), (), larger)

    def split(self, hit: Hit, first: Sequence[float], second: Sequence[float]) -> Mend:
        """Part a hit that holds two objects, given a point in each."""
        pixels, others = (self._pixel(first), self._pixel(second)), self._masks(but=[hit])
        view = self._view(shapes.around(hit.box, *map(shapes.box_of, pixels)))
        points, whole = (view.point(pixels[0]), view.point(pixels[1])), view.reduced([hit.drawn])
        if points[0] == points[1] or not any(shapes.holds(whole, each) for each in points):
            raise QueryError("Click once inside each of the two objects that the hit holds.")
        found = view.outliner.parts(whole, points, view.reduced(others)) or ()
        parts = [view.enlarged(part).without(others) for part in found]
        if not (parts and all(part.area for part in parts)):
            raise QueryError("That does not part the hit. Click near the middle of each object.")
        marks = [
            self._mark(shapes.labelled_like(each, hit.drawn), hit.class_name) for each in parts
        ]
        return Mend(tuple(marks), (hit.key,))

    def join(self, hit: Hit, other: Hit) -> Mend:
        """Make one object of two hits. It gets the first one's class."""
        if hit.key == other.key or hit.image != other.image:
            raise QueryError("Only two different hits in one image can be joined.")
        joined = shapes.joined(hit.drawn, other.drawn).without(self._masks(but=[hit, other]))
        return Mend((self._mark(joined, hit.class_name),), (hit.key, other.key))

    def add_piece(self, hit: Hit, point: Sequence[float], *, larger: int = 0) -> Mend:
        """Add the piece under a point beside the hit. `larger` is as for `add`."""
        pixel = self._pixel(point)
        if any(shapes.holds(each.drawn, pixel) for each in (hit, *self._hits)):
            raise QueryError(
                "That piece belongs to a hit already. Use Join to make one of the two."
            )
        view, others = self._view(shapes.around(hit.box, shapes.box_of(pixel))), self._masks([hit])
        sizes = view.outliner.pieces_beside(
            view.reduced([hit.drawn]), view.point(pixel), view.reduced(others)
        )
        piece, larger = self._chosen(view, sizes, larger, others)
        joined = shapes.joined(hit.drawn, shapes.labelled_like(piece, hit.drawn))
        joined = joined.without(self._masks(but=[hit]))
        return Mend((self._mark(joined, hit.class_name),), (hit.key,), larger)

    def remove_piece(self, hit: Hit, point: Sequence[float], *, larger: int = 0) -> Mend:
        """Cut the piece under a point off the hit. `larger` is as for `add`."""
        pixel = self._pixel(point)
        if not shapes.holds(hit.drawn, pixel):
            raise QueryError("That point is outside the hit. Click on the piece to cut off.")
        view = self._view(hit.box)
        sizes = view.outliner.pieces_within(view.reduced([hit.drawn]), view.point(pixel))
        piece, larger = self._chosen(view, sizes, larger, [])
        rest = shapes.without_crumbs(hit.drawn, piece)
        return Mend((self._mark(rest, hit.class_name),), (hit.key,), larger)

    def _pixel(self, point: Sequence[float]) -> Point:
        row, column = (round(place) for place in point)
        if not (0 <= row < self._image.shape[0] and 0 <= column < self._image.shape[1]):
            raise QueryError("That point lies outside the image. Click on the object.")
        return row, column

    def _masks(self, but: Sequence[Hit] = ()) -> list[Mask]:
        left_out = {hit.key for hit in but}
        return [hit.drawn for hit in self._hits if hit.key not in left_out]

    def _view(self, box: Box) -> "_View":
        self._image.check_current()
        return self._analysis.view(box)

    @staticmethod
    def _chosen(
        view: "_View", sizes: Sizes, larger: int, others: Sequence[Mask]
    ) -> tuple[Mask, int]:
        place = min(max(sizes.best + larger, 0), len(sizes.masks) - 1)
        if place < 0 or not (mask := view.enlarged(sizes.masks[place]).without(others)).area:
            raise QueryError("Nothing can be outlined there. Paint the mask instead.")
        return mask, place - sizes.best

    def _mark(self, mask: Mask, class_name: str) -> Mark:
        image = self._image
        mark = Mark(image.path, image.plane, mask.box, mask.labels, 1.0, class_name)
        return replace(mark, digest=image.digest, is_drawn=True)


class _View(NamedTuple):
    """An analysed window, and the way to and from its working pixels."""

    grid: Grid
    outliner: Outliner

    def point(self, pixel: Point) -> Point:
        rows, columns = self.grid.cells(np.array([pixel]))
        return int(rows[0]), int(columns[0])

    def reduced(self, masks: Iterable[Mask]) -> Mask:
        """Return the union of masks."""
        union = np.zeros(size_of(self.grid.window), np.uint8)
        for mask in masks:
            if shared := intersection(mask.box, self.grid.window):
                union[slices_within(shared, self.grid.window)] |= mask.within(shared) > 0
        return Mask.around(self.grid.reduce(Mask(self.grid.window, union)))

    def enlarged(self, mask: Mask) -> Mask:
        valid = self.outliner.scene.pixels.valid
        labels = mask.labels if valid is None else mask.labels * valid[slices_of(mask.box)]
        return self.grid.enlarge(labels, *mask.corner)


class _Analysis:
    """The slow part of a mender, which its copies share."""

    def __init__(self, index: Index, image: ImageKey) -> None:
        self._index, self._image = index, image
        self._last: _View | None = None
        self._lock = threading.Lock()

    @cached_property
    def _opened(self) -> QueryImage:
        return QueryImage(self._index.open_source(self._image[0]), self._image[1], self._index)

    def view(self, box: Box) -> _View:
        with self._lock:
            analysed, image = self._opened.view(box), self._opened
            if self._last is None or self._last.grid != analysed.grid:
                grid, sam, rgb = analysed.grid, image.recipe.mask_network, None
                if sam:
                    sam.load()
                    rgb = network_view(
                        image.source.read(image.plane, grid.window, grid.shape), self._index.space
                    )
                self._last = _View(grid, Outliner(analysed.scene, sam, rgb))
            return self._last
