"""The exact best targets of a collection: segments stream past a falling threshold."""

import threading
from collections.abc import Sequence
from concurrent.futures import Executor, Future, wait

import numpy as np

from napari_bpt_retrieval.engine.descriptors import Block
from napari_bpt_retrieval.engine.search.plan import Plan
from napari_bpt_retrieval.engine.search.segment_scan import (
    Found,
    Scan,
    Scope,
    cheapest,
    check_stop,
    scan_segment,
)

_WIDEST_WAVE = 256


def scan(
    plan: Plan,
    scopes: Sequence[Scope],
    blocks: Sequence[Block],
    wanted: int,
    threshold: float = np.inf,
    executor: Executor | None = None,
    stop: threading.Event | None = None,
) -> Scan:
    """Find the `wanted` cheapest targets that cost no more than `threshold`."""
    numbers = [number for number, scope in enumerate(scopes) if scope.limits.any()]
    numbers.sort(key=lambda number: -np.count_nonzero(scopes[number].limits))  # sets it soonest
    found, proven, wave = list[Found](), True, 1
    while numbers:
        jobs = [(plan, scopes[number], number, wanted, threshold) for number in numbers[:wave]]
        numbers = numbers[wave:]
        if executor is None:
            scans = [scan_segment(*job, blocks[job[2]], stop) for job in jobs]
        else:  # waves grow, so that most workers start from a low threshold
            scans = _results([executor.submit(scan_segment, *job) for job in jobs], stop)
            wave = min(4 * wave, _WIDEST_WAVE)
        for part in scans:
            found, threshold = cheapest(found + part.found, wanted, threshold)
            proven &= part.proven
    return Scan(found, proven)


def _results(futures: Sequence[Future[Scan]], stop: threading.Event | None) -> list[Scan]:
    try:
        while wait(futures, timeout=0.1).not_done:
            check_stop(stop)
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
