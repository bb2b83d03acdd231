"""What the canvas shows of the search: a part of one image, with the outlines of its hits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_bpt_retrieval import Hit, IndexedImage, Mask, RetrievalError
from napari_bpt_retrieval.images import Window, fitted_shape, size_of, window_around
from napari_bpt_retrieval.plugin.model.background import Background
from napari_bpt_retrieval.plugin.model.drafts import Paint
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.mending import Mending, Point
from napari_bpt_retrieval.plugin.model.outlining import REJECTED, Figure, labelled, outlined
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review, Step

#: The preview has at most this many pixels a side, so that it swaps quickly: for one hit, and
#: for all in an image, where the user zooms in to look for missed ones.
LONGEST_SIDE, LONGEST_WHOLE_SIDE = 900, 2048
#: A small hit is shown with at least this many times its own extent, and this many pixels.
CONTEXT, LEAST_CONTEXT = 2.5, 128
_KEPT_BACKDROPS = 4


@dataclass(frozen=True, eq=False)
class Preview:
    """A window of an image, and the masks in it."""

    window: Window
    backdrop: NDArray[np.uint8]
    labels: Paint
    outlines: NDArray[np.uint8]  # RGBA, and finer than the other two
    is_of_example: bool

    def source_pixel(self, row: float, column: float) -> Point:
        """The pixel of the full-size image under a position in the backdrop."""
        top, left, bottom, right = self.window
        height, width = self.labels.shape
        return (
            top + int((row + 0.5) * (bottom - top) / height),
            left + int((column + 0.5) * (right - left) / width),
        )


class Previewer:
    """Draws what the review has on show, in the background."""

    #: The argument tells whether the camera should go there.
    changed = Signal(bool)

    def __init__(
        self,
        background: Background,
        library: Library,
        query: Query,
        review: Review,
        mending: Mending,
    ) -> None:
        self.preview: Preview | None = None
        self._library, self._query, self._review, self._mending = library, query, review, mending
        self._worker = background.worker(self._failed)
        self._reader = background.worker(lambda _: None)  # showing the image tells what is wrong
        self._backdrop = lru_cache(_KEPT_BACKDROPS)(IndexedImage.display)
        self._drawn: object = None
        self._focus: tuple[object, Window | None] = None, None
        self._frame = False
        review.moved.connect(self._update)
        mending.changed.connect(self._update)
        query.classes.restyled.connect(self._restyled)

    def _restyled(self) -> None:
        self._update()

    def _update(self, frame: bool = False) -> None:
        review = self._review
        if review.outcome is None or review.plane is None:
            self._worker.cancel()
            self._drawn = None
            if not (review.step is Step.QUESTIONS and review.questions.busy):
                self._show(None)
            return
        self._frame |= frame
        image = review.outcome.collection.image(*review.plane)
        # The window stays put while its hit is mended, and from slice to slice.
        if frame or self._focus[0] != review.image:
            self._focus = review.image, review.selected.window if review.selected else None
        focus = None if review.shows_whole_image else self._focus[1]
        figures, dot, is_of_example = (
            self._figures(),
            self._mending.first_click and self._mending.first_click[-2:],
            review.shows_example,
        )
        looks = [each.look for each in figures]
        drawn = image, focus, looks, dot, is_of_example
        if drawn != self._drawn or frame:
            self._drawn = drawn
            self._worker.start(
                lambda _: self._compose(image, focus, figures, dot, is_of_example), self._show
            )

    def _figures(self) -> list[Figure]:
        review, marks = self._review, self._review.marks
        hits, figures = review.on_show, []
        if review.step is Step.IMAGES and review.image:
            figures += [
                Figure(
                    mark.mask, dict.fromkeys(_labels(mark.mask), REJECTED), mark.grade, False, True
                )
                for mark in marks.in_image(review.image)
                if mark.grade < 0
            ]
        for hit in hits:
            is_selected, name = hit is review.selected, marks.class_of(hit)
            figures.append(
                Figure(
                    hit.drawn,
                    {label: self._query.colour_of(name, label) for label in _labels(hit.drawn)},
                    marks.grade_of(hit.key),
                    is_selected=is_selected and (len(hits) > 1 or review.step is not Step.RANKING),
                    is_faint=not (is_selected or review.shows_whole_image),
                )
            )
        if review.stack:
            figures = [
                replace(each, mask=each.mask.section(review.z))
                for each in figures
                if each.mask.box[0] <= review.z < each.mask.box[3]
            ]
        return figures

    def _compose(
        self,
        image: IndexedImage,
        focus: Window | None,
        figures: Sequence[Figure],
        dot: Point | None,
        is_of_example: bool,
    ) -> Preview:
        image.check_current()
        window, shape = _view(image, focus)
        labels = labelled(figures, window, shape)
        place = tuple((np.add(dot, 0.5) - window[:2]) / size_of(window)) if dot else None
        outlines = outlined(figures, labels, place)
        rejected = sum(len(each.colours) for each in figures if each.is_faint and each.grade < 0)
        masks = labels * (labels > rejected)  # they come first, and are only outlined
        return Preview(window, self._backdrop(image, window, shape), masks, outlines, is_of_example)

    def _show(self, preview: Preview | None) -> None:
        self.preview = preview
        frame, self._frame = self._frame, False
        self.changed.emit(frame)
        if self._review.step is Step.QUESTIONS:
            self._read_ahead(self._review.questions.waiting[1:2])

    def _read_ahead(self, hits: Sequence[Hit]) -> None:
        if hits and (outcome := self._review.outcome):
            image, box = outcome.collection.image(*hits[0].section().image), hits[0].window
            self._reader.start(lambda _: self._backdrop(image, *_view(image, box)))

    def _failed(self, error: RetrievalError) -> None:
        self._show(None)
        self._library.report("stale", error)


def _labels(mask: Mask) -> list[int]:
    return sorted(set(np.unique(mask.labels).tolist()) - {0})


def _view(image: IndexedImage, focus: Window | None) -> tuple[Window, tuple[int, int]]:
    """The window to show, round `focus` or else whole, and its size on show."""
    if focus is None:
        return (0, 0, *image.shape), fitted_shape(image.shape, LONGEST_WHOLE_SIDE)
    # Few sizes, because napari swaps a picture three times as fast if its size stays.
    side, longest = LEAST_CONTEXT, max(image.shape)
    while side < CONTEXT * max(size_of(focus)):
        side *= 2
    window = window_around(focus, image.shape, side if 1.5 * side < longest else longest)
    return window, fitted_shape(size_of(window), LONGEST_SIDE)
