"""The listed hits' thumbnails, drawn in the background."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.engine.errors import RetrievalError
from napari_bpt_retrieval.engine.export import Colour, thumbnail
from napari_bpt_retrieval.plugin.model.jobs import Job, Jobs, OnError
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review

SIDE = 144  # twice what the grid shows, for sharp screens
SPARE = 200  # thumbnails kept of hits that have left the list, as a slider may bring them back


class Thumbnails:
    arrived = Signal()

    def __init__(self, jobs: Jobs, query: Query, review: Review, on_error: OnError) -> None:
        self.by_key: dict[Hashable, NDArray[np.uint8]] = {}
        self._query, self._review = query, review
        self._lane = jobs.lane(on_error)
        self._listed: list[Hashable] = []
        self._basis: object = None
        review.changed.connect(self._update)

    def _update(self) -> None:
        rows, results, colours = self._review.rows, self._review.results, self._query.colours
        keys = [hit.key for hit in rows]
        basis = None if results is None else results.index_snapshot
        if (keys, basis) == (self._listed, self._basis):
            return
        if basis is not self._basis or len(self.by_key) > len(keys) + SPARE:
            self.by_key = {
                key: self.by_key[key] for key in keys if key in self.by_key and basis is self._basis
            }
        self._listed, self._basis = keys, basis
        self._lane.start(
            partial(self._draw, [h for h in rows if h.key not in self.by_key], colours)
        )

    def _draw(self, hits: Sequence[Hit], colours: Mapping[int, Colour], job: Job) -> None:
        by_file: dict[Path, list[Hit]] = {}
        for hit in hits:
            by_file.setdefault(hit.path, []).append(hit)
        for own in by_file.values():
            # A changed file's hits stay blank. Selecting one says why.
            with suppress(RetrievalError):
                source = own[0].open_source()  # which decodes the file once for all its hits
                for hit in own:
                    if job.stop.is_set():
                        return
                    job.post(
                        partial(self._store, hit.key, thumbnail(hit, SIDE, colours, source=source))
                    )

    def _store(self, key: Hashable, pixels: NDArray[np.uint8]) -> None:
        self.by_key[key] = pixels
        self.arrived.emit()
