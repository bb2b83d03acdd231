"""What the preview shows: a part of one image, with the masks of one or all of its hits."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.engine.errors import RetrievalError, StaleHitError
from napari_bpt_retrieval.engine.export import Colour, label_colour
from napari_bpt_retrieval.engine.images import (
    Picture,
    Window,
    fitted_shape,
    size_of,
    to_display,
    window_around,
)
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.search import ImageKey
from napari_bpt_retrieval.plugin.model.drafts import Paint
from napari_bpt_retrieval.plugin.model.jobs import Jobs
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review
from napari_bpt_retrieval.plugin.model.stamping import stamp

ACCEPTED: Colour = (30, 190, 80)
REJECTED: Colour = (230, 50, 50)
SELECTED: Colour = (255, 255, 255)

#: The preview has at most this many pixels a side, so that it swaps quickly: for one hit, and
#: for all in an image, where the user zooms in to look for missed ones.
LONGEST_SIDE, LONGEST_WHOLE_SIDE = 900, 2048
#: A small hit is shown with this many times its own extent, and this many pixels at least.
CONTEXT, LEAST_CONTEXT = 5, 192
#: As many colours as napari's label maps hold.
MOST_VALUES = 2**16 - 2


@dataclass(frozen=True, eq=False)
class Backdrop:
    index: Index
    image: ImageKey
    window: Window
    pixels: NDArray[np.uint8]

    def shows(self, index: Index, image: ImageKey, window: Window, size: tuple[int, int]) -> bool:
        own = self.index, self.image, self.window, self.pixels.shape[:2]
        return own == (index, image, window, size)


@dataclass(frozen=True, eq=False)
class Display:
    backdrop: Backdrop
    labels: Paint
    colours: Mapping[int, Colour]

    def source_pixel(self, row: float, column: float) -> tuple[int, int]:
        """The pixel of the full-size image under a position in the preview."""
        top, left, bottom, right = self.backdrop.window
        height, width = self.labels.shape
        return (
            top + int((row + 0.5) * (bottom - top) / height),
            left + int((column + 0.5) * (right - left) / width),
        )


@dataclass(frozen=True)
class _Cast:
    """Who is in a scene."""

    index: Index
    image: ImageKey
    selected: Hashable
    whole: bool
    verdicts: tuple[tuple[Hashable, float], ...]


class Stage:
    """Draws the scene for the review's selection, in the background."""

    #: The argument tells whether the camera should go there.
    changed = Signal(bool)

    def __init__(self, jobs: Jobs, library: Library, query: Query, review: Review) -> None:
        self.scene: Display | None = None
        self._library, self._query, self._review = library, query, review
        self._lane = jobs.lane(self._failed)
        self._cast: _Cast | None = None
        self._frame = False
        review.moved.connect(self._update)

    def _update(self, asked: bool) -> None:
        review, colours = self._review, self._query.colours
        if review.results is None or review.image is None:
            self._lane.cancel()
            self._cast = None
            self._show(None)
            return
        self._frame |= asked
        hits = review.on_show
        cast = _Cast(
            review.results.index_snapshot,
            review.image,
            review.selected and review.selected.key,
            review.shows_whole_image,
            tuple((hit.key, review.marks.grade_of(hit.key)) for hit in hits),
        )
        if cast != self._cast or asked:
            self._cast, backdrop = cast, self.scene.backdrop if self.scene else None
            self._lane.start(lambda _: _compose(cast, hits, colours, backdrop), self._show)

    def _show(self, scene: Display | None) -> None:
        self.scene = scene
        frame, self._frame = self._frame, False
        self.changed.emit(frame)

    def _failed(self, error: RetrievalError) -> None:
        self._show(None)
        self._library.report("stale", error)


def image_shape(index: Index, image: ImageKey) -> tuple[int, int]:
    """The image's size, provided that its file is still the one that was indexed."""
    segment, position = index.items_of(*image)[0]
    item = segment.item(position)
    if not index.is_current(item):
        raise StaleHitError(f"{image[0]} has changed or gone since it was indexed.")
    return item.image_shape


def read_picture(
    index: Index, image: ImageKey, window: Window, shape: tuple[int, int] | None = None
) -> Picture:
    with index.open_source(image[0]) as source:
        return source.read(image[1], window, shape, draft=shape is not None)


def _compose(
    cast: _Cast, hits: Sequence[Hit], colours: Mapping[int, Colour], backdrop: Backdrop | None
) -> Display:
    shape = image_shape(cast.index, cast.image)
    window = (0, 0, *shape) if cast.whole else _context(hits[0].box, shape)
    view = cast.index, cast.image, window
    size = fitted_shape(size_of(window), LONGEST_WHOLE_SIDE if cast.whole else LONGEST_SIDE)
    if backdrop is None or not backdrop.shows(*view, size):
        picture = read_picture(*view, size)
        backdrop = Backdrop(*view, to_display(picture, cast.index.space))
    labels = np.zeros(backdrop.pixels.shape[:2], np.uint16)
    palette: dict[int, Colour] = {}
    renumber = cast.whole or any(hit.crop().max() > MOST_VALUES for hit in hits)
    for hit, (key, grade) in zip(hits, cast.verdicts, strict=True):
        crop = hit.crop()
        values = np.zeros(crop.shape, np.uint16)
        for label in np.unique(crop[crop > 0]).tolist():
            # Each region has a value of its own, so that touching hits keep their outlines.
            value = len(palette) % MOST_VALUES + 1 if renumber else label
            values[crop == label] = value
            palette[value] = colours.get(label) or label_colour(label)
            if cast.whole and (grade or key == cast.selected):
                verdict = ACCEPTED if grade > 0 else REJECTED
                palette[value] = verdict if grade else SELECTED
        stamp(labels, window, values, hit.box)
    return Display(backdrop, labels.astype(np.min_scalar_type(max(palette, default=1))), palette)


def _context(box: Window, shape: tuple[int, int]) -> Window:
    side = max(LEAST_CONTEXT, CONTEXT * max(size_of(box)))
    return window_around(box, shape, side if 1.5 * side < max(shape) else max(shape))
