"""The ranked hits, for browsing."""

from collections.abc import Sequence

from psygnal import Signal

from napari_bpt_retrieval import Hit, Results
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.marks import Marks
from napari_bpt_retrieval.plugin.model.outcome import Outcome, prepared
from napari_bpt_retrieval.plugin.model.searcher import Searcher

#: How many hits are loaded at a time.
PAGE = 24
_DEEPEST = 2000  # the rank to which one class's hits are looked for without being asked


class Ranking:
    """The list holds still while it is marked, and takes up what was learned when asked to."""

    #: The argument tells whether the hits are in a new order.
    listed = Signal(bool)

    def __init__(
        self, background: Background, searcher: Searcher, marks: Marks, on_error: OnError
    ) -> None:
        self.hits: Sequence[Hit] = ()
        self.results: Results | None = None
        self._searcher, self._marks = searcher, marks
        self._worker = background.worker(on_error)
        self._basis: Outcome | None = None
        self._class_name: str | None = None
        self.top = PAGE
        self._wanted = self._reordered = self._awaits_learning = False
        searcher.finished.connect(self._on_outcome)
        marks.changed.connect(self._list)

    @property
    def has_more(self) -> bool:
        return self.results is not None and len(self.results) >= (self.results.request.top or 0)

    @property
    def is_behind(self) -> bool:
        """Whether marks have taught the search something since the hits were listed."""
        return self._basis is not self._searcher.outcome or self._searcher.busy

    def want(self, on: bool) -> None:
        if on != self._wanted:
            self._wanted = on
            self.refine()

    def refine(self) -> None:
        """List the hits in the order that the marks have taught."""
        self._awaits_learning = self._searcher.busy
        if self._basis is not self._searcher.outcome:
            self._basis, self._reordered = self._searcher.outcome, True
            self.top = PAGE + self._marks.accepted_count
        self._list()

    def set_best_per_image(self, on: bool) -> None:
        self._searcher.best_per_image, self._reordered = on, True
        self._list()

    def keep_to(self, class_name: str | None) -> None:
        self._class_name, self._reordered = class_name, True
        self._list()

    def more(self) -> None:
        if self.has_more and not self._worker.busy:
            self.top += PAGE
            self._list()

    def _on_outcome(self, reranked: bool) -> None:
        taught = self._basis.results.request.marks if self._basis else ()
        withdrawn = any(self._marks.get(mark.key) is None for mark in taught)
        if self._searcher.outcome is None:
            self.hits, self.results = (), None
        if reranked or withdrawn or self._awaits_learning:
            self.refine()

    def _list(self) -> None:
        basis, marks, top = self._basis, self._marks.all, self.top
        if basis is None or not self._wanted:
            self._worker.cancel()
            return
        per_image = 1 if self._searcher.best_per_image else None
        name = self._class_name
        known = None if self._reordered else self.results

        def work(ticket: Ticket) -> tuple[Results, list[Hit]]:
            results = known
            if results is None or results.request.top != top:
                results = basis.results.rerun(
                    top=top, per_image=per_image, cutoff=None, stop=ticket.stop
                )
            hits = results.reviewed(marks, keep_rejected=True)
            return results, prepared(hit for hit in hits if name in (None, hit.class_name))

        self._worker.start(work, self._done)

    def _done(self, listed: tuple[Results, list[Hit]]) -> None:
        self.results, self.hits = listed
        reordered, self._reordered = self._reordered, False
        self.listed.emit(reordered)
        if self._class_name and self.has_more and len(self.hits) < PAGE and self.top < _DEEPEST:
            self.top *= 2
            self._list()
