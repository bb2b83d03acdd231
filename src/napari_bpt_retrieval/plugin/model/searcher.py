"""Running searches: first ones, re-rankings and rounds of feedback."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from psygnal import Signal

from napari_bpt_retrieval import Collection, Results, SearchSettings
from napari_bpt_retrieval.engine.export import SavedSearch
from napari_bpt_retrieval.engine.search import Example, Mark, Request
from napari_bpt_retrieval.plugin.model.hit_lists import HitLists, image_of
from napari_bpt_retrieval.plugin.model.jobs import Job, Jobs
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.notices import Notices, Offer, counted
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review
from napari_bpt_retrieval.plugin.model.tuning import Tuning

#: How many hits are loaded at a time.
PAGE = 24


class Searcher:
    changed = Signal()

    def __init__(
        self,
        jobs: Jobs,
        notices: Notices,
        library: Library,
        query: Query,
        tuning: Tuning,
        review: Review,
    ) -> None:
        #: The latest request, which may still be running. It outlives a rebuild of the index.
        self.request: Request | None = None
        self.best_per_image = False
        #: Search was pressed, and the index or the query's analysis is not there yet.
        self.waiting = False
        self._notices, self._library, self._query = notices, library, query
        self._tuning, self._review, self._marks = tuning, review, review.marks
        self._lane = jobs.lane(partial(library.report, "search"))
        self._collection: Collection | None = None
        self._painted: tuple[Example, ...] = ()
        self._labels: tuple[int, ...] = ()
        self._reopened: SavedSearch | None = None
        self._asked = False
        library.rebuilding.connect(self._await_rebuild)
        library.interrupted.connect(self._give_up)
        library.changed.connect(self._proceed)
        library.changed.connect(self._offer_the_rest)
        query.changed.connect(self._proceed)
        query.reread.connect(self._search_again)
        tuning.edited.connect(self._rerank)
        review.running_out.connect(self.more)
        review.marks.changed.connect(self._unlearn_withdrawn)

    @property
    def busy(self) -> bool:
        return self.waiting or self._lane.busy

    @property
    def outdated(self) -> bool:
        """Whether the query has changed since the hits were found."""
        return self._collection is not None and self._painted != self._query.examples

    @property
    def is_narrowed(self) -> bool:
        return self.request is not None and self.request.within is not None

    def search(self) -> None:
        self._notices.clear(
            "search", "partial", "reopen", "open", "saved", "export", "pick", "rebuilt"
        )
        self._query.read_again()
        self.waiting = self._asked = True
        self._proceed()
        self.changed.emit()

    def resume(self, saved: SavedSearch | None) -> None:
        """Let the next search carry on from a saved one, whose examples are the query."""
        self._reopened, self.waiting = saved, False
        if saved is not None:
            self.best_per_image = saved.request.per_image == 1

    def stop(self) -> None:
        self.waiting = False
        self._lane.cancel()
        if (results := self._review.results) is not None:
            self.request = results.request
        self.changed.emit()

    def refine(self) -> None:
        if self._collection is None or self.request is None:
            return
        marks, top = self._marks.all, self._marks.accepted_count + PAGE
        run = self._runner(
            replace(self.request, marks=self._still_marked(), settings=self._settings(), top=top)
        )
        self._lane.start(
            lambda job: HitLists(run(job).refine(marks=marks, stop=job.stop)), self._refined
        )

    def reset(self) -> None:
        """Forget what Refine has learned. The marks stay."""
        self._tuning.reset()
        self._review.set_cutoff(None)
        if self._collection is not None:
            self._run(settings=self._settings(), marks=())

    def more(self) -> None:
        lists = self._review.lists
        if lists and not lists.exhausted and not self.busy:
            self._run(top=len(lists.results) + PAGE, from_the_top=False)

    def set_best_per_image(self, on: bool) -> None:
        self.best_per_image = on
        self._run(per_image=1 if on else None)

    def set_narrowed(self, on: bool) -> None:
        """Search only the images of the hits now in view, or all images again."""
        lists, cutoff, marks = self._review.lists, self._review.cutoff, self._marks.all
        if not on or lists is None:
            self._run(within=None)
            return
        limit = lists.reach if cutoff is None else cutoff
        self._lane.start(
            lambda job: frozenset(map(image_of, lists.within(limit, marks, job.stop))),
            lambda images: self._run(within=images),
        )

    def drop_results(self) -> None:
        self._lane.cancel()
        self._collection = None
        self._notices.clear("search", "partial", "stale", "unproven")
        self._review.show(None)
        self.changed.emit()

    def start_over(self) -> None:
        """Turn to other images or to another query."""
        self.request, self._asked = None, False
        self.drop_results()

    def _proceed(self) -> None:
        """Run the search that waits, once nothing holds it up."""
        if not self.waiting or not self._query.settled:
            return
        if self._query.colours and not self._library.ready:
            self._library.prepare()
            return
        if self._reopened and self._library.busy:
            return  # a mark is taken over only if its image is in the index
        self.waiting = False
        if not self._query.colours:
            problem = "Nothing is painted. Press New query, then click or paint the object."
            self._notices.error("query", problem)
        elif self._query.readable:
            self._begin()
        self.changed.emit()

    def _begin(self) -> None:
        self._collection = collection = self._library.collection
        assert collection is not None
        self._tell_lost(self._marks.drop_outdated(collection.index))
        saved, self._reopened = self._reopened, None
        examples, self._painted = self._painted, self._query.examples
        self._labels = tuple(self._query.colours)
        if saved is not None:
            self._begin_saved(saved, collection)
        elif self.request is not None and examples == self._painted:
            # The same query keeps its scales, so that the cut-off still means the same.
            self._run(settings=self._settings())
        else:
            self._review.set_cutoff(None)
            self.request = self._fresh_request()
            self._run()

    def _begin_saved(self, saved: SavedSearch, collection: Collection) -> None:
        def run(request: Request) -> None:
            pending = saved.pending_marks
            carried = request.examples[len(saved.request.examples) :]
            self.request = replace(
                self._fresh_request(),
                examples=self._painted + carried,
                top=PAGE + sum(mark.grade > 0 for mark in request.marks),
                marks=request.marks,
                scales=request.scales,
                within=request.within,
            )
            self._marks.start_over((*request.marks, *pending))
            self._tell_lost(len(saved.request.marks) + len(saved.pending_marks) - len(self._marks))
            self._review.set_cutoff(request.cutoff if request.scales else None)
            self._run()

        self._lane.start(lambda _: saved.request_for(collection.index), run)

    def _tell_lost(self, count: int) -> None:
        if count:
            text = (
                f"Left out, as their images have changed or are not here: {counted(count, 'mark')}."
            )
            self._notices.tell("lost marks", text)

    def _fresh_request(self) -> Request:
        return Request(
            examples=self._painted,
            settings=self._settings(),
            top=PAGE,
            per_image=1 if self.best_per_image else None,
        )

    def _settings(self) -> SearchSettings:
        assert self._collection is not None
        method, channels = self._collection.method, self._collection.index.space.names
        return self._tuning.fitted(self._labels, method, channels)

    def _still_marked(self) -> tuple[Mark, ...]:
        """The marks that the search has learned from, as far as they stand."""
        taught = self.request.marks if self.request else ()
        return tuple(mark for mark in taught if self._marks.grade_of(mark.key))

    def _run(self, *, from_the_top: bool = True, **changes: Any) -> None:
        if self._collection is None or self.request is None:
            return
        self.request = replace(self.request, **{"marks": self._still_marked(), **changes})
        run = self._runner(self.request)
        self._lane.start(
            lambda job: HitLists(run(job)), partial(self._found, from_the_top=from_the_top)
        )
        self.changed.emit()

    def _runner(self, request: Request) -> Callable[[Job], Results]:
        collection, earlier = self._collection, self._review.results
        assert collection is not None
        if earlier is not None and earlier.index_snapshot is collection.index:
            # It has the marks' descriptions already.
            return lambda job: earlier.rerun(stop=job.stop, **vars(request))
        return lambda job: collection.run(request, stop=job.stop)

    def _rerank(self) -> None:
        if self._collection is not None:
            self._run(settings=self._settings())

    def _search_again(self) -> None:
        if self._collection is not None:
            self.search()

    def _await_rebuild(self) -> None:
        self.request = self.request and replace(self.request, scales=None)
        self.waiting = self._asked

    def _give_up(self) -> None:
        if self._library.collection is None:
            self.waiting = False
            self.changed.emit()

    def _unlearn_withdrawn(self) -> None:
        if self.request is not None and len(self._still_marked()) < len(self.request.marks):
            self._run(from_the_top=False)

    def _refined(self, lists: HitLists) -> None:
        self._tuning.learn(lists.results.settings)
        self._found(lists, from_the_top=True)
        self._review.set_cutoff(lists.suggested_cutoff)

    def _found(self, lists: HitLists, from_the_top: bool) -> None:
        results = lists.results
        self.request = results.request
        self._notices.clear("search", "stale", "unproven")
        self._marks.made_on(results.index_snapshot)
        if not results.proven:
            text = "These are the best hits found, not proven: the layout has too many fits."
            self._notices.tell("unproven", text)
        if results.stale:
            text = (
                f"Left out, because changed since indexing: {counted(len(results.stale), 'file')}."
            )
            self._notices.tell("stale", text, Offer("Update index", self._library.build))
        self._review.show(lists, from_the_top=from_the_top)
        self.changed.emit()

    def _offer_the_rest(self) -> None:
        searched, latest = self._collection, self._library.collection
        if searched is None or latest is None or self._library.busy or self.waiting:
            return
        if _contents(searched) == _contents(latest):
            return
        if len(self._marks) or self._review.row:
            text = "The index has changed since this search."
            self._notices.tell("partial", text, Offer("Search again", self.search))
        else:
            self.search()


def _contents(collection: Collection) -> object:
    return len(collection), [segment.name for segment in collection.index.segments]
