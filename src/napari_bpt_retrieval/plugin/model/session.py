"""The one place where the state is replaced, and where its jobs are planned."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from psygnal import Signal

from napari_bpt_retrieval import RetrievalError
from napari_bpt_retrieval.plugin.model import (
    archive,
    checking,
    examples,
    exporting,
    gallery,
    library,
    mending,
    preview,
    reopening,
    review,
    searching,
    tabulation,
)
from napari_bpt_retrieval.plugin.model.scheduler import Job, Scheduler
from napari_bpt_retrieval.plugin.model.state import Action, State

T = TypeVar("T")

#: These follow every action, in this order.
RULES: tuple[Action, ...] = (
    checking.follow_step,
    mending.work_off_queue,
    examples.follow_index,
    searching.follow_paint,
    searching.follow_spec,
    review.follow_outcome,
    gallery.turn_page,
    exporting.begin_when_current,
    archive.name_autosave,
)
#: Each gives the job that a state needs under that name, if any.
PLANS: dict[str, Callable[[State], Job | None]] = {
    "preview": preview.plan_preview,
    "thumbnails": gallery.plan_thumbnails,
    "analysis": examples.plan_analysis,
    "search": searching.plan_search,
    "count": searching.plan_count,
    "survey": searching.plan_survey,
    "distances": searching.plan_distances,
    "example": review.plan_example_image,
    "questions": gallery.plan_questions,
    "ranking": gallery.plan_ranking,
    "sides": preview.plan_sides,
    "next picture": preview.plan_next_picture,
    "record": checking.plan_record,
    "sheet": checking.plan_sheet,
    "mender": mending.plan_mender,
    "estimates": tabulation.plan_estimates,
    "tables": tabulation.plan_tables,
    "autosave": archive.plan_autosave,
    "place": archive.plan_place,
    "read saved": reopening.plan_reading,
    "resume saved": reopening.plan_resuming,
}


class Session:
    """The dock without its widgets and its layers."""

    changed = Signal()

    def __init__(self) -> None:
        self.state = State(export_formats=exporting.recall_formats())
        self.scheduler = Scheduler(self.do, self._conclude)
        self._announced, self._is_announcing = self.state, False

    def do(self, action: Callable[..., State], /, *args: Any, **kwargs: Any) -> None:
        """Replace the state by what an action makes of it, and tell the listeners."""
        if self.scheduler.closed:
            return
        state = action(self.state, *args, **kwargs)
        for rule in RULES:
            state = rule(state)
        jobs = {name: job for name, plan in PLANS.items() if (job := plan(state))}
        self.state = state.but(pending=self.scheduler.want({**jobs, **state.orders}))
        if self._is_announcing:  # a listener has acted, and all will hear of that next
            return
        try:
            self._is_announcing = True
            while self._announced is not self.state:
                self._announced = self.state
                self.changed.emit()
        finally:
            self._is_announcing = False

    def doing(self, action: Callable[..., State], *args: Any, **kwargs: Any) -> Callable[..., None]:
        """The action as a callback, whose arguments follow these."""
        return partial(self.do, action, *args, **kwargs)

    def as_action(self, call: Callable[..., object]) -> Callable[..., State]:
        """An action that leaves its work to `call`, which may change layers and act itself."""

        def action(state: State, *args: object) -> State:
            self.state = state
            call(*args)
            return self.state

        return action

    def fetch(self, read: Callable[[], T], then: Callable[[T], object], name: str = "open") -> None:
        """Read something in the background that `then` puts into a layer."""
        job = Job(lambda _: read(), self.as_action(then), topic=name)
        self.do(lambda state: state.clear(name).order(name, job))

    def start(self) -> None:
        """Get ready in the background, and offer the last search if it had corrections."""
        self.do(library.compile_kernels)
        self.do(archive.offer_last)

    def close(self) -> None:
        self.do(checking.read)
        self.scheduler.close()

    def _conclude(self, name: str, job: Job, result: Any) -> None:
        def take(state: State) -> State:
            if not isinstance(result, RetrievalError):
                state = job.then(state, result)
            else:
                state = library.report(state, job.topic, result) if job.topic else state
                state = job.failed(state, result)
            return State.cancel(state, name) if state.orders.get(name) is job else state

        self.do(take)
