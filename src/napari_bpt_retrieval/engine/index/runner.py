"""Runs tasks on any executor, with a bounded amount of work in flight."""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar

from napari_bpt_retrieval.engine.errors import (
    IndexWriteError,
    RetrievalError,
    SettingsError,
    check_stop,
)

Batch = TypeVar("Batch")
Result = TypeVar("Result")

MOST_THREADS = 4  # by default, because each needs over 100 MB for a tile
FOREIGN_WORKERS = 64  # assumed of a caller's executor, which does not tell its size
_STOP_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Runner:
    executor: Executor | None  # None runs tasks in the calling thread
    workers: int
    stop: threading.Event | None
    in_process: bool = True  # whether tasks can be given objects that do not pickle

    def check_stop(self) -> None:
        check_stop(self.stop)

    def run(
        self, task: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Generator[tuple[Batch, Result], None, None]:
        """Each batch with its result, as they finish. Closing cancels what has not started."""
        if self.executor is None:
            for batch in batches:
                self.check_stop()
                yield batch, task(batch)
            return
        waiting = iter(batches)
        running: dict[Future[Result], Batch] = {}
        try:
            while True:
                self.check_stop()
                for batch in islice(waiting, 2 * self.workers - len(running)):
                    with self._explaining_failure():
                        # One callable, because dask would take the arguments apart.
                        running[self.executor.submit(partial(task, batch))] = batch
                if not running:
                    return
                done, _ = wait(running, _STOP_POLL_SECONDS, FIRST_COMPLETED)
                for future in sorted(done, key=_has_failed):  # a failure loses no finished work
                    with self._explaining_failure():
                        result = future.result()
                    yield running.pop(future), result
        finally:
            for future in running:
                future.cancel()

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each executor has its own errors for lost workers
            if self.in_process or isinstance(error, RetrievalError):
                raise
            raise IndexWriteError(
                f"The executor failed ({type(error).__name__}: {error}). What was done is kept: "
                "check the workers, and index again to resume."
            ) from error


def _has_failed(future: Future[Result]) -> bool:
    return future.cancelled() or future.exception() is not None


@contextlib.contextmanager
def open_runner(
    executor: Executor | None, workers: int | None, stop: threading.Event | None
) -> Iterator[Runner]:
    """A runner on the caller's executor, which is left running, or on threads of its own."""
    if workers is not None and workers < 1:
        raise SettingsError(f"workers is {workers}; give 1 or more.")
    if executor is not None:
        yield Runner(executor, workers or FOREIGN_WORKERS, stop, in_process=False)
        return
    threads = workers or default_threads()
    if threads == 1:
        yield Runner(None, 1, stop)
        return
    with ThreadPoolExecutor(threads, thread_name_prefix="bpt-index") as pool:
        yield Runner(pool, threads, stop)


def default_threads() -> int:
    """How many images are described at once, unless the caller says."""
    return min(_usable_cores(), MOST_THREADS)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # honours a batch system's allocation
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
