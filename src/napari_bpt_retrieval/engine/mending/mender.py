"""From clicks on one image to the marks that mend its masks."""

import copy
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import size_of, slices_of
from napari_bpt_retrieval.engine.indexed_image import IndexedImage
from napari_bpt_retrieval.engine.mask import Box, Mask, intersection, slices_within
from napari_bpt_retrieval.engine.mending import dividing
from napari_bpt_retrieval.engine.search import Hit, ImageKey, Mark, QueryImage
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.outliner import Outliner
from napari_bpt_retrieval.engine.search.outlining.prompt import Prompt, nearest
from napari_bpt_retrieval.engine.search.outlining.shapes import Point, Topology

#: An object in the image: a hit, or a mask of the user's.
Held = Hit | Mark

_MOST_MODELS = 30  # hits that tell what the usual object of a class is like
_USUAL = 2.0  # times larger or smaller than that object, from which an outline is unlikely
_LARGEST_CUT = 0.6  # of a hit, for the piece that a click cuts off at first
_HALF_OF_PAIR = 0.7  # at most
_BOXED = 0.7  # of a hit: with this much inside a box, it may be the object that is meant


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

    Examples
    --------
    >>> mend = results.mender(("coffee-01.jpg", ()), hits=[]).add((150, 200))
    >>> results.mended(mend).accepted[0].box == mend.marks[0].box
    True
    """

    marks: tuple[Mark, ...]
    withdrawn: tuple[Hashable, ...] = ()
    larger: int = 0


class Mender:
    """Answers clicks on one image. `Results.mender` gives one.

    Points are (row, column), in pixels. A `hit` may also be a `Mark`. Each change is returned as a
    `Mend`, and a new mask never takes pixels from a hit that its class competes with.

    Examples
    --------
    >>> mender = results.mender(("coffee-01.jpg", ()), hits=[])
    >>> len(mender.add_in_box((100, 120), (200, 260)).marks)
    1
    """

    def __init__(self, search: Search, image: ImageKey, hits: Iterable[Held]) -> None:
        self._search, self._hits = search, list(map(as_mark, hits))
        self._image = IndexedImage(search.catalogue, *image)
        self._key, index = image, search.catalogue.index
        # Its copies share the opened image, which keeps its analysis.
        self._opened = cache(lambda: QueryImage(index.open_source(image[0]), image[1], index))

    def among(self, hits: Iterable[Held]) -> Self:
        """Return a mender for the image as it is with other `hits`. It keeps the analysis."""
        other = copy.copy(self)
        other._hits = list(map(as_mark, hits))
        return other

    def in_slice(self, z: int) -> "Mender":
        """Return the mender of the slice `z` of a stack. A flat image is its own slice."""
        return self

    def prepare(self, point: Sequence[float] = (0, 0)) -> None:
        """Analyse the image round a `point` now, so that a click there is answered at once."""
        if prompter := self._view(shapes.box_of(self._pixel(point))).outliner.prompter:
            prompter.load()

    def add(
        self,
        point: Sequence[float],
        class_name: str | None = None,
        *,
        label: int | None = None,
        off: Iterable[Sequence[float]] = (),
        larger: int = 0,
    ) -> Mend:
        """Add the object under a `point` that no hit holds.

        Parameters
        ----------
        class_name
            Its class. Left out, the first.
        label
            The one part that it is. Left out, it is divided into all the query's parts.
        off
            Points that are not on the object.
        larger
            Take the outline that is this many sizes larger than the likeliest, or smaller.
        """
        pixel, name = self._pixel(point), self._class_named(class_name)
        if owner := self._owner(pixel, self._rivals(name)):
            cure = "Split it, or reject it first."
            if self._class_named(owner.class_name) != name:
                cure = f"Reject it first, or set the class {name!r} to lie inside its class."
            raise QueryError(f"A hit is there already. {cure}")
        view, others = self._view(shapes.box_of(pixel)), self._masks(name)
        own = view.point(pixel)
        away = tuple(each for each in map(view.point, map(self._pixel, off)) if each != own)
        least, most = self._usual_areas(name, label, view)
        for mark in self._search.request.marks:  # what is rejected there may be a pair
            is_here = mark.image == self._key and not mark.is_volume
            if mark.grade < 0 and is_here and shapes.holds(mark.mask, pixel):
                area = _HALF_OF_PAIR * view.reduce([mark.mask]).area
                most = min(most, area) if area > least * _USUAL else most
        known = self._prompt(view, name, others, pixel)
        prompt = replace(known, point=own, off=away, areas=(0 if away else least, most))
        found, larger = view.outliner.choose(prompt, larger)
        mask = view.drawn(found, others)
        return Mend((self._mark(self._in_parts(mask, name, label, view), name),), (), larger)

    def add_in_box(
        self,
        corner: Sequence[float],
        opposite: Sequence[float],
        class_name: str | None = None,
        *,
        larger: int = 0,
    ) -> Mend:
        """Outline the one object that fills a box, in place of any outline that it has.

        A hit that held further objects too keeps those.

        Parameters
        ----------
        corner, opposite
            Two points that span the box.
        class_name, larger
            As for `add`.
        """
        name, last = self._class_named(class_name), np.subtract(self._image.shape, 1)
        corners = np.sort([self._pixel(np.clip(each, 0, last)) for each in (corner, opposite)], 0)
        box = (*corners[0].tolist(), *(corners[1] + 1).tolist())
        if min(size_of(box)) < 2:
            raise QueryError("That box holds nothing. Drag it from corner to corner of the object.")
        middle = self._pixel(corners.mean(axis=0))
        boxed = [
            each
            for each in self._rivals(name)
            if shapes.holds(each.mask, middle)
            or np.count_nonzero(each.mask.within(box)) >= _BOXED * each.mask.area
        ]
        view, others = self._view(box), self._masks(name, but=boxed)
        start, end = view.point(self._pixel(corners[0])), view.point(self._pixel(corners[1]))
        known, own = self._prompt(view, name, others, middle), (*start, end[0] + 1, end[1] + 1)
        found, larger = view.outliner.choose(replace(known, box=own), larger)
        mask = view.drawn(found, others)
        replaced = [
            each for each in boxed if 2 * each.mask.overlap(mask) > min(each.mask.area, mask.area)
        ]
        mask = mask.without(self._masks(name, but=replaced))
        marks = [self._mark(self._in_parts(mask, name, None, view), name)]
        for each in replaced:
            rests = dividing.other_objects(each.mask, mask, box)
            marks += [self._mark(rest, each.class_name) for rest in rests]
        return Mend(tuple(marks), tuple(each.key for each in replaced), larger)

    def split(self, hit: Held, first: Sequence[float], second: Sequence[float]) -> Mend:
        """Part a `hit` that holds two objects, given a point in the `first` and in the `second`.

        If another hit holds one of the points, both hits are outlined anew.
        """
        hit, pixels = as_mark(hit), (self._pixel(first), self._pixel(second))
        owners = [self._owner(each, [hit, *self._rivals(hit.class_name)]) or hit for each in pixels]
        both = Mask.laid_over([each.mask for each in (*owners, hit)])
        others = self._masks(hit.class_name, but=[hit, *owners])
        view = self._view(shapes.around(both.box, *map(shapes.box_of, pixels)))
        points, whole = (view.point(pixels[0]), view.point(pixels[1])), view.reduce([both])
        if points[0] == points[1] or not any(shapes.holds(whole, each) for each in points):
            raise QueryError("Click once inside each of the two objects that the hit holds.")
        known = self._prompt(view, hit.class_name, others, pixels[0])
        found = view.outliner.split(replace(known, point=points[0], off=points[1:], whole=whole))
        parts = [view.enlarge(part).without(others) for part in found]
        if not (parts and all(part.area for part in parts)):
            raise QueryError("That does not part the hit. Click near the middle of each object.")
        marks = [
            self._mark(shapes.labelled_like(part, both), owner.class_name)
            for part, owner in zip(parts, owners, strict=True)
        ]
        return Mend(tuple(marks), tuple(dict.fromkeys(each.key for each in (hit, *owners))))

    def cut(self, hit: Held, line: Iterable[Sequence[float]]) -> Mend:
        """Part a `hit` along a `line` of points. A volume is cut through all its slices."""
        hit, points = as_mark(hit), np.array([each[-2:] for each in line], float)
        parts = dividing.along_line(hit.mask, points) if len(points) > 1 else []
        if not parts:
            raise QueryError("That line does not part the hit. Draw it from side to side.")
        return Mend(tuple(self._mark(part, hit.class_name) for part in parts), (hit.key,))

    def join(self, hit: Held, other: Held) -> Mend:
        """Make one object of a `hit` and the `other`. It gets the first one's class."""
        hit, other = as_mark(hit), as_mark(other)
        if hit.key == other.key or hit.image != other.image:
            raise QueryError("Only two different hits in one image can be joined.")
        if hit.is_volume:
            joined = Mask.laid_over([other.mask, hit.mask])
        else:
            others = self._masks(hit.class_name, but=[hit, other])
            joined = shapes.join(hit.mask, other.mask).without(others)
        return Mend((self._mark(joined, hit.class_name),), (hit.key, other.key))

    def add_piece(self, hit: Held, point: Sequence[float], *, larger: int = 0) -> Mend:
        """Add the piece under a `point` beside the `hit`. `larger` is as for `add`."""
        hit, pixel = as_mark(hit), self._pixel(point)
        if self._owner(pixel, [hit, *self._rivals(hit.class_name)]):
            raise QueryError(
                "That piece belongs to a hit already. Use Join to make one of the two."
            )
        view = self._view(shapes.around(hit.box, shapes.box_of(pixel)))
        others = self._masks(hit.class_name, but=[hit])
        own, part = view.point(pixel), view.reduce([hit.mask])
        prompt = replace(self._prompt(view, hit.class_name, others, pixel), point=own, part=part)
        whole, larger = view.outliner.choose(prompt, larger)
        piece = view.drawn(shapes.piece_at(whole.without([part]), own), others)
        joined = shapes.join(hit.mask, shapes.labelled_like(piece, hit.mask))
        if not prompt.topology.has_holes:  # the piece may close round a gap
            joined = shapes.labelled_like(shapes.fill_holes(joined), joined)
        return Mend((self._mark(joined.without(others), hit.class_name),), (hit.key,), larger)

    def remove_piece(self, hit: Held, point: Sequence[float], *, larger: int = 0) -> Mend:
        """Cut the piece under a `point` off the `hit`. `larger` is as for `add`."""
        hit, pixel = as_mark(hit), self._pixel(point)
        if not shapes.holds(hit.mask, pixel):
            raise QueryError("That point is outside the hit. Click on the piece to cut off.")
        view = self._view(hit.box)
        own, whole = view.point(pixel), view.reduce([hit.mask])
        kept = shapes.middle(whole.without([shapes.rectangle(shapes.box_of(own))]), away_from=own)
        areas = (1 - _LARGEST_CUT) * whole.area, np.inf
        prompt = Prompt(kept, off=(own,), whole=whole, areas=areas)
        rest, smaller = view.outliner.choose(prompt, -larger)
        piece = view.drawn(shapes.piece_beyond(whole, rest, own) if rest.area else rest, [])
        left = shapes.without_crumbs(hit.mask, piece)
        return Mend((self._mark(left, hit.class_name),), (hit.key,), -smaller)

    def set_part(self, hit: Held, point: Sequence[float], label: int, *, larger: int = 0) -> Mend:
        """Give what lies under a `point`, in or beside the `hit`, the `label` of one of its parts.

        `larger` is as for `add`.
        """
        hit, pixel = as_mark(hit), self._pixel(point)
        name, others = self._class_named(hit.class_name), self._masks(hit.class_name, but=[hit])
        if label not in (known := self._search.classes[name].model.query.labels):
            raise QueryError(f"There is no part {label}. Choose from {', '.join(map(str, known))}.")
        view = self._view(shapes.around(hit.box, shapes.box_of(pixel)))
        areas = self._usual_areas(name, label, view)
        prompt = Prompt(view.point(pixel), taken=view.reduce(others), areas=areas)
        found, larger = view.outliner.choose(prompt, larger)
        piece = view.drawn(found, others)
        # A part that lies wholly in the piece, as a nucleus does in its cell, stays.
        parts = [shapes.only(hit.mask, each) for each in known if each != label]
        piece = piece.without([part for part in parts if 2 * part.overlap(piece) > part.area])
        changed = Mask.laid_over([hit.mask, piece.relabel(label)]) if piece.area else hit.mask
        return Mend((self._mark(changed, name),), (hit.key,), larger)

    def _class_named(self, name: str | None) -> str:
        name = name or next(iter(self._search.classes))
        if name not in self._search.classes:
            raise QueryError(f"There is no class {name!r} yet. Give it an example first.")
        return name

    @staticmethod
    def _owner(pixel: Point, hits: Iterable[Mark]) -> Mark | None:
        return next((each for each in hits if shapes.holds(each.mask, pixel)), None)

    def _rivals(self, name: str | None) -> list[Mark]:
        """Return the hits that compete with a class for pixels. A cell and its droplets do not."""
        first, layer_of = self._class_named(None), self._search.overlap.layer_of
        own = layer_of(name or first)
        return [hit for hit in self._hits if layer_of(hit.class_name or first) == own]

    def _alike(self, name: str) -> list[Mask]:
        return [each.mask for each in self._hits if each.class_name == name][:_MOST_MODELS]

    def _examples(self, name: str) -> list[Mask]:
        """Return the examples of a class, with all their parts."""
        regions = self._search.classes[name].model.query.regions
        return list(dict.fromkeys(piece.paint for region in regions for piece in region.pieces))

    def _prompt(
        self, view: "_OutlinedWindow", name: str | None, others: Sequence[Mask], near: Point
    ) -> Prompt:
        """Return what is known of any object of a class near a pixel."""
        has_holes = Topology.of(self._examples(self._class_named(name))).has_holes
        own = {hit.mask for hit in self._hits if hit.class_name == self._class_named(name)}
        known = [mask for mask in others if mask in own and view.holds(mask)]
        reduced = (view.reduce([mask]) for mask in nearest(known, near))
        alike = [mask for mask in reduced if mask.area]
        topology = Topology(has_holes=has_holes)
        return Prompt(taken=view.reduce(others), alike=alike, topology=topology)

    def _usual_areas(
        self, name: str, label: int | None, view: "_OutlinedWindow"
    ) -> tuple[float, float]:
        models = [*self._alike(name), *self._examples(name)]
        own = [mask if label is None else shapes.only(mask, label) for mask in models]
        usual = np.median([mask.area for mask in own if mask.area] or [models[-1].area])
        usual /= view.grid.step.prod()
        return float(usual / _USUAL), float(usual * _USUAL)

    def _in_parts(self, whole: Mask, name: str, label: int | None, view: "_OutlinedWindow") -> Mask:
        labels = self._search.classes[name].model.query.labels
        if label or len(labels) == 1 or not (small := view.reduce([whole])).area:
            return whole.relabel(label or labels[0])
        alike = [
            Mask.laid_over([view.reduce([shapes.only(m, n)]).relabel(n) for n in labels])
            for m in self._alike(name)
            if view.holds(m) and np.isin(labels, m.labels).all()
        ]
        colours = view.outliner.pixels.balanced
        divided = dividing.into_parts(small, self._examples(name)[0], alike, colours)
        return shapes.labelled_like(whole, view.enlarge(divided))

    def _pixel(self, point: Iterable[float]) -> Point:
        row, column = (round(place) for place in point)
        if not (0 <= row < self._image.shape[0] and 0 <= column < self._image.shape[1]):
            raise QueryError("That point lies outside the image. Click on the object.")
        return row, column

    def _masks(self, name: str | None, but: Sequence[Mark] = ()) -> list[Mask]:
        left_out = {hit.key for hit in but}
        return [hit.mask for hit in self._rivals(name) if hit.key not in left_out]

    def _view(self, box: Box) -> "_OutlinedWindow":
        self._image.check_current()
        analysed = self._opened().view(box)
        return _OutlinedWindow(analysed.grid, analysed.outliner)

    def _mark(self, mask: Mask, class_name: str | None) -> Mark:
        image = self._image
        mark = Mark(image.path, image.plane, mask.box, mask.labels, 1.0, class_name)
        return replace(mark, digest=image.digest, is_drawn=True)


def as_mark(held: Held) -> Mark:
    return held.mark() if isinstance(held, Hit) else held


class _OutlinedWindow(NamedTuple):
    """An analysed window, and the way to and from its working pixels."""

    grid: Grid
    outliner: Outliner

    def point(self, pixel: Point) -> Point:
        rows, columns = self.grid.cells(np.array([pixel]))
        return int(rows[0]), int(columns[0])

    def reduce(self, masks: Iterable[Mask]) -> Mask:
        """Return the union of masks."""
        union = np.zeros(size_of(self.grid.window), np.uint8)
        for mask in masks:
            if shared := intersection(mask.box, self.grid.window):
                union[slices_within(shared, self.grid.window)] |= mask.within(shared) > 0
        return Mask.around(self.grid.reduce(Mask(self.grid.window, union)))

    def holds(self, mask: Mask) -> bool:
        return intersection(mask.box, self.grid.window) == mask.box

    def drawn(self, mask: Mask, others: Sequence[Mask]) -> Mask:
        """Return an outline at full size, less other masks. Something has to be left of it."""
        if not (mask := self.enlarge(mask).without(others)).area:
            raise QueryError("Nothing can be outlined there. Paint the mask instead.")
        return mask

    def enlarge(self, mask: Mask) -> Mask:
        valid = self.outliner.pixels.valid
        labels = mask.labels if valid is None else mask.labels * valid[slices_of(mask.box)]
        return self.grid.enlarge(labels, *mask.corner)
