"""The questions that wait to be asked."""

from collections.abc import Hashable

from psygnal import Signal

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.marks import Marks
from napari_bpt_retrieval.plugin.model.outcome import prepared
from napari_bpt_retrieval.plugin.model.searcher import Searcher

#: The engine picks questions that differ from each other, so they are asked a batch at a time.
BATCH = 10
#: The next batch is fetched when this many are left, so that the user never waits for it.
RESERVE = 4


class Questions:
    """A queue that is refilled from the latest outcome while questions are wanted."""

    changed = Signal()

    def __init__(
        self, background: Background, searcher: Searcher, marks: Marks, on_error: OnError
    ) -> None:
        self._searcher, self._marks = searcher, marks
        self._worker = background.worker(on_error)
        self._queue: list[Hit] = []
        self._passed: set[Hashable] = set()
        self._wanted = False
        self._drained: object = None  # the outcome that had nothing more to ask
        searcher.finished.connect(self._on_outcome)

    @property
    def waiting(self) -> list[Hit]:
        """The questions in order, less those that a mark has answered meanwhile."""
        return [hit for hit in self._queue if not self._marks.settle(hit)]

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def want(self, on: bool) -> None:
        self._wanted = on
        self._refill()

    def pass_over(self, hit: Hit) -> None:
        """Go on from a question, whether it was answered or skipped."""
        if not self._marks.settle(hit):
            self._passed.add(hit.key)
        self._queue = [each for each in self._queue if each.key != hit.key]
        self._refill()

    def ask_again(self, hit: Hit) -> None:
        self._queue = [hit, *(each for each in self._queue if each.key != hit.key)]

    def _on_outcome(self, reranked: bool) -> None:
        if reranked:
            self._worker.cancel()
            self._queue, self._passed = [], set()
            self.changed.emit()
        self._refill()

    def _refill(self) -> None:
        outcome, held = self._searcher.outcome, self.waiting
        if not self._wanted or self.busy or len(held) > RESERVE:
            return
        if outcome is None or outcome is self._drained:
            return
        count = BATCH + len(self._passed)

        def work(ticket: Ticket) -> list[Hit]:
            return prepared(outcome.results.questions(count, stop=ticket.stop))

        def done(hits: list[Hit]) -> None:
            held = self.waiting
            fresh = [
                hit
                for hit in hits
                if hit.key not in self._passed
                and not self._marks.settle(hit)
                and not any(hit.image == old.image and hit.drawn.overlap(old.drawn) for old in held)
            ]
            self._queue, self._drained = held + fresh, None if fresh else outcome
            self.changed.emit()
            self._refill()

        self._worker.start(work, done)
