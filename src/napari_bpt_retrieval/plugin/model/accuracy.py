"""How far the count can be trusted, and how that has changed with the checks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from psygnal import Signal

from napari_bpt_retrieval.errors import TooManyHitsError
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.review import Review, Step
from napari_bpt_retrieval.plugin.model.searcher import Searcher
from napari_bpt_retrieval.plugin.model.tally import Tally

#: A row of `Results.estimate`.
Row = Mapping[str, Any]


class Accuracy:
    """Estimating fits the search several times, so it is done only where it shows."""

    changed = Signal()

    def __init__(
        self,
        background: Background,
        searcher: Searcher,
        tally: Tally,
        review: Review,
        on_error: OnError,
    ) -> None:
        #: One for each class. They are empty while they would be out of date.
        self.rows: Sequence[Row] = ()
        #: The rows for each number of checks so far, without and with a network.
        self.history: dict[tuple[int, bool], Sequence[Row]] = {}
        self._searcher, self._tally, self._review = searcher, tally, review
        self._worker = background.worker(on_error)
        self._basis: object = None
        for signal in (searcher.changed, tally.counted, review.stepped):
            signal.connect(self._update)

    @property
    def busy(self) -> bool:
        return self._worker.busy or self._searcher.busy

    def start_over(self) -> None:
        self.history = {}
        self.changed.emit()

    def _update(self) -> None:
        results = self._review.results if self._tally.is_current else None
        if results is self._basis:
            return
        self._worker.cancel()
        self._basis, self.rows = None, ()
        if results is not None and self._review.step in (Step.CHECK, Step.RESULT):
            self._basis, stage = results, (len(results.checks), results.network is not None)

            def work(ticket: Ticket) -> Any:
                try:
                    return results.estimate(stop=ticket.stop).to_dict("records")
                except TooManyHitsError:  # the count says so
                    return ()

            self._worker.start(work, lambda rows: self._done(stage, rows), gives_way=True)
        self.changed.emit()

    def _done(self, stage: tuple[int, bool], rows: Sequence[Row]) -> None:
        self.rows = rows
        self.history = {old: own for old, own in self.history.items() if old[0] <= stage[0]}
        if any(map(is_known, rows)):
            self.history[stage] = rows
        self.changed.emit()


def is_known(row: Row) -> bool:
    return not math.isnan(row["estimate"])


def with_interval(row: Row, name: str = "estimate") -> str:
    """One of the estimates with its 95% interval, such as "912 (850 to 980)"."""
    prefix, style = ("", ",.0f") if name == "estimate" else (f"{name}_", ".2f")
    value, low, high = (format(row[key], style) for key in (name, f"{prefix}low", f"{prefix}high"))
    return "" if math.isnan(row[name]) else value + f" ({low} to {high})" * (low != high)
