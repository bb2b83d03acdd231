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

from napari_bpt_retrieval import RetrievalError
from napari_bpt_retrieval.errors import StoppedError

T = TypeVar("T")
Reply = Callable[[], object]
OnError = Callable[[RetrievalError], object]


@dataclass(frozen=True)
class Ticket:
    """What a piece of work holds: its line to the main thread, and the sign to stop."""

    post: Callable[[Reply], None]
    stop: threading.Event = field(default_factory=threading.Event)


class Worker:
    """Does one piece of work at a time. A new one stops the last, and makes its replies void."""

    def __init__(
        self, background: "Background", on_error: OnError, *, must_finish: bool, draws: bool
    ) -> None:
        self.busy = False
        self.must_finish, self.draws = must_finish, draws
        self._background = background
        self._on_error = on_error
        self._count = 0
        self._ticket: Ticket | None = None
        self._lock = threading.Lock()
        self._waiting: Callable[[], None] | None = None
        self._held: Callable[[], None] | None = None
        self._thread: threading.Thread | None = None
        self._follow_up: Reply | None = None

    def start(
        self,
        work: Callable[[Ticket], T],
        done: Callable[[T], object] | None = None,
        stopped: Reply | None = None,
        *,
        gives_way: bool = False,
    ) -> None:
        """Run `work`, which may read nothing that the main thread goes on changing.

        Work that `gives_way` begins only once all that the user waits to see has been drawn.
        """
        if self._background.closed:
            return
        self._outdate()
        self._ticket = ticket = Ticket(partial(self._post, self._count))
        self._held = partial(self._run, work, ticket, done, stopped)
        if not gives_way:
            self.release()
        self._set_busy(True)

    def release(self) -> None:
        """Begin the work that has given way, if there is any."""
        run, self._held = self._held, None
        with self._lock:
            self._waiting = run or self._waiting
            if self._waiting and self._thread is None:
                self._thread = threading.Thread(target=self._serve, daemon=True)
                self._thread.start()

    @property
    def has_follow_up(self) -> bool:
        return self._follow_up is not None

    def when_idle(self, call: Reply) -> None:
        """Call now, or else once the running work is done. Starting other work takes its place."""
        if self.busy:
            self._follow_up = call
        else:
            call()

    def stop(self) -> None:
        """Ask the work to end early. Its replies still count."""
        if self._ticket:
            self._ticket.stop.set()

    def cancel(self) -> None:
        self._outdate()
        with self._lock:
            self._waiting = self._held = None
        self._set_busy(False)

    def join(self) -> None:
        self.release()
        if thread := self._thread:
            thread.join()

    def _outdate(self) -> None:
        self._count, self._follow_up = self._count + 1, None
        self.stop()

    def _set_busy(self, busy: bool) -> None:
        if busy != self.busy:
            self.busy = busy
            self._background.changed.emit()

    def _post(self, count: int, reply: Reply) -> None:
        self._background.replies.put(lambda: count == self._count and reply())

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
        work: Callable[[Ticket], T],
        ticket: Ticket,
        done: Callable[[T], object] | None,
        stopped: Reply | None,
    ) -> None:
        outcome: Reply | None
        try:
            result = work(ticket)
            outcome = done and partial(done, result)
        except StoppedError:
            outcome = stopped
        except RetrievalError as error:
            outcome = partial(self._on_error, error)
        except Exception as error:
            outcome = partial(self._fault, error)
        ticket.post(partial(self._finish, outcome))

    def _fault(self, error: Exception) -> None:
        """End whatever waits for the work, and let napari report the traceback."""
        self._on_error(RetrievalError(f"This failed unexpectedly: {error!r}"))
        raise error

    def _finish(self, outcome: Reply | None) -> None:
        self.busy = False
        if outcome:
            outcome()
        if self._follow_up and not self.busy:
            follow_up, self._follow_up = self._follow_up, None
            follow_up()
        self._background.changed.emit()


class Background:
    """The workers of one dock. While `busy`, its owner calls `deliver` on the main thread."""

    changed = Signal()

    def __init__(self) -> None:
        self.closed = False
        self.replies: SimpleQueue[Reply] = SimpleQueue()
        self._workers: list[Worker] = []
        self._later: set[Reply] = set()
        _every_background.add(self)

    def worker(
        self, on_error: OnError, *, must_finish: bool = False, draws: bool = False
    ) -> Worker:
        """A new worker. One that writes the user's work `must_finish` even if the dock closes."""
        self._workers.append(Worker(self, on_error, must_finish=must_finish, draws=draws))
        return self._workers[-1]

    @property
    def busy(self) -> bool:
        return bool(self._later) or any(worker.busy for worker in self._workers)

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
        if not self._later and not any(each.draws and each.busy for each in self._workers):
            for worker in self._workers:
                worker.release()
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
        for worker in self._workers:
            if not worker.must_finish:
                worker.cancel()

    def join(self) -> None:
        for worker in self._workers:
            worker.join()


_every_background: WeakSet[Background] = WeakSet()


@atexit.register
def _wind_down() -> None:
    # A thread that is still in compiled code when the interpreter ends can crash the process.
    for background in list(_every_background):
        background.close()
        background.join()
