"""Runs tasks on threads, any executor or a dask cluster, with bounded work in flight."""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from napari_bpt_retrieval.engine.errors import (
    IndexWriteError,
    RetrievalError,
    SettingsError,
    check_stop,
)
from napari_bpt_retrieval.engine.libraries import importing

Batch = TypeVar("Batch")
Result = TypeVar("Result")

MOST_THREADS = 4  # by default, because each needs over 100 MB for a tile
FOREIGN_WORKERS = 64  # assumed of a caller's executor, which does not tell its size
CONNECT_SECONDS = 10
_STOP_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Runner:
    executor: Executor | None  # None runs tasks in the calling thread
    workers: int
    stop: threading.Event | None
    in_process: bool = True  # whether tasks can be given objects that do not pickle

    def run(
        self, task: Callable[[Batch], Result], batches: Iterable[Batch]
    ) -> Generator[tuple[Batch, Result], None, None]:
        """Each batch with its result, as they finish. Closing cancels what has not started."""
        if self.executor is None:
            for batch in batches:
                check_stop(self.stop)
                yield batch, task(batch)
            return
        waiting = iter(batches)
        running: dict[Future[Result], Batch] = {}
        try:
            while True:
                check_stop(self.stop)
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
    threads = workers or count_threads()
    with ThreadPoolExecutor(threads, thread_name_prefix="bpt-index") as pool:
        yield Runner(pool if threads > 1 else None, threads, stop)


@contextlib.contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    """Connect to a Dask cluster, and yield an `executor` for `Collection.build` or `run`.

    Its workers need this package, and must see the images and the index at the same paths.

    Parameters
    ----------
    address
        What `dask scheduler` prints.

    Examples
    --------
    >>> from distributed import LocalCluster
    >>> with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
    ...     with cluster_executor(cluster.scheduler_address) as executor:
    ...         len(Collection.build("photos", executor=executor))
    41
    """
    with importing("A scheduler", ["distributed"]):
        import distributed
    connect: Any = distributed.Client
    try:
        client = connect(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"No scheduler answers at {address}. Give the address that `dask scheduler` prints."
        ) from error
    # Not pure: the same task gives another result once a file has changed.
    with client, client.get_executor(pure=False) as executor:
        yield executor


def count_threads() -> int:
    """How many images are described at once, unless the caller says."""
    # The affinity honours a batch system's allocation.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)
