"""The cheapest targets of one segment.

Every node gets its cost or, where that is expensive, a lower bound. Only those that can still be
part of a target under the threshold are evaluated exactly, and go on to the layout.
"""

import itertools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index import Segment
from napari_bpt_retrieval.engine.scanner import sifting
from napari_bpt_retrieval.engine.scanner.layout import MISSING, Matches, match_layout
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer, Target

_FIRST_LEVEL = 1.04  # of the threshold; any target under that has a region under this
_PROMISING = 1.2  # of an item's lowest bound
_HIGHEST_COST = 1e30  # under the cost of an excluded node
_BATCH_ROWS = 12_000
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


class _Evaluated(NamedTuple):
    """Nodes with their exact costs."""

    nodes: Longs
    costs: Floats
    counts: Longs  # by item


def cheapest(found: list[Found], wanted: int, threshold: float) -> tuple[list[Found], float]:
    """Keep the `wanted` cheapest and any that tie, and return the threshold that they set."""
    if len(found) >= wanted:
        threshold = min(threshold, sorted(each.cost for each in found)[wanted - 1])
    return [each for each in found if each.cost <= threshold], threshold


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
    matcher = _Matcher(scorer, table, shapes, scope.limits, scope.banned, threshold, stop)
    if threshold == np.inf and np.count_nonzero(scope.limits) >= wanted:
        matcher.threshold = matcher.first_threshold(wanted)
    return _scan(matcher, number, wanted)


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
    shapes = np.tile(shape, (table.n_items, 1))
    return _scan(_Matcher(scorer, table, shapes, limits, banned or {}, np.inf), 0, wanted).found


def _scan(matcher: "_Matcher", number: int, wanted: int) -> Scan:
    found = list[Found]()
    for batch in matcher.matches(matcher.candidates(), matcher.limits, wanted):
        fields = batch.images.tolist(), map(tuple, batch.candidates.tolist())
        targets = map(Target, *fields, batch.references.tolist(), batch.poses.tolist())
        found += map(Found, batch.costs.tolist(), itertools.repeat(number), targets)
        found, matcher.threshold = cheapest(found, wanted, matcher.threshold)
    return Scan(found, matcher.proven, matcher.threshold)


class _Matcher:
    """The papers' first stage, similar regions, in one segment; `match_layout` does the others."""

    def __init__(
        self,
        scorer: Scorer,
        table: RegionTable,
        shapes: Doubles,
        limits: Longs,
        banned: Mapping[int, Longs],
        threshold: float,
        stop: threading.Event | None = None,
    ) -> None:
        self._scorer, self._table, self._shapes, self._stop = scorer, table, shapes, stop
        self.limits, self.threshold, self.proven = limits, threshold, True
        self._bounds, self._least = list[Floats](), np.empty((len(scorer.regions), table.n_items))
        # What each item's further regions may cost together.
        room = np.where(limits > 0, len(scorer.regions) * threshold * (1 + _SLACK), -1)
        for place, region in enumerate(scorer.regions):
            check_stop(stop)
            self._bounds.append(region.bounds(table, scorer.kind, _roomy(room)))
            if place in banned:
                self._bounds[place][banned[place]] = np.inf
            if len(scorer.regions) > 1 or threshold == np.inf:
                sifting.find_least(self._bounds[place], table.node_starts, self._least[place])
                room -= np.minimum(
                    self._least[place], min(scorer.layout.regions[place, 0], _HIGHEST_COST)
                )

    def first_threshold(self, wanted: int) -> float:
        """Lay out each item's most promising nodes: its best target can only be cheaper."""
        reach = _PROMISING if len(self._least) > 1 else 1
        promising = [self._evaluate(place, reach * each) for place, each in enumerate(self._least)]
        batches = self.matches(promising, np.minimum(self.limits, 1), 1024)
        costs = sorted(cost for batch in batches for cost in batch.costs.tolist())
        return costs[wanted - 1] * (1 + _SLACK) if len(costs) >= wanted else np.inf

    def candidates(self) -> list[_Evaluated]:
        """Return, for each region, every node that can be part of a target under the threshold."""
        count = len(self._bounds)
        ceilings = np.full((count, self._table.n_items), self.threshold)
        if count > 1 and self.threshold < np.inf:
            for place, region in enumerate(self._scorer.regions):
                if region.is_expensive:  # exact costs of the likeliest nodes raise the least costs
                    low = self._evaluate(place, ceilings[place] * _FIRST_LEVEL)
                    self._bounds[place][low.nodes] = low.costs
                    sifting.find_least(
                        self._bounds[place], self._table.node_starts, self._least[place]
                    )
            least = np.minimum(self._least, self._scorer.layout.regions[:, :1])
            spare = count * self.threshold * (1 + _SLACK) - least.sum(axis=0)
            ceilings = np.where(spare >= 0, least + np.maximum(spare, 0), -1)
        return [self._evaluate(place, each) for place, each in enumerate(ceilings)]

    def matches(
        self, candidates: list[_Evaluated], limits: Longs, enough: int
    ) -> Iterator[Matches]:
        """Yield batches of targets, as nodes, under `self.threshold`, which may fall meanwhile."""
        table, layout = self._table, self._scorer.layout
        nodes, costs, counts = (np.concatenate(part) for part in zip(*candidates, strict=True))
        ends = np.append(0, np.cumsum(counts))
        starts = np.array(
            [ends[n * table.n_items :][: table.n_items + 1] for n in range(len(candidates))]
        )
        columns = table.geometry, table.spans, table.per_node(schema.NODE_CORE, 2)
        for first, end in _batches(starts.sum(axis=0)) if len(nodes) else ():
            keys, row_starts = sifting.sorting_keys(costs.view(np.uint32), starts, first, end)
            keys.sort()
            rows, row_nodes = sifting.tabulate(keys, nodes, costs, starts, first, end, *columns)
            axes = table.axes(row_nodes) if layout.turn_weight else None
            images = row_starts, self._shapes[first:end], limits[first:end]
            item, contacts = 0, partial(self._contacts, first)
            while item < end - first:
                check_stop(self._stop)
                just_over = self.threshold * (1 + 1e-9) + 1e-12
                matches = match_layout(
                    layout, rows, *images, just_over, item, enough, axes, contacts
                )
                item, self.proven = matches.next_image, self.proven and matches.proven
                if len(matches.costs):
                    chosen = matches.candidates
                    chosen = np.where(chosen == MISSING, MISSING, row_nodes[chosen])
                    yield matches._replace(images=matches.images + first, candidates=chosen)

    def _contacts(self, first_item: int, place: int) -> Longs:
        return self._table.contacts(first_item + place)

    def _evaluate(self, place: int, ceilings: Doubles) -> _Evaluated:
        """Evaluate those nodes of a region whose bounds lie under their item's ceiling."""
        check_stop(self._stop)
        table, region, bounds = self._table, self._scorer.regions[place], self._bounds[place]
        counts, nodes = np.empty(table.n_items, np.int64), np.empty(table.n_nodes + 1, np.int64)
        nodes = nodes[: sifting.select(bounds, table.node_starts, _roomy(ceilings), nodes, counts)]
        costs = region.costs(table, nodes) if region.is_expensive else bounds[nodes]
        return _Evaluated(nodes, costs, counts)


def _batches(starts: Longs) -> Iterator[tuple[int, int]]:
    """Yield runs of items whose candidates fit the processor's cache, given where each starts."""
    first = 0
    while first < len(starts) - 1:
        fitting = int(np.searchsorted(starts, starts[first] + _BATCH_ROWS, side="right")) - 1
        end = min(max(fitting, first + 1), first + sifting.MOST_ITEMS)
        yield first, end
        first = end


def _roomy(ceilings: NDArray[np.floating]) -> Floats:
    return np.asarray(np.minimum(ceilings * (1 + _SLACK) + 1e-6, _HIGHEST_COST), np.float32)
