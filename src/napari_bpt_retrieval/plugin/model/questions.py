"""The questions, a page at a time."""

from collections.abc import Hashable, Iterable

from psygnal import Signal

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.marks import Marks
from napari_bpt_retrieval.plugin.model.outcome import prepared
from napari_bpt_retrieval.plugin.model.searcher import Searcher

#: The engine picks questions that differ from each other, so they are asked a page at a time.
PAGE = 9
#: The next page is fetched when this many are left, so that the user never waits for it.
RESERVE = 4


class Questions:
    """A page holds still until all on it are answered or skipped."""

    changed = Signal()

    def __init__(
        self, background: Background, searcher: Searcher, marks: Marks, on_error: OnError
    ) -> None:
        self.page: list[Hit] = []
        self.next_page: list[Hit] = []
        self._searcher, self._marks = searcher, marks
        self._worker = background.worker(on_error)
        self._earlier_pages: list[list[Hit]] = []
        self._passed: set[Hashable] = set()
        self._class_name: str | None = None
        self._wanted = False
        self._drained: object = None  # the outcome that had nothing more to ask
        searcher.finished.connect(self._on_outcome)

    @property
    def waiting(self) -> list[Hit]:
        """The page's questions that are neither answered nor skipped."""
        return self._open(self.page)

    @property
    def is_coming(self) -> bool:
        """Whether further questions are being chosen, or wait for the search."""
        return self._worker.busy or self._searcher.busy

    def want(self, on: bool) -> None:
        self._wanted = on
        self.go_on()

    def keep_to(self, class_name: str | None) -> None:
        self._class_name = class_name
        self._on_outcome(reranked=True)

    def pass_over(self, hits: Iterable[Hit]) -> None:
        """Go on from questions, whether they were answered or skipped."""
        self._passed |= {hit.key for hit in hits if not self._marks.settle(hit)}
        self.go_on()

    def bring_back(self, key: Hashable) -> None:
        """Turn back to the page that had this question."""
        for page in (self.page, *reversed(self._earlier_pages)):
            if any(hit.key == key for hit in page):
                if page is not self.page:
                    self.page, self.next_page = page, self.page or self.next_page
                return

    def go_on(self) -> None:
        """Turn a finished page, and fetch the next one in good time."""
        if not self.waiting:
            self._earlier_pages += [self.page] * bool(self.page)
            self.page, self.next_page = self._open(self.next_page), []
        outcome, left = self._searcher.outcome, len(self.waiting)
        if not self._wanted or self._worker.busy or self.next_page or left > RESERVE:
            return
        # After a whole page of answers at once, the search has to learn them first.
        if outcome is None or outcome is self._drained or (self._searcher.busy and not left):
            return
        name, names = self._class_name, outcome.results.class_names
        count = (PAGE + left + len(self._passed)) * (len(names) if name else 1)

        def work(ticket: Ticket) -> list[Hit]:
            asked = outcome.results.questions(count, stop=ticket.stop)
            return prepared(hit for hit in asked if name in (None, hit.class_name))

        def done(hits: list[Hit]) -> None:
            self.next_page = [
                hit
                for hit in self._open(hits)
                if not any(
                    hit.image == o.image and hit.drawn.overlap(o.drawn) for o in self.waiting
                )
            ][:PAGE]
            self._drained = None if self.next_page else outcome
            self.go_on()
            self.changed.emit()

        self._worker.start(work, done)

    def _open(self, hits: Iterable[Hit]) -> list[Hit]:
        return [hit for hit in hits if hit.key not in self._passed and not self._marks.settle(hit)]

    def _on_outcome(self, reranked: bool) -> None:
        if reranked:
            self._worker.cancel()
            self.page, self.next_page, self._earlier_pages = [], [], []
            self._passed, self._drained = set(), None
        self.go_on()
        self.changed.emit()
