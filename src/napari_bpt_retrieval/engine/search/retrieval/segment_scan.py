"""The cheapest targets of one segment.

Every node gets its cost or, where that is expensive, a lower bound. Only those that can still be
part of a target under the threshold are evaluated exactly, and go on to the layout.
"""

import itertools
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index import Segment
from napari_bpt_retrieval.engine.scanner import sifting
from napari_bpt_retrieval.engine.scanner.fused import add_in_turn
from napari_bpt_retrieval.engine.scanner.layout import COST
from napari_bpt_retrieval.engine.scanner.matching import HIGHEST_COST, Matcher
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer, Target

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
    """A target in the segment with this number."""

    cost: float
    segment: int
    target: Target


class Scan(NamedTuple):
    """What a scan has found."""

    found: list[Found]  # the `wanted` cheapest and any that tie; an item's own are in order
    proven: bool
    reach: float  # no target that costs this or less is left out


def scan_segment(
    scorer: Scorer,
    scope: Scope,
    number: int,
    wanted: int,
    threshold: float,
    table: RegionTable | None = None,
    stop: threading.Event | None = None,
) -> Scan:
    """Find the `wanted` cheapest targets of segment `number` that cost `threshold` at most."""
    table, shapes = table or RegionTable(scope.segment), scope.segment.working_image_shapes
    costs = _NodeCosts(scorer, table, scope.limits, scope.banned, threshold, stop)
    if not costs.may_be_under(threshold):  # then its trees need not be read from the disk
        return Scan([], True, threshold)
    matcher, count = Matcher(scorer.layout, table, shapes), np.count_nonzero(scope.limits)
    if threshold == np.inf and count >= wanted:
        # An item's best target can only be cheaper than that of its most promising nodes.
        firsts = np.minimum(scope.limits, 1)
        threshold = _best_targets(matcher, costs.promising(), firsts, wanted, np.inf, stop).reach
        threshold *= 1 + _SLACK
    exact = costs.under(threshold)
    return _best_targets(matcher, exact, scope.limits, wanted, threshold, stop, number)


def targets_in(
    scorer: Scorer,
    table: RegionTable,
    item: int,
    shape: Doubles,
    wanted: int,
    banned: Mapping[int, Longs] | None = None,
) -> list[Found]:
    """Find the `wanted` cheapest targets of one item of any table. `shape` is its image's."""
    limits = np.where(np.arange(table.n_items) == item, wanted, 0)
    matcher = Matcher(scorer.layout, table, np.tile(shape, (table.n_items, 1)))
    costs = _NodeCosts(scorer, table, limits, banned or {}, np.inf).under(np.inf)
    return _best_targets(matcher, costs, limits, wanted, np.inf).found


def _best_targets(
    matcher: Matcher,
    costs: Floats,
    limits: Longs,
    wanted: int,
    threshold: float,
    stop: threading.Event | None = None,
    number: int = 0,
) -> Scan:
    """Match a few images at a time, so that the threshold can fall in between."""
    found, item, proven = list[Found](), 0, True
    while item < len(limits):
        check_stop(stop)
        just_over = threshold * (1 + 1e-9) + 1e-12
        batch = matcher.match(costs, limits, just_over, item, wanted)
        item, proven = batch.next_image, proven and batch.proven
        fields = batch.images.tolist(), map(tuple, batch.nodes.tolist())
        targets = map(Target, *fields, batch.references.tolist(), batch.poses.tolist())
        found += map(Found, batch.costs.tolist(), itertools.repeat(number), targets)
        if len(found) >= wanted:
            threshold = min(threshold, sorted(each.cost for each in found)[wanted - 1])
        found = [each for each in found if each.cost <= threshold]
    return Scan(found, proven, threshold)


class _NodeCosts:
    """The papers' first stage: what each node costs as each region, or at first a lower bound."""

    def __init__(
        self,
        scorer: Scorer,
        table: RegionTable,
        limits: Longs,
        banned: Mapping[int, Longs],
        threshold: float,
        stop: threading.Event | None = None,
    ) -> None:
        self._regions, self._table, self._stop = scorer.regions, table, stop
        self._missing_costs = np.minimum(scorer.layout.regions[:, COST], HIGHEST_COST)
        self.expensive = [n for n, region in enumerate(scorer.regions) if region.is_expensive]
        # What each item's further regions may cost together.
        room = np.where(limits > 0, len(scorer.regions) * threshold * (1 + _SLACK), -1)
        distances = [each.fused_bound for each in scorer.regions if each.fused_bound]
        if len(distances) == len(scorer.regions):  # then the index is read only once
            roomy = _roomy(room)
            self._bounds = sifting.excluded_nodes(table, scorer.kind, roomy, len(distances))
            add_in_turn(distances, table, roomy, self._missing_costs, self._bounds)
        else:
            rows = list[Floats]()
            for region, missing_cost in zip(scorer.regions, self._missing_costs, strict=True):
                check_stop(stop)
                rows.append(region.bounds(table, scorer.kind, _roomy(room)))
                if len(rows) < len(scorer.regions):
                    room -= np.minimum(self._least(rows[-1]), missing_cost)
            self._bounds = np.stack(rows) if rows[1:] else rows[0][None]
        for place, nodes in banned.items():
            self._bounds[place, nodes] = np.inf

    def may_be_under(self, threshold: float) -> bool:
        """Whether any node is cheap enough to be the reference of a target under a threshold."""
        least = self._bounds[:, : self._table.n_nodes].min(initial=np.inf)
        return bool(least <= _roomy(np.array(len(self._bounds) * threshold)))

    def promising(self) -> Floats:
        """Return the costs of the nodes near each item's lowest bound, and perhaps ∞ for others."""
        if not self.expensive:
            return self._bounds
        costs = np.full_like(self._bounds, np.inf)
        reach = _PROMISING if len(costs) > 1 else 1
        for place, bounds in enumerate(self._bounds):
            self._evaluate(place, reach * self._least(bounds), costs)
        return costs

    def under(self, threshold: float) -> Floats:
        """Return (regions, nodes), exact for each that can be in a target under a threshold."""
        bounds, count = self._bounds, len(self._bounds)
        ceilings = np.full((count, self._table.n_items), threshold)
        if self.expensive and count > 1 and threshold < np.inf:
            for place in self.expensive:  # exact costs of the likeliest nodes raise the least costs
                self._evaluate(place, ceilings[place] * _FIRST_LEVEL, bounds)
            least = np.minimum([*map(self._least, bounds)], self._missing_costs[:, None])
            spare = count * threshold * (1 + _SLACK) - least.sum(axis=0)
            ceilings = np.where(spare >= 0, least + np.maximum(spare, 0), -1)
        for place in self.expensive:
            self._evaluate(place, ceilings[place], bounds)
        return bounds

    def _least(self, bounds: Floats) -> Doubles:
        return sifting.least_by_item(bounds, self._table.node_starts)

    def _evaluate(self, place: int, ceilings: Doubles, costs: Floats) -> None:
        """Write the costs of a region's nodes whose bounds lie under their item's ceiling."""
        check_stop(self._stop)
        nodes = sifting.nodes_below(self._bounds[place], self._table.node_starts, _roomy(ceilings))
        costs[place, nodes] = self._regions[place].costs(self._table, nodes)


def _roomy(ceilings: Doubles) -> Floats:
    return np.asarray(np.minimum(ceilings * (1 + _SLACK) + 1e-6, HIGHEST_COST), np.float32)
