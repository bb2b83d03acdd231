"""What the canvas shows of the search: a part of one image, with the outlines of its hits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_bpt_retrieval import (
    Collection,
    Hit,
    ImageKey,
    IndexedImage,
    Mask,
    RetrievalError,
    Stack,
)
from napari_bpt_retrieval.images import Colour, Window, fitted_shape, size_of, window_around
from napari_bpt_retrieval.plugin.model.backdrop import Channel, backdrop
from napari_bpt_retrieval.plugin.model.background import Background
from napari_bpt_retrieval.plugin.model.checking import Checking
from napari_bpt_retrieval.plugin.model.drafts import Paint
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.mending import Mending
from napari_bpt_retrieval.plugin.model.outlining import Figure, labelled, outlined
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review, Step
from napari_bpt_retrieval.plugin.model.sheet import Sheet

#: The preview has at most this many pixels a side, so that it swaps quickly: for one hit, and
#: for all in an image, where the user zooms in to look for missed ones.
LONGEST_SIDE, LONGEST_WHOLE_SIDE = 900, 2048
#: A small hit is shown with at least this many times its own extent, and this many pixels.
CONTEXT, LEAST_CONTEXT = 2.5, 128
_KEPT_BACKDROPS = 4


@dataclass(frozen=True, eq=False)
class Preview:
    """A window of an image, and the masks in it."""

    image: ImageKey
    window: Window
    backdrop: Sequence[Channel]
    labels: Paint  # as large as the backdrop's planes
    outlines: NDArray[np.uint8]  # RGBA, and finer than the other two
    is_of_example: bool
    stack: Stack | None
    sheet: Sheet | None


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
        checking: Checking,
        mending: Mending,
    ) -> None:
        self.preview: Preview | None = None
        self._library, self._query, self._review, self._mending = library, query, review, mending
        self._checking = checking
        self._worker = background.worker(self._failed, draws=True)
        self._reader = background.worker(lambda _: None)  # showing the image tells what is wrong
        self._backdrop = lru_cache(_KEPT_BACKDROPS)(backdrop)
        self._drawn: object = None
        self._focus: tuple[object, Window | None] = None, None
        self._frame = False
        review.moved.connect(self._update)
        checking.changed.connect(self._update)
        mending.changed.connect(self._update)
        query.classes.restyled.connect(self._restyled)

    def _restyled(self) -> None:
        self._update()

    def _update(self, frame: bool = False) -> None:
        review, sheet = self._review, self._checking.sheet
        outcome, image, stack = review.outcome, review.image, review.stack
        if outcome is None or image is None or (review.step is Step.CHECK and sheet is None):
            self._worker.cancel()
            self._drawn = None
            # The last picture stays until the next question or frame is there.
            is_coming = review.step is Step.QUESTIONS and review.questions.is_coming
            is_coming |= review.step is Step.CHECK and not self._checking.is_stuck
            if self.preview and not (outcome and is_coming):
                self._show(None)
            return
        self._frame |= frame
        # The window stays put while its hit is mended, and from slice to slice.
        if frame or self._focus[0] != image:
            self._focus = image, review.selected.window if review.selected else None
        focus = None if review.shows_whole_image else self._focus[1]
        figures = self._sheet_figures(sheet) if sheet else self._hit_figures()
        if stack:
            figures = [own for each in figures if (own := _section(each, review.z))]
        trace, is_of_example = [each[-2:] for each in self._mending.trace], review.shows_example
        collection = outcome.collection

        def compose(_: object) -> Preview:
            collection.image(*image).check_current()
            window, shape = _view(collection.image(*image), focus, sheet)
            labels = labelled(figures, window, shape)
            box = () if sheet is None or sheet.is_whole else np.reshape(sheet.frames[0].box, (2, 2))
            points = [(np.add(each, 0.5) - window[:2]) / size_of(window) for each in trace]
            corners = [(each - window[:2]) / size_of(window) for each in box]
            channels = self._backdrop(collection, image, stack, window, shape)
            outlines = outlined(figures, labels, points, corners)
            return Preview(image, window, channels, labels, outlines, is_of_example, stack, sheet)

        looks = [each.look for each in figures]
        drawn = collection, image, focus, looks, trace, is_of_example, sheet
        if drawn != self._drawn or frame:
            # A drag redraws as often as it can, and never drops a picture that is nearly done.
            if trace and self._worker.busy:
                self._worker.when_idle(self._update)
            else:
                self._drawn = drawn
                self._worker.start(compose, self._show)

    def _hit_figures(self) -> list[Figure]:
        review, marks, hits = self._review, self._review.marks, self._review.on_show
        return [
            Figure(
                hit.drawn,
                self._colours(hit.drawn, marks.class_of(hit)),
                marks.grade_of(hit.key) or hit.grade * hit.is_checked,
                is_selected=is_selected and (len(hits) > 1 or review.step is not Step.RANKING),
                is_faint=not (is_selected or review.shows_whole_image),
            )
            for hit in hits
            for is_selected in [hit is review.selected]
        ]

    def _sheet_figures(self, sheet: Sheet) -> list[Figure]:
        return [
            Figure(
                mark.mask,
                self._colours(mark.mask, mark.class_name),
                is_selected=mark is self._checking.selected,
                is_faint=not sheet.holds(mark),
            )
            for mark in sorted(sheet.objects, key=lambda each: -each.mask.area)
        ]

    def _colours(self, mask: Mask, class_name: str | None) -> dict[int, Colour]:
        labels = sorted(set(np.unique(mask.labels).tolist()) - {0})
        return {label: self._query.colour_of(class_name, label) for label in labels}

    def _show(self, preview: Preview | None) -> None:
        self.preview, self._checking.seen = preview, preview.sheet if preview else None
        frame, self._frame = self._frame, False
        self.changed.emit(frame)
        review = self._review
        if review.step is Step.QUESTIONS and review.outcome:
            coming = (*review.questions.waiting, *review.questions.next_page)
            if hit := next((each for each in coming if each is not review.selected), None):
                self._reader.start(partial(self._read_ahead, review.outcome.collection, hit))

    def _read_ahead(self, collection: Collection, hit: Hit, _: object) -> None:
        view = _view(collection.image(*hit.image), hit.window, None)
        self._backdrop(collection, hit.image, hit.stack, *view)

    def _failed(self, error: RetrievalError) -> None:
        self._show(None)
        self._library.report("stale", error)


def _section(figure: Figure, z: int) -> Figure | None:
    mask = figure.mask
    if mask.labels.ndim == 2:
        return figure
    return replace(figure, mask=mask.section(z)) if mask.box[0] <= z < mask.box[3] else None


def _view(
    image: IndexedImage, focus: Window | None, sheet: Sheet | None
) -> tuple[Window, tuple[int, int]]:
    """The window to show, which is the sheet's, round `focus` or whole, and its size on show."""
    if sheet:
        return sheet.flat_window, fitted_shape(size_of(sheet.flat_window), LONGEST_WHOLE_SIDE)
    if focus is None:
        return (0, 0, *image.shape), fitted_shape(image.shape, LONGEST_WHOLE_SIDE)
    # Few sizes, because napari swaps a picture three times as fast if its size stays.
    side, longest = LEAST_CONTEXT, max(image.shape)
    while side < CONTEXT * max(size_of(focus)):
        side *= 2
    window = window_around(focus, image.shape, side if 1.5 * side < longest else longest)
    return window, fitted_shape(size_of(window), LONGEST_SIDE)
