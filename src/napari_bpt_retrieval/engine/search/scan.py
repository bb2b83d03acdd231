"""The exact best targets of a collection: segments stream past a falling threshold."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors import Block
from napari_bpt_retrieval.engine.descriptors.block import Longs
from napari_bpt_retrieval.engine.errors import StoppedError
from napari_bpt_retrieval.engine.index import Segment
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.search.layout import MISSING, match_layout
from napari_bpt_retrieval.engine.search.plan import SLACK, Plan, Target
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles

_FIRST_LEVEL = 1.1  # of the threshold; any target under it has a region under this


@dataclass(frozen=True, eq=False)
class Scope:
    """What to search in one segment."""

    segment: Segment
    limits: Longs  # targets wanted of each item; 0 leaves it out
    banned: Mapping[int, Longs] = field(default_factory=dict)  # nodes, by query region


class Found(NamedTuple):
    cost: float
    segment: int
    target: Target


class Scan(NamedTuple):
    found: list[Found]  # the `wanted` cheapest and any that tie, by segment, item and cost
    proven: bool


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
    found, proven, wave = list[Found](), True, 1
    while numbers:
        now, numbers = numbers[:wave], numbers[wave:]
        if executor is None:
            scans = [_scan(plan, scopes[n], n, wanted, threshold, blocks[n], stop) for n in now]
        else:  # waves grow, so that most workers start from a low threshold
            futures = [executor.submit(_scan, plan, scopes[n], n, wanted, threshold) for n in now]
            scans = [_wait(future, futures, stop) for future in futures]
            wave = min(4 * wave, 16 * (os.cpu_count() or 1))
        for part in scans:
            found, threshold = _cheapest(found + part.found, wanted, threshold)
            proven &= part.proven
    return Scan(found, proven)


def check_stop(stop: threading.Event | None) -> None:
    if stop is not None and stop.is_set():
        raise StoppedError("Stopped.")


def working_image_shapes(segment: Segment) -> Doubles:
    """Return the shape of each item's whole image, in working pixels."""
    windows = segment.windows[:, 2:] - segment.windows[:, :2]
    return np.asarray(segment.image_shapes * segment.working_shapes / windows, np.float64)


def _wait(future: Future[Scan], wave: Sequence[Future[Scan]], stop: threading.Event | None) -> Scan:
    while not wait([future], timeout=0.1).done:
        if stop is not None and stop.is_set():
            for pending in wave:
                pending.cancel()
        check_stop(stop)
    return future.result()


def _cheapest(found: list[Found], wanted: int, threshold: float) -> tuple[list[Found], float]:
    if len(found) >= wanted:
        threshold = min(threshold, sorted(each.cost for each in found)[wanted - 1])
    return [each for each in found if each.cost <= threshold], threshold


def _scan(
    plan: Plan,
    scope: Scope,
    number: int,
    wanted: int,
    threshold: float,
    block: Block | None = None,
    stop: threading.Event | None = None,
) -> Scan:
    block = block or Block(scope.segment)
    barred = np.empty(block.n_nodes, np.float32)
    _bar(block.per_node("node.kind"), block.node_starts, scope.limits, plan.kind, barred)
    bounds = []
    for place, region in enumerate(plan.regions):
        check_stop(stop)
        bounds.append(region.bounds(block, barred))
        bounds[-1][scope.banned.get(place, [])] = np.inf
    matcher = _Matcher(plan, block, scope, bounds, stop)
    if threshold == np.inf and np.count_nonzero(scope.limits) >= wanted:
        threshold = matcher.first_threshold(wanted)
    found = list[Found]()
    for batch in matcher.targets(matcher.candidates(threshold), scope.limits, wanted, threshold):
        found += [Found(cost, number, target) for cost, target in batch]
        found, matcher.threshold = _cheapest(found, wanted, matcher.threshold)
    return Scan(found, matcher.proven)


Candidates = list[tuple[Longs, Floats]]  # each region's nodes, and their costs


@dataclass(eq=False)
class _Matcher:
    plan: Plan
    block: Block
    scope: Scope
    bounds: list[Floats]
    stop: threading.Event | None
    threshold: float = np.inf
    proven: bool = True

    def first_threshold(self, wanted: int) -> float:
        """Price each item's most promising nodes: its best target can only be cheaper."""
        likeliest = []
        for region, bounds in zip(self.plan.regions, self.bounds, strict=True):
            nodes = np.empty(self.block.n_items, np.int64)
            nodes = nodes[: _lowest_of_each(bounds, self.block.node_starts, nodes)]
            likeliest.append((nodes, region.costs(self.block, nodes)))
        batches = self.targets(likeliest, np.minimum(self.scope.limits, 1), 1024, np.inf)
        costs = sorted(cost for batch in batches for cost, _ in batch)
        return costs[wanted - 1] * (1 + 1e-9) if len(costs) >= wanted else np.inf

    def candidates(self, threshold: float) -> Candidates:
        """Return every node that can be part of a target under `threshold`, with its cost."""
        count, n_items = len(self.bounds), self.block.n_items
        if count == 1 or threshold == np.inf:
            return [self._under(place, np.full(n_items, threshold)) for place in range(count)]
        # Exact costs up to a low level tell what each region must cost at least in each item.
        least = np.empty((count, n_items))
        for place in range(count):
            nodes, costs = self._under(place, np.full(n_items, _FIRST_LEVEL * threshold))
            least[place] = min(_FIRST_LEVEL * threshold, self.plan.layout.regions[place, 0])
            np.minimum.at(least[place], self.block.items_of(nodes), costs.astype(np.float64))
        spare = count * threshold * (1 + SLACK) - least.sum(axis=0)
        return [self._under(p, np.where(spare >= 0, least[p] + spare, -1)) for p in range(count)]

    def targets(
        self, candidates: Candidates, limits: Longs, enough: int, threshold: float
    ) -> Iterator[list[tuple[float, Target]]]:
        """Yield batches of targets under `self.threshold`, which may fall meanwhile."""
        block, self.threshold = self.block, threshold
        nodes, costs = (np.concatenate(part) for part in zip(*candidates, strict=True))
        regions = np.repeat(np.arange(len(candidates)), [len(part) for part, _ in candidates])
        items = block.items_of(nodes)
        # Costs are not negative, so their bits sort as they do.
        order = np.argsort(items << 32 | costs.view(np.uint32), kind="stable")
        nodes, geometry = nodes[order], block.per_node("node.geometry", 3)
        table = np.column_stack([costs[order], geometry[nodes], block.spans[nodes], regions[order]])
        starts = np.searchsorted(items[order], np.arange(block.n_items + 1))
        shapes, item = working_image_shapes(self.scope.segment), 0
        while len(nodes) and item < block.n_items:
            check_stop(self.stop)
            just_over = self.threshold * (1 + 1e-9) + 1e-12
            matches = match_layout(
                self.plan.layout, table, starts, shapes, limits, just_over, item, enough
            )
            item, self.proven = matches.next_image, self.proven and matches.proven
            chosen = np.where(matches.candidates == MISSING, MISSING, nodes[matches.candidates])
            fields = matches.images.tolist(), map(tuple, chosen.tolist())
            targets = map(Target, *fields, matches.references.tolist(), matches.poses.tolist())
            yield list(zip(matches.costs.tolist(), targets, strict=True))

    def _under(self, place: int, ceilings: Doubles) -> tuple[Longs, Floats]:
        check_stop(self.stop)
        block = self.block
        roomy = np.minimum(ceilings * (1 + SLACK) + 1e-6, 1e30).astype(np.float32)
        nodes = np.empty(block.n_nodes + 1, np.int64)
        nodes = nodes[: _select(self.bounds[place], block.node_starts, roomy, nodes)]
        roomy = roomy[block.items_of(nodes)]
        costs = self.plan.regions[place].costs(block, nodes, roomy)
        return nodes[costs <= roomy], costs[costs <= roomy]


@kernel
def _bar(kinds: NDArray[np.uint8], starts: Longs, limits: Longs, kind: int, barred: Floats) -> None:
    for item in range(len(limits)):
        bit = np.uint8(kind if limits[item] > 0 else 0)
        own, out = kinds[starts[item] : starts[item + 1]], barred[starts[item] :]
        for node in range(len(own)):
            out[node] = np.float32(0) if own[node] & bit else np.float32(np.inf)


@kernel
def _select(bounds: Floats, starts: Longs, ceilings: Floats, nodes: Longs) -> int:
    count = 0
    for item in range(len(ceilings)):
        own, ceiling = bounds[starts[item] : starts[item + 1]], ceilings[item]
        for node in range(len(own) if ceiling >= 0 else 0):
            nodes[count] = starts[item] + node
            count += own[node] <= ceiling
    return count


@kernel
def _lowest_of_each(bounds: Floats, starts: Longs, nodes: Longs) -> int:
    count = 0
    for item in range(len(starts) - 1):
        lowest = np.float32(np.inf)
        for node in range(starts[item], starts[item + 1]):
            if bounds[node] < lowest:
                nodes[count], lowest = node, bounds[node]
        count += lowest < np.inf
    return count
