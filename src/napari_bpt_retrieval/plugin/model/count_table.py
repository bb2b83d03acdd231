"""The counts by image and class, as `counts.csv` has them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from psygnal import Signal

from napari_bpt_retrieval import ImageKey, Results
from napari_bpt_retrieval.errors import TooManyHitsError
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.notices import Notices, Offer
from napari_bpt_retrieval.plugin.model.review import Review, Step
from napari_bpt_retrieval.plugin.model.searcher import Searcher

#: Finding what is left out walks the whole folder. In a larger one, that waits for the table.
_FEW_IMAGES = 2000
_UNCHECKED = "These counts are unchecked, so their error is not known."


@dataclass(frozen=True)
class Row:
    """One image. For each class it has a count, or the reason why it has none."""

    image: ImageKey
    title: str
    counts: Mapping[str, int | str]


_Table = tuple[Sequence[str], Sequence[Row], str]


class CountTable:
    """It compares the index with the folder, so it is only made while it is on show."""

    changed = Signal()

    def __init__(
        self,
        background: Background,
        notices: Notices,
        library: Library,
        searcher: Searcher,
        review: Review,
        on_error: OnError,
    ) -> None:
        self.class_names: Sequence[str] = ()
        self.rows: Sequence[Row] = ()
        #: How far the totals can be trusted.
        self.summary = ""
        self._notices, self._library, self._review = notices, library, review
        self._worker, self._checker = background.worker(on_error), background.worker(on_error)
        searcher.finished.connect(self._on_outcome)
        review.stepped.connect(self._update)

    def total(self, class_name: str) -> int:
        return sum(n for row in self.rows if isinstance(n := row.counts[class_name], int))

    def _on_outcome(self, reranked: bool) -> None:
        self._update()
        outcome = self._review.outcome
        if reranked and (outcome is None or len(outcome.collection) <= _FEW_IMAGES):
            self._check()

    def _update(self) -> None:
        results = self._review.results
        if results is None or self._review.step is not Step.RESULT:
            self._worker.cancel()
            self._show(((), (), ""))
        else:
            self._worker.start(lambda ticket: _tabled(results, ticket), self._show)
            self._check()

    def _check(self) -> None:
        """Say which images have no count."""
        if (results := self._review.results) is None:
            self._checker.cancel()
            self._tell((None, False))
        else:
            self._checker.start(lambda _: (results.left_out(), bool(results.stale)), self._tell)

    def _tell(self, checked: tuple[str | None, bool]) -> None:
        left_out, has_changed = checked
        # While indexing goes on, the count says that it is only of the images so far.
        if left_out and not self._library.busy:
            offer = Offer("Update index", self._library.build) if has_changed else None
            self._notices.tell("left out", left_out, offer)
        else:
            self._notices.clear("left out")

    def _show(self, table: _Table) -> None:
        if table != (self.class_names, self.rows, self.summary):
            self.class_names, self.rows, self.summary = table
            self.changed.emit()


def _tabled(results: Results, ticket: Ticket) -> _Table:
    table = results.counts(stop=ticket.stop)
    by_image: dict[tuple[str, str, str], dict[str, int | str]] = {}
    for line in table.to_dict("records"):
        count = int(line["count"]) if line["status"] == "complete" else line["status"]
        by_image.setdefault((line["file"], line["plane"], line["scene"]), {})[line["class"]] = count
    rows = [
        Row(
            (file, tuple(map(int, re.findall(r"\d+", plane)))),
            " ".join(filter(None, (file, scene, plane and f"[{plane}]"))),
            counts,
        )
        for (file, plane, scene), counts in by_image.items()
    ]
    try:
        summary = results.summary(stop=ticket.stop) if results.checks else _UNCHECKED
    except TooManyHitsError:  # the rows say so
        summary = ""
    return results.class_names, rows, summary
