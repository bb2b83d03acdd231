"""The count: what is found, and the distances behind it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from psygnal import Signal

from napari_bpt_retrieval import Hit, ImageKey, Results
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.outcome import Outcome
from napari_bpt_retrieval.plugin.model.searcher import Searcher

#: The histogram shows as many hits beyond the cut-off as within it, but between these numbers.
_FEWEST_BEYOND, _MOST_BEYOND = 40, 2000
_MOST_REJECTED = 100  # the latest ones get a tick; each has to be measured again


@dataclass(frozen=True, eq=False)
class Count:
    """All that one outcome has found."""

    outcome: Outcome
    found: Results
    by_image: Mapping[ImageKey, Sequence[Hit]]
    by_class: Mapping[str, int]

    def __len__(self) -> int:
        return len(self.found)


class Distances(NamedTuple):
    """What the histogram shows."""

    by_class: Mapping[str, Sequence[float]]
    accepted: Sequence[float]
    rejected: Sequence[float]


class Tally:
    """Counts each outcome in the background. The last count stands until the next is there."""

    changed = Signal()
    #: The count itself is another one.
    counted = Signal()

    def __init__(self, background: Background, searcher: Searcher, on_error: OnError) -> None:
        self.count: Count | None = None
        self.distances: Distances | None = None
        self._searcher, self._wants_distances = searcher, False
        self._counter, self._measurer = background.worker(on_error), background.worker(on_error)
        searcher.finished.connect(self._on_outcome)
        searcher.changed.connect(self._make_way)

    @property
    def is_current(self) -> bool:
        """Whether the count reflects all that the user has done."""
        searcher = self._searcher
        return (
            searcher.is_current
            and self.count is not None
            and self.count.outcome is searcher.outcome
        )

    def want_distances(self, on: bool) -> None:
        if on != self._wants_distances:
            self._wants_distances = on
            self._measure()

    def _on_outcome(self, reranked: bool) -> None:
        if reranked:
            self._counter.cancel()
        if self._searcher.outcome is None:
            self._measurer.cancel()
            self.count = self.distances = None
            self.counted.emit()
            self.changed.emit()
        else:
            self._counter.when_idle(self._start)

    def _make_way(self) -> None:
        if self._searcher.busy:
            self._measurer.cancel()

    def _start(self) -> None:
        if outcome := self._searcher.outcome:
            self._counter.start(lambda ticket: _count(outcome, ticket), self._counted)

    def _counted(self, count: Count) -> None:
        self.count = count
        self.counted.emit()
        self.changed.emit()
        self._measure()

    def _measure(self) -> None:
        if (count := self.count) is not None and self._wants_distances and self.is_current:
            self._measurer.start(partial(_distances, count), self._measured, gives_way=True)

    def _measured(self, distances: Distances) -> None:
        self.distances = distances
        self.changed.emit()


def _count(outcome: Outcome, ticket: Ticket) -> Count:
    found = outcome.results.found(stop=ticket.stop)
    by_image = defaultdict(list)
    for hit in found:
        by_image[hit.image].append(hit)
    by_class = Counter(hit.class_name for hit in found)
    return Count(outcome, found, dict(by_image), by_class)


def _distances(count: Count, ticket: Ticket) -> Distances:
    results, beyond = count.outcome.results, min(max(len(count), _FEWEST_BEYOND), _MOST_BEYOND)
    by_class = defaultdict(list)
    for hit in results.rerun(top=len(count) + beyond, cutoff=None, stop=ticket.stop):
        by_class[hit.class_name].append(hit.distance)
    rejected = [mark for mark in results.request.marks if mark.grade < 0][-_MOST_REJECTED:]
    as_hits = results.hits_for(replace(mark, grade=1.0) for mark in rejected)
    accepted = [hit.distance for hit in count.found.accepted]
    return Distances(dict(by_class), accepted, [hit.distance for hit in as_hits])
