"""Hits' thumbnails, drawn in the background when they are first looked at."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_bpt_retrieval import Hit, RetrievalError, thumbnail
from napari_bpt_retrieval.images import Colour
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review, Step

SIDE = 200  # twice what the grid shows, for sharp screens
_KEPT = 600

_Orders = dict[Hashable, tuple[Hit, Mapping[int, Colour]]]


class Thumbnails:
    """A cache that fills itself."""

    arrived = Signal()

    def __init__(
        self, background: Background, query: Query, review: Review, on_error: OnError
    ) -> None:
        self._background, self._query, self._review = background, query, review
        self._worker = background.worker(on_error)
        #: None while a thumbnail is being drawn, and if its file has changed.
        self._pixels: dict[Hashable, NDArray[np.uint8] | None] = {}
        self._orders: _Orders = {}
        self._collection: object = None
        review.changed.connect(self._follow_review)

    def of(self, hit: Hit) -> NDArray[np.uint8] | None:
        """The hit's thumbnail. If there is none yet, `arrived` tells when there is."""
        colours = self._query.palette(self._review.marks.class_of(hit))
        key = hit.key, tuple(colours.items())
        if key not in self._pixels:
            self._pixels[key], self._orders[key] = None, (hit, colours)
            self._background.later(self._start_soon)
        return self._pixels[key]

    def _follow_review(self) -> None:
        outcome = self._review.outcome
        if (collection := outcome.collection if outcome else None) is not self._collection:
            self._worker.cancel()
            self._collection, self._pixels, self._orders = collection, {}, {}
        if self._review.step is Step.QUESTIONS:
            for hit in self._review.questions.next_page:
                self.of(hit)

    def _start_soon(self) -> None:
        self._worker.when_idle(self._start)

    def _start(self) -> None:
        orders, self._orders = self._orders, {}
        self._pixels = dict(list(self._pixels.items())[-_KEPT:])
        self._worker.start(partial(self._draw, orders))

    def _draw(self, orders: _Orders, ticket: Ticket) -> None:
        by_file: dict[str, list[Hashable]] = {}
        for key, (hit, _) in orders.items():
            by_file.setdefault(hit.image[0], []).append(key)
        for keys in by_file.values():
            # A changed file's hits stay blank. Selecting one says why.
            with suppress(RetrievalError):
                source = orders[keys[0]][0].open_source()  # which decodes it once for all its hits
                for key in keys:
                    if ticket.stop.is_set():
                        return
                    hit, colours = orders[key]
                    ticket.post(partial(self._store, key, thumbnail(hit, SIDE, colours, source)))

    def _store(self, key: Hashable, pixels: NDArray[np.uint8]) -> None:
        self._pixels[key] = pixels
        self.arrived.emit()
