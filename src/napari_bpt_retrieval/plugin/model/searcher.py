"""Keeps the results in step with the query, the settings and the marks."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

from psygnal import Signal

from napari_bpt_retrieval import (
    ClassQuery,
    Collection,
    Example,
    ImageKey,
    Mark,
    Request,
    RetrievalError,
    SavedSearch,
    TrainedNetwork,
)
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.classes import ObjectClass
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.marks import Corrections, Marks
from napari_bpt_retrieval.plugin.model.notices import Notices, counted
from napari_bpt_retrieval.plugin.model.outcome import Outcome
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.tuning import Tuning, fitted

_CRITERIA = ("filters", "thresholds")


class Searcher:
    """Runs first searches, re-rankings and rounds of learning, all by one route."""

    changed = Signal()
    #: There is another outcome. The argument is False if only the marks or the cut-off differ.
    finished = Signal(bool)

    def __init__(
        self,
        background: Background,
        notices: Notices,
        library: Library,
        query: Query,
        tuning: Tuning,
        marks: Marks,
    ) -> None:
        self.outcome: Outcome | None = None
        #: The latest request, which may still be running. It outlives a rebuild of the index.
        self.request: Request | None = None
        #: Whether the outcome reflects all that the user has done.
        self.is_current = False
        #: A search is wanted, and the index or the query's analysis is not there yet.
        self.waiting = False
        #: This is saved with the search, but only the ranking follows it: a count is of everything.
        self.best_per_image = False
        self._follows_paint = True
        self._notices, self._library, self._query = notices, library, query
        self._background, self._tuning, self._marks = background, tuning, marks
        self._worker = background.worker(self._failed)
        self._collection: Collection | None = None
        self._examples: Mapping[ObjectClass, tuple[Example, ...]] = {}
        self._labels: Mapping[ObjectClass, tuple[int, ...]] = {}
        self._reopened: SavedSearch | None = None
        self._begun_unasked: object = None
        self._asked = self._reranked = False
        library.rebuilding.connect(self._await_rebuild)
        library.interrupted.connect(self._give_up)
        library.changed.connect(self._proceed)
        library.changed.connect(self._follow_index)
        query.changed.connect(self._proceed)
        query.classes.restyled.connect(self._restyled)
        tuning.edited.connect(self._rerank)
        marks.changed.connect(self._learn)

    @property
    def busy(self) -> bool:
        return self.waiting or self._worker.busy or self._worker.has_follow_up

    @property
    def is_searching(self) -> bool:
        """Whether it is busy with more than the latest marks."""
        return self.waiting or (self._worker.busy and self._reranked)

    @property
    def outdated(self) -> bool:
        """Whether the query has changed since the hits were found."""
        return self._collection is not None and self._examples != self._query.examples_by_class

    @property
    def cutoff(self) -> float | None:
        """The cut-off that the user has set. Without one, each class has its suggested one."""
        return self.request.cutoff if self.request else None

    @property
    def is_reopening(self) -> bool:
        return self._reopened is not None

    def search(self) -> None:
        self._notices.clear("reopen", "open", "saved", "export", "pick", "rebuilt")
        self._query.read_again()
        self.waiting = True
        self._proceed()
        self.changed.emit()

    def follow_paint(self, on: bool) -> None:
        """Search whenever the paint changes, or only when asked."""
        # Paint that is still being read is searched all the same.
        self.waiting |= not (on or self._query.settled) and self._follows_paint
        self._follows_paint = on
        if on:  # not at once: the query may be about to end
            self._background.later(self._proceed)

    def resume(self, saved: SavedSearch | None) -> None:
        """Let the next search carry on from a saved one, whose examples are the query."""
        self._reopened, self.waiting = saved, False

    def take_up(self, request: Request | None) -> None:
        """Let the next search carry on from an earlier one of the same paint."""
        self.request, self._examples = request, {}

    def stop(self) -> None:
        self.waiting = False
        self._worker.cancel()
        self.changed.emit()

    def set_cutoff(self, cutoff: float | None) -> None:
        self._run(cutoff=cutoff)

    def set_criteria(self, **criteria: Any) -> None:
        """Change the tables' `filters`, `thresholds` or `rois`, which change no hit."""
        self._run(**criteria)

    def set_network(self, network: TrainedNetwork | None) -> None:
        self._rerank(network=network)

    def keep_to(self, images: frozenset[ImageKey] | None) -> None:
        """Search only these images, or with None all again."""
        self._rerank(within=images)

    def drop_results(self) -> None:
        self._worker.cancel()
        self._collection, self.outcome, self.is_current = None, None, False
        self._notices.clear("search", "stale", "unproven")
        self.finished.emit(True)
        self.changed.emit()

    def start_over(self) -> None:
        """Turn to other images or to another query."""
        self.request, self._asked = None, False
        self.drop_results()

    def corrected(self, request: Request, corrections: Corrections) -> Request:
        """A request with the latest corrections, and any features that a search has measured."""
        measured = {mark.key: mark.features for mark in (self.request or request).marks}
        names = [each.name for each in request.classes]
        # The marks of a class whose example is gone wait until it has one again.
        marks = tuple(
            replace(mark, features=measured[mark.key]) if mark.key in measured else mark
            for mark in corrections.marks.values()
            if mark.grade < 0 or mark.class_name in names
        )
        is_same = list(map(_verdict, marks)) == list(map(_verdict, request.marks))
        return replace(
            request, marks=request.marks if is_same else marks, checks=corrections.checks
        )

    def _proceed(self) -> None:
        """Run the search that is wanted, once nothing holds it up."""
        query, library = self._query, self._library
        if not query.settled:
            return
        self.waiting = self.waiting or self._has_new_paint()
        if not self.waiting:
            return
        self._asked = True
        if query.is_painted and not library.ready:
            library.prepare()
            return
        if self._reopened and library.busy:
            return  # a mark is placed only if its image is in the index
        self.waiting = False
        if not query.is_painted:
            problem = "Nothing is painted. Press New query, then click or paint the object."
            self._notices.error("query", problem)
        elif query.readable:
            self._begin()
        self.changed.emit()

    def _has_new_paint(self) -> bool:
        """Whether to search without being asked."""
        query, library = self._query, self._library
        if not (self._follows_paint and query.is_painted and query.readable) or self._reopened:
            return False
        if library.ready:
            return self._collection is None or self.outdated
        # Once for each state, so that an index that fails or is stopped does not start again.
        before = self._begun_unasked
        self._begun_unasked = [draft.painting for draft in query.drafts], library.layers
        return library.has_few_open_pixels and self._begun_unasked != before

    def _begin(self) -> None:
        self._collection = collection = self._library.collection
        assert collection is not None
        saved, self._reopened = self._reopened, None
        before, self._examples = self._examples, self._query.examples_by_class
        self._labels = {each: tuple(self._query.colours_of(each)) for each in self._examples}
        if saved is not None:
            self._worker.start(
                lambda _: saved.request_for(collection.index),
                partial(self._resumed, saved, collection),
            )
            return
        if self.request is None:
            self.request = Request((), top=1)  # the ranking asks for as many as it lists
        elif before and before != self._examples:  # only the same query has the same distances
            self.request = replace(self.request, scales=None, cutoff=None)
        self._rerank()

    def _resumed(self, saved: SavedSearch, collection: Collection, request: Request) -> None:
        self.request = None
        self._marks.start_over(request.marks, request.checks)
        self.best_per_image = request.per_image == 1
        for notice in saved.notices_for(collection.index):
            self._notices.tell("open", notice)
        self.request = replace(request, top=1, per_image=None)
        self._rerank()

    def _learn(self) -> None:
        # A running search is left to finish, or quick verdicts would keep the count from coming.
        self.is_current = False
        self._worker.when_idle(self._run)

    def _restyled(self, restyled: ObjectClass, old_name: str) -> None:
        self._marks.rename_class(old_name, restyled.name)
        if self.request and self.request.network:
            network = self.request.network.renamed(old_name, restyled.name)
            self.request = replace(self.request, network=network)
        for each in self._query.classes:
            if each.settings.inside == old_name:
                each.settings = replace(each.settings, inside=restyled.name)
        criteria = {
            kind: [
                replace(each, class_name=restyled.name) if each.class_name == old_name else each
                for each in getattr(self.request, kind, ())
            ]
            for kind in _CRITERIA
        }
        self._rerank(**criteria)

    def _rerank(self, **changes: Any) -> None:
        self._reranked = True
        self._run(**changes)

    def _run(self, **changes: Any) -> None:
        collection, earlier = self._collection, self.outcome
        if collection is None or self.request is None:
            return
        classes = {each: self._class_query(each, collection) for each in self._examples}
        before, named = self.request, [each.name for each in classes]
        # A request refuses marks and criteria of a class that it lacks.
        for kind in _CRITERIA:
            given = changes.get(kind, getattr(before, kind))
            changes[kind] = tuple(each for each in given if each.class_name in (None, *named))
        marks = tuple(m for m in before.marks if m.grade < 0 or m.class_name in named)
        request = replace(before, classes=tuple(classes.values()), marks=marks, **changes)
        self.request = request = self.corrected(request, self._marks.now)
        self._reranked |= request.checks != before.checks

        def work(ticket: Ticket) -> Outcome:
            if earlier is None or earlier.collection is not collection:
                results = collection.run(request, stop=ticket.stop)
            elif differences := _differences(request, earlier.results.request):
                results = earlier.results.rerun(stop=ticket.stop, **differences)
            else:
                results = earlier.results
            return Outcome(collection, results)

        self.is_current = False
        done = partial(self._done, list(classes), request)
        self._worker.start(work, done, gives_way=request.marks != before.marks)
        self.changed.emit()

    def _class_query(self, each: ObjectClass, collection: Collection) -> ClassQuery:
        settings = fitted(each.settings, self._labels[each], collection)
        return ClassQuery(each.name, self._examples[each], settings, colour=each.colour)

    def _done(self, classes: list[ObjectClass], asked: Request, outcome: Outcome) -> None:
        results, reranked = outcome.results, self._reranked
        if self.outcome is None or self.outcome.collection is not outcome.collection:
            self._marks.relocate(results)
        self._marks.follow_checks(asked.checks, results.checks)
        self.outcome, self.request, self._reranked = outcome, results.request, False
        self.is_current = not self._worker.has_follow_up
        self._tuning.show_learned(dict(zip(classes, results.class_settings.values(), strict=True)))
        self._notices.clear("search")
        if reranked:
            self._tell_of(outcome)
        self.finished.emit(reranked)
        self.changed.emit()

    def _tell_of(self, outcome: Outcome) -> None:
        results, notices = outcome.results, self._notices
        notices.clear("stale", "unplaced")
        if results.unplaced_marks:
            marks = counted(len(results.unplaced_marks), "mark")
            text = f"The images of {marks} have changed or are not here, so these only teach."
            notices.tell("unplaced", text)

    def _failed(self, error: RetrievalError) -> None:
        self._library.report("search", error)
        self.changed.emit()

    def _await_rebuild(self) -> None:
        self.request = self.request and replace(self.request, scales=None)
        self.waiting = self._asked

    def _give_up(self) -> None:
        if self._library.collection is None:
            self.waiting = False
            self.changed.emit()

    def _follow_index(self) -> None:
        searched, latest = self._collection, self._library.collection
        if searched is None or latest is None or self._library.busy or self.waiting:
            return
        if searched.version != latest.version:
            # The marks carry over, so a count never stays behind the index.
            self._collection = latest
            self._rerank()


def _verdict(mark: Mark) -> object:
    return mark.key, mark.grade, mark.class_name, mark.is_asked, mark.is_outline_wrong


def _differences(request: Request, earlier: Request) -> dict[str, Any]:
    """The fields in which a request differs. The fewer they are, the more of a fit is reused."""

    def comparable(each: Request, name: str) -> object:
        if name == "classes":
            return [vars(one) for one in each.classes]
        return id(each.scales) if name == "scales" else getattr(each, name)

    return {
        name: getattr(request, name)
        for name in (field.name for field in fields(Request))
        if comparable(request, name) != comparable(earlier, name)
    }
