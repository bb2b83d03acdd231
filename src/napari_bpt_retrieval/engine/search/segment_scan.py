"""The cheapest targets of one segment.

Every node gets its cost or, where that is dear, a lower bound. Only those that can still be part of
a target under the threshold are priced exactly, and only those go on to the layout.
"""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors import Block
from napari_bpt_retrieval.engine.descriptors.block import Longs
from napari_bpt_retrieval.engine.errors import StoppedError
from napari_bpt_retrieval.engine.index import Segment
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.lanes import LANES, load, lowest, smaller, spread
from napari_bpt_retrieval.engine.search.layout import MISSING, match_layout
from napari_bpt_retrieval.engine.search.plan import Plan, Target
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles

_FIRST_LEVEL = 1.04  # of the threshold; any target under that has a region under this
_PROMISING = 1.2  # of an item's lowest bound
_SLACK = 1e-4  # bounds and costs round differently; pruning leaves this much room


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
    found: list[Found]  # the `wanted` cheapest and any that tie; an item's own are in order
    proven: bool


class _Priced(NamedTuple):
    nodes: Longs
    items: Longs
    costs: Floats


def check_stop(stop: threading.Event | None) -> None:
    if stop is not None and stop.is_set():
        raise StoppedError("Stopped.")


def working_image_shapes(segment: Segment) -> Doubles:
    """Return the shape of each item's whole image, in working pixels."""
    windows = segment.windows[:, 2:] - segment.windows[:, :2]
    return np.asarray(segment.image_shapes * segment.working_shapes / windows, np.float64)


def cheapest(found: list[Found], wanted: int, threshold: float) -> tuple[list[Found], float]:
    """Keep the `wanted` cheapest and any that tie, and return the threshold that they set."""
    if len(found) >= wanted:
        threshold = min(threshold, sorted(each.cost for each in found)[wanted - 1])
    return [each for each in found if each.cost <= threshold], threshold


def scan_segment(
    plan: Plan,
    scope: Scope,
    number: int,
    wanted: int,
    threshold: float,
    block: Block | None = None,
    stop: threading.Event | None = None,
) -> Scan:
    """Find the `wanted` cheapest targets of segment `number` that cost `threshold` at most."""
    matcher = _Matcher(plan, block or Block(scope.segment), scope, threshold, stop)
    if threshold == np.inf and np.count_nonzero(scope.limits) >= wanted:
        matcher.threshold = matcher.first_threshold(wanted)
    found = list[Found]()
    for batch in matcher.targets(matcher.candidates(), scope.limits, wanted):
        found += [Found(cost, number, target) for cost, target in batch]
        found, matcher.threshold = cheapest(found, wanted, matcher.threshold)
    return Scan(found, matcher.proven)


class _Matcher:
    def __init__(
        self, plan: Plan, block: Block, scope: Scope, threshold: float, stop: threading.Event | None
    ) -> None:
        self._plan, self._block, self._scope, self._stop = plan, block, scope, stop
        self.threshold, self.proven = threshold, True
        self._bounds = []
        for place, region in enumerate(plan.regions):
            check_stop(stop)
            self._bounds.append(region.bounds(block, scope.limits > 0, self._barred))
            if place in scope.banned:
                self._bounds[place][scope.banned[place]] = np.inf

    def first_threshold(self, wanted: int) -> float:
        """Lay out each item's most promising nodes: its best target can only be cheaper."""
        least = self._least()
        reach = _PROMISING if len(least) > 1 else 1
        promising = [self._priced(place, reach * each) for place, each in enumerate(least)]
        batches = self.targets(promising, np.minimum(self._scope.limits, 1), 1024)
        costs = sorted(cost for batch in batches for cost, _ in batch)
        return costs[wanted - 1] * (1 + _SLACK) if len(costs) >= wanted else np.inf

    def candidates(self) -> list[_Priced]:
        """Return, for each region, every node that can be part of a target under the threshold."""
        count = len(self._bounds)
        ceilings = np.full((count, self._block.n_items), self.threshold)
        if count > 1 and self.threshold < np.inf:
            for place, region in enumerate(self._plan.regions):
                if region.is_dear:  # exact costs of the likeliest nodes raise the least costs
                    low = self._priced(place, ceilings[place] * _FIRST_LEVEL)
                    self._bounds[place][low.nodes] = low.costs
            least = np.minimum(self._least(), self._plan.layout.regions[:, :1])
            spare = count * self.threshold * (1 + _SLACK) - least.sum(axis=0)
            ceilings = np.where(spare >= 0, least + spare, -1)
        return [self._priced(place, each) for place, each in enumerate(ceilings)]

    def targets(
        self, candidates: list[_Priced], limits: Longs, enough: int
    ) -> Iterator[list[tuple[float, Target]]]:
        """Yield batches of targets under `self.threshold`, which may fall meanwhile."""
        block = self._block
        nodes, items, costs = (np.concatenate(part) for part in zip(*candidates, strict=True))
        if len(nodes) == 0:
            return
        regions = np.repeat(np.arange(len(candidates)), [len(part.nodes) for part in candidates])
        # Costs are not negative, so their bits sort as they do.
        order = np.argsort(items << 32 | costs.view(np.uint32), kind="stable")
        nodes, table = nodes[order], np.empty((len(nodes), 7))
        table[:, 0], table[:, 6] = costs[order], regions[order]
        table[:, 1:4] = block.per_node("node.geometry", 3).take(nodes, axis=0)
        table[:, 4:6] = block.spans.take(nodes, axis=0)
        starts = np.searchsorted(items[order], np.arange(block.n_items + 1))
        shapes, item = working_image_shapes(self._scope.segment), 0
        while item < block.n_items:
            check_stop(self._stop)
            just_over = self.threshold * (1 + 1e-9) + 1e-12
            matches = match_layout(
                self._plan.layout, table, starts, shapes, limits, just_over, item, enough
            )
            item, self.proven = matches.next_image, self.proven and matches.proven
            chosen = np.where(matches.candidates == MISSING, MISSING, nodes[matches.candidates])
            fields = matches.images.tolist(), map(tuple, chosen.tolist())
            targets = map(Target, *fields, matches.references.tolist(), matches.poses.tolist())
            yield list(zip(matches.costs.tolist(), targets, strict=True))

    def _barred(self) -> Floats:
        block, barred = self._block, np.empty(self._block.n_nodes + LANES, np.float32)
        kinds, barred[-LANES:] = block.per_node("node.kind"), 0
        _bar(kinds, block.node_starts, self._scope.limits, self._plan.kind, barred)
        return barred

    def _least(self) -> Doubles:
        """Return each region's lowest bound in each item."""
        least = np.empty((len(self._bounds), self._block.n_items))
        for bounds, row in zip(self._bounds, least, strict=True):
            _find_least(bounds, self._block.node_starts, row)
        return least

    def _priced(self, place: int, ceilings: Doubles) -> _Priced:
        """Price those nodes of a region whose bounds lie under their item's ceiling."""
        check_stop(self._stop)
        block, region, bounds = self._block, self._plan.regions[place], self._bounds[place]
        counts, nodes = np.empty(block.n_items, np.int64), np.empty(block.n_nodes + 1, np.int64)
        nodes = nodes[: _select(bounds, block.node_starts, _roomy(ceilings), nodes, counts)]
        costs = region.costs(block, nodes) if region.is_dear else bounds[nodes]
        return _Priced(nodes, np.repeat(np.arange(block.n_items), counts), costs)


def _roomy(ceilings: NDArray[np.floating]) -> Floats:
    return np.asarray(np.minimum(ceilings * (1 + _SLACK) + 1e-6, 1e30), np.float32)


@kernel
def _bar(kinds: NDArray[np.uint8], starts: Longs, limits: Longs, kind: int, barred: Floats) -> None:
    for item in range(len(limits)):
        bit = np.uint8(kind if limits[item] > 0 else 0)
        own, out = kinds[starts[item] : starts[item + 1]], barred[starts[item] :]
        for node in range(len(own)):
            out[node] = np.float32(0) if own[node] & bit else np.float32(np.inf)


@kernel
def _find_least(bounds: Floats, starts: Longs, least: Doubles) -> None:
    for item in range(len(least)):
        lanes, rest = spread(np.inf), starts[item + 1] - (starts[item + 1] - starts[item]) % LANES
        for first in range(starts[item], rest, LANES):
            lanes = smaller(lanes, load(bounds, first))
        least[item] = lowest(lanes)
        for node in range(rest, starts[item + 1]):
            least[item] = min(least[item], bounds[node])


@kernel
def _select(bounds: Floats, starts: Longs, ceilings: Floats, nodes: Longs, counts: Longs) -> int:
    total = 0
    for item in range(len(ceilings)):
        ceiling, before = ceilings[item], total
        for first in range(starts[item], starts[item + 1] if ceiling >= 0 else 0, LANES):
            if first + LANES > len(bounds) or lowest(load(bounds, first)) <= ceiling:  # most not
                for node in range(first, min(first + LANES, starts[item + 1])):
                    nodes[total] = node
                    total += bounds[np.uint64(node)] <= ceiling
        counts[item] = total - before
    return total
