"""The exact best targets of a collection: segments stream past a falling threshold.

A segment costs less the lower the threshold is, so the first round guesses the final one from
what it has seen. The second round searches again wherever that guess proves too low.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from functools import partial

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index.runner import count_threads
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.retrieval.segment_scan import (
    Found,
    Scan,
    Scope,
    scan_segment,
)
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer

_WIDEST_WAVE = 256  # segments, for an executor of unknown size
_WAVE_BY_THREAD = 3  # so that threads seldom wait for a wave's last segment

_Job = tuple[Scope, int, int, float]  # a segment and its number, the targets wanted, a threshold


def scan(
    scorer: Scorer,
    scopes: Sequence[Scope],
    tables: Sequence[RegionTable],
    wanted: int,
    threshold: float = np.inf,
    executor: Executor | None = None,
    stop: threading.Event | None = None,
) -> Scan:
    """Find the `wanted` cheapest targets that cost no more than `threshold`.

    Without an `executor`, a layout is matched on several threads.
    """
    # The kernels of one region are over so soon that threads would only wait for each other.
    threads = count_threads() if len(scorer.regions) > 1 else 1
    with ThreadPoolExecutor(threads, thread_name_prefix="bpt-scan") as pool:

        def run(jobs: Sequence[_Job]) -> list[Scan]:
            if executor:
                return _results([executor.submit(scan_segment, scorer, *job) for job in jobs], stop)
            here = [partial(scan_segment, scorer, *job, tables[job[1]], stop) for job in jobs]
            return _results([*map(pool.submit, here)], stop) if here[1:] else [here[0]()]

        widest = _WIDEST_WAVE if executor else 1 + _WAVE_BY_THREAD * (threads - 1)
        return _scan_in_waves(run, widest, scopes, wanted, threshold)


def _scan_in_waves(
    run: Callable[[Sequence[_Job]], list[Scan]],
    widest: int,
    scopes: Sequence[Scope],
    wanted: int,
    threshold: float,
) -> Scan:
    sizes = [int(np.count_nonzero(scope.limits)) for scope in scopes]
    reaches = dict.fromkeys(np.flatnonzero(sizes).tolist(), -np.inf)
    found: dict[int, list[Found]] = {}  # by segment, with some that have since become too dear
    costs, owners = np.zeros(0), np.zeros(0, np.int64)  # of those under the threshold
    proven, seen, width = True, 0, 1
    for _ in range(2):
        numbers = [number for number, reach in reaches.items() if reach < threshold]
        numbers.sort(key=lambda number: -sizes[number])  # sets the threshold soonest
        while numbers:
            wave, numbers = numbers[:width], numbers[width:]
            likely = _likely_count(wanted, (seen + sizes[wave[0]]) / sum(sizes))
            seen += sum(sizes[number] for number in wave)
            guess, asked = _nth_cost(costs, likely, threshold), min(likely + 2, wanted)
            scans = run([(scopes[number], number, asked, guess) for number in wave])
            width = min(4 * width, widest)  # waves grow, so that most start from a low threshold
            for number, part in zip(wave, scans, strict=True):
                kept = (owners != number) & (costs <= threshold)
                costs = np.append(costs[kept], [each.cost for each in part.found])
                owners = np.append(owners[kept], np.full(len(part.found), number))
                found[number], threshold = part.found, _nth_cost(costs, wanted, threshold)
                reaches[number], proven = part.reach, proven and part.proven
    cheapest = [each for own in found.values() for each in own if each.cost <= threshold]
    return Scan(cheapest, proven, threshold)


def _nth_cost(costs: Doubles, count: int, most: float) -> float:
    """Return the cost that `count` targets keep to, or `most` if that is lower."""
    if len(costs) < count:
        return most
    return min(most, float(np.partition(costs, count - 1)[count - 1]))


def _likely_count(wanted: int, share: float) -> int:
    """Return the most of the `wanted` targets that a share of the images is likely to hold."""
    expected = wanted * share
    return min(wanted, int(expected + 2 * expected**0.5 + 2))


def _results(futures: Sequence[Future[Scan]], stop: threading.Event | None) -> list[Scan]:
    try:
        while wait(futures, timeout=0.1).not_done:
            check_stop(stop)
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
