"""The cheapest targets of one segment.

Every node gets a cheap lower bound. Only those that can still be part of a target under the
threshold are priced exactly, and only those go on to the layout.
"""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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

_FIRST_LEVEL = 1.04  # of the threshold; any target under that has a region under this
_PROMISING = 1.2  # of an item's lowest bound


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
            self._bounds.append(region.bounds(block, self._barred))
            if place in scope.banned:
                self._bounds[place][scope.banned[place]] = np.inf

    def first_threshold(self, wanted: int) -> float:
        """Lay out each item's most promising nodes: its best target can only be cheaper."""
        promising, starts = [], self._block.node_starts
        for place, bounds in enumerate(self._bounds):
            lowest = np.minimum.reduceat(np.append(bounds, np.float32(np.inf)), starts[:-1])
            reach = _PROMISING if len(self._bounds) > 1 and lowest.any() else 1
            promising.append(self._priced(place, -1.0, lowest * reach, sift=False))
        batches = self.targets(promising, np.minimum(self._scope.limits, 1), 1024)
        costs = sorted(cost for batch in batches for cost, _ in batch)
        return costs[wanted - 1] * (1 + 1e-9) if len(costs) >= wanted else np.inf

    def candidates(self) -> list[_Priced]:
        """Return, for each region, every node that can be part of a target under the threshold."""
        count, n_items = len(self._bounds), self._block.n_items
        level = self.threshold * (_FIRST_LEVEL if count > 1 else 1)
        low = [self._priced(place, -1.0, np.full(n_items, level)) for place in range(count)]
        if count == 1 or level == np.inf:
            return low
        # Exact costs up to that level tell what each region must cost at least in each item.
        least: Doubles = np.repeat(
            self._plan.layout.regions[:, :1].clip(max=level), n_items, axis=1
        )
        for place, priced in enumerate(low):
            np.minimum.at(least[place], priced.items, priced.costs.astype(np.float64))
        spare = count * self.threshold * (1 + SLACK) - least.sum(axis=0)
        found = []
        for place, priced in enumerate(low):
            ceilings = np.where(spare >= 0, least[place] + spare, -1)
            kept = np.flatnonzero(priced.costs <= _roomy(ceilings)[priced.items])
            high = self._priced(place, level, np.where(ceilings > level, ceilings, -1))
            parts: Iterator[tuple[Any, Any]] = zip(priced, high, strict=True)
            found.append(_Priced(*(np.concatenate([one[kept], other]) for one, other in parts)))
        return found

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
        block, barred = self._block, np.empty(self._block.n_nodes, np.float32)
        kinds = block.per_node("node.kind")
        _bar(kinds, block.node_starts, self._scope.limits, self._plan.kind, barred)
        return barred

    def _priced(self, place: int, above: float, ceilings: Doubles, sift: bool = True) -> _Priced:
        """Price a region's nodes that cost over `above`, and no more than their item's ceiling.

        Unless `sift`, it is their bounds that must lie under the ceilings.
        """
        check_stop(self._stop)
        block, region, bounds = self._block, self._plan.regions[place], self._bounds[place]
        roomy, counts = _roomy(ceilings), np.empty(block.n_items, np.int64)
        nodes = np.empty(block.n_nodes + 1, np.int64)
        nodes = nodes[: _select(bounds, block.node_starts, roomy, nodes, counts)]
        items = np.repeat(np.arange(block.n_items), counts)
        if not sift or self.threshold == np.inf:
            return _Priced(nodes, items, region.costs(block, nodes))
        hopeful = region.hopeful(block, nodes, roomy[items] - bounds[nodes])
        nodes, items = nodes[hopeful], items[hopeful]
        costs = region.costs(block, nodes)
        kept = (costs <= roomy[items]) & (costs > _roomy(np.array([above])))
        return _Priced(nodes[kept], items[kept], costs[kept])


def _roomy(ceilings: NDArray[np.floating]) -> Floats:
    return np.asarray(np.minimum(ceilings * (1 + SLACK) + 1e-6, 1e30), np.float32)


@kernel
def _bar(kinds: NDArray[np.uint8], starts: Longs, limits: Longs, kind: int, barred: Floats) -> None:
    for item in range(len(limits)):
        bit = np.uint8(kind if limits[item] > 0 else 0)
        own, out = kinds[starts[item] : starts[item + 1]], barred[starts[item] :]
        for node in range(len(own)):
            out[node] = np.float32(0) if own[node] & bit else np.float32(np.inf)


@kernel
def _select(bounds: Floats, starts: Longs, ceilings: Floats, nodes: Longs, counts: Longs) -> int:
    total = 0
    for item in range(len(ceilings)):
        ceiling, before = ceilings[item], total
        for first in range(starts[item], starts[item + 1] if ceiling >= 0 else 0, 128):
            part, any_under = bounds[first : min(first + 128, starts[item + 1])], False
            for node in range(len(part)):  # vectorises, and most parts have none
                any_under |= part[node] <= ceiling
            for node in range(len(part) if any_under else 0):
                nodes[total] = first + node
                total += part[node] <= ceiling
        counts[item] = total - before
    return total
