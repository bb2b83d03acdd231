"""Background work whose replies reach the model only on the main thread, and only if current."""

import atexit
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar
from weakref import WeakSet

from psygnal import Signal

from napari_bpt_retrieval.engine.errors import RetrievalError, StoppedError

T = TypeVar("T")
Reply = Callable[[], object]
OnError = Callable[[RetrievalError], object]


@dataclass(frozen=True)
class Job:
    """A worker's line to the main thread."""

    post: Callable[[Reply], None]
    stop: threading.Event = field(default_factory=threading.Event)


class Lane:
    """Runs one job at a time. A new job stops the running one and makes its replies void."""

    def __init__(self, jobs: "Jobs", on_error: OnError, *, must_finish: bool) -> None:
        self.busy = False
        self.must_finish = must_finish
        self._jobs = jobs
        self._on_error = on_error
        self._count = 0
        self._job: Job | None = None
        self._lock = threading.Lock()
        self._waiting: Callable[[], None] | None = None
        self._thread: threading.Thread | None = None

    def start(
        self,
        work: Callable[[Job], T],
        done: Callable[[T], object] | None = None,
        stopped: Reply | None = None,
    ) -> None:
        """Run `work`, which may read nothing that the main thread goes on changing."""
        if self._jobs.closed:
            return
        self._outdate()
        self._job = job = Job(partial(self._post, self._count))
        with self._lock:
            self._waiting = partial(self._run, work, job, done, stopped)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, daemon=True)
                self._thread.start()
        self._set_busy(True)

    def stop(self) -> None:
        """Ask the job to end early. Its replies still count."""
        if self._job:
            self._job.stop.set()

    def cancel(self) -> None:
        self._outdate()
        with self._lock:
            self._waiting = None
        self._set_busy(False)

    def join(self) -> None:
        if thread := self._thread:
            thread.join()

    def _outdate(self) -> None:
        self._count += 1
        self.stop()

    def _set_busy(self, busy: bool) -> None:
        if busy != self.busy:
            self.busy = busy
            self._jobs.changed.emit()

    def _post(self, count: int, reply: Reply) -> None:
        self._jobs.replies.put(lambda: count == self._count and reply())

    def _serve(self) -> None:
        while True:
            with self._lock:
                run, self._waiting = self._waiting, None
                if run is None:
                    self._thread = None
                    return
            run()

    def _run(
        self,
        work: Callable[[Job], T],
        job: Job,
        done: Callable[[T], object] | None,
        stopped: Reply | None,
    ) -> None:
        outcome: Reply | None
        try:
            result = work(job)
            outcome = done and partial(done, result)
        except StoppedError:
            outcome = stopped
        except RetrievalError as error:
            outcome = partial(self._on_error, error)
        except Exception as error:
            outcome = partial(self._fault, error)
        job.post(partial(self._finish, outcome))

    def _fault(self, error: Exception) -> None:
        """End whatever waits for the job, and let napari report the traceback."""
        self._on_error(RetrievalError(f"This failed unexpectedly: {error!r}"))
        raise error

    def _finish(self, outcome: Reply | None) -> None:
        self._set_busy(False)
        if outcome:
            outcome()


class Jobs:
    """The lanes of one dock. While `busy`, its owner calls `deliver` on the main thread."""

    changed = Signal()

    def __init__(self) -> None:
        self.closed = False
        self.replies: SimpleQueue[Reply] = SimpleQueue()
        self._lanes: list[Lane] = []
        self._later: set[Reply] = set()
        _all_jobs.add(self)

    def lane(self, on_error: OnError, *, must_finish: bool = False) -> Lane:
        """A new lane. One that writes the user's work `must_finish` even if the dock closes."""
        self._lanes.append(Lane(self, on_error, must_finish=must_finish))
        return self._lanes[-1]

    @property
    def busy(self) -> bool:
        return bool(self._later) or any(lane.busy for lane in self._lanes)

    def later(self, call: Reply) -> None:
        """Call on the main thread once the current event is over; once, however often asked."""

        def run() -> None:
            self._later.discard(call)
            self.changed.emit()
            call()

        if call not in self._later:
            self._later.add(call)
            self.replies.put(run)
            self.changed.emit()

    def deliver(self, wait: float = 0) -> None:
        """Apply the replies that have come, waiting up to `wait` seconds for a first one."""
        for _ in range(max(1, self.replies.qsize())):
            try:
                reply = self.replies.get(timeout=wait)
            except Empty:
                return
            if not self.closed:
                reply()

    def close(self) -> None:
        self.closed = True
        self.changed.block()
        for lane in self._lanes:
            if not lane.must_finish:
                lane.cancel()

    def join(self) -> None:
        for lane in self._lanes:
            lane.join()


_all_jobs: WeakSet[Jobs] = WeakSet()


@atexit.register
def _wind_down() -> None:
    # A thread that is still in compiled code when the interpreter ends can crash the process.
    for jobs in list(_all_jobs):
        jobs.close()
        jobs.join()
