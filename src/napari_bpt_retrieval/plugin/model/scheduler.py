"""Runs the jobs that the state asks for, and hands their results to the main thread."""

import atexit
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple
from weakref import WeakSet

from psygnal import Signal

from napari_bpt_retrieval import RetrievalError

Call = Callable[[], object]


class Ticket(NamedTuple):
    """What running work holds: a way to have an action done, and the sign to stop."""

    post: Callable[[Callable[[Any], Any]], None]
    stop: threading.Event


@dataclass(frozen=True, eq=False)
class Job:
    """Work for another thread, and the action that takes its result into the state."""

    work: Callable[[Ticket], Any]
    then: Callable[[Any, Any], Any] = lambda state, _: state
    #: All that the result depends on. The work is done again when this changes.
    key: object = field(default_factory=object)
    #: The names of the jobs that go first.
    after: tuple[str, ...] = ()
    #: A running job is left to finish if the next has the same, or quick keys would starve it.
    basis: object = None
    #: The topic under which an error is told, and a further action for that case.
    topic: str | None = "search"
    failed: Callable[[Any, RetrievalError], Any] = lambda state, _: state
    #: It writes the user's work, so it is done even if the dock closes.
    must_finish: bool = False


class _Run(NamedTuple):
    job: Job
    stop: threading.Event
    thread: threading.Thread


class Scheduler:
    """Jobs of one name run one at a time. While `busy`, the owner calls `deliver`."""

    woken = Signal()

    def __init__(
        self, act: Callable[[Any], object], conclude: Callable[[str, Job, Any], object]
    ) -> None:
        """`conclude` gets a job's name, the job, and its result or its `RetrievalError`."""
        self.closed = False
        self._act, self._conclude = act, conclude
        self._replies: SimpleQueue[Call] = SimpleQueue()
        self._wanted: Mapping[str, Job] = {}
        self._running: dict[str, _Run] = {}
        self._done: dict[str, object] = {}  # the keys of wanted jobs that have ended
        self._later: set[Call] = set()
        _every_scheduler.add(self)

    @property
    def busy(self) -> bool:
        return not self.closed and bool(self._wanted or self._running or self._later)

    def want(self, jobs: Mapping[str, Job]) -> frozenset[str]:
        """Work on these jobs and stop all others. Return the names of those that are not done."""
        self._done = {n: key for n, key in self._done.items() if n in jobs and jobs[n].key == key}
        self._wanted = {name: job for name, job in jobs.items() if name not in self._done}
        for name, (job, stop, _) in self._running.items():
            new = self._wanted.get(name)
            if new is None or (new.key != job.key and (not job.basis or new.basis != job.basis)):
                stop.set()
        self._start(is_quiet=False)
        self.woken.emit()
        return frozenset(self._wanted)

    def later(self, call: Call) -> None:
        """Call on the main thread once the current event is over; once, however often asked."""

        def run() -> None:
            self._later.remove(call)
            call()

        if call not in self._later and not self.closed:
            self._later.add(call)
            self._replies.put(run)
            self.woken.emit()

    def deliver(self, wait: float = 0) -> None:
        """Apply the replies that have come, waiting up to `wait` seconds for a first one."""
        self._start(is_quiet=True)
        with suppress(Empty):
            for _ in range(max(1, self._replies.qsize())):
                reply = self._replies.get(timeout=wait)
                if not self.closed:
                    reply()

    def close(self) -> None:
        """Stop all work but that which must finish."""
        self.closed, wanted, self._wanted = True, self._wanted, {}
        for job, stop, _ in self._running.values():
            if not job.must_finish:
                stop.set()
        for name, job in wanted.items():
            run = self._running.get(name)
            if job.must_finish and (run is None or run.job is not job):
                if run:
                    run.thread.join()
                with suppress(RetrievalError):  # there is nobody left to tell
                    job.work(Ticket(lambda _: None, threading.Event()))

    def join(self) -> None:
        for run in self._running.values():
            run.thread.join()

    def _start(self, *, is_quiet: bool) -> None:
        """A job that gives way to others also lets the window redraw first."""
        for name, job in self._wanted.items():
            waits = job.after and not (is_quiet and self._wanted.keys().isdisjoint(job.after))
            if name not in self._running and not waits:
                stop = threading.Event()
                thread = threading.Thread(target=self._run, args=(name, job, stop), daemon=True)
                self._running[name] = _Run(job, stop, thread)
                thread.start()

    def _run(self, name: str, job: Job, stop: threading.Event) -> None:
        def post(action: object) -> None:
            self._replies.put(lambda: stop.is_set() or self._act(action))

        try:
            result = job.work(Ticket(post, stop))
        except Exception as error:
            result = error
        self._replies.put(partial(self._finish, name, result))

    def _finish(self, name: str, result: Any) -> None:
        job, stop, _ = self._running.pop(name)
        if stop.is_set():
            return
        self._done[name] = job.key
        if isinstance(result, Exception) and not isinstance(result, RetrievalError):
            self._conclude(name, job, RetrievalError(f"This failed unexpectedly: {result!r}"))
            raise result  # so that napari reports the traceback
        self._conclude(name, job, result)


_every_scheduler: WeakSet[Scheduler] = WeakSet()


@atexit.register
def _wind_down() -> None:
    # A thread that is still in compiled code when the interpreter ends can crash the process.
    for scheduler in list(_every_scheduler):
        scheduler.close()
        scheduler.join()
