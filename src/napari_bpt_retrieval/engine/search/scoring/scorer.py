"""A fitted query: probes, weights and layout. It holds no pixels, and pickles."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors import Exemplar
from napari_bpt_retrieval.engine.descriptors.base import FusedMeasure, Measure
from napari_bpt_retrieval.engine.scanner import sifting
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance
from napari_bpt_retrieval.engine.scanner.layout import COST, MISSING, NOWHERE, Layout
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.scoring.volume_terms import Measures, VolumeTerms

LAYOUT_TERMS = ("layout position", "layout size")
RELATION_TERM = "layout relation"

Regions = Sequence[Exemplar | None]  # one object, as each query region sees it; None if missing
TermKey = tuple[int, str]  # a label and a term's name; the layout's terms have the label 0


class Term(NamedTuple):
    """One descriptor's part of a region's cost: `factor` times its distance."""

    descriptor: Measure[Any]
    probe: Any
    factor: float

    def costs(self, table: RegionTable, nodes: Longs) -> Floats:
        return np.float32(self.factor) * self.descriptor.distances(self.probe, table, nodes)


class Correction(Protocol):
    """A late term, which depends on the sum of the earlier ones, and may be negative."""

    @property
    def name(self) -> str: ...

    @property
    def allowance(self) -> float:
        """The most that it takes off a cost. It leaves none below 0."""

    def correct(self, table: RegionTable, nodes: Longs, costs: Floats) -> Floats: ...

    def least(self, table: RegionTable, bounds: Floats) -> Floats:
        """Return a lower bound on every node's corrected cost, given one on its cost."""


@dataclass(frozen=True, eq=False)
class RegionCost:
    """(1 - ω_struct) · S_single for one query region, by the nearest of its examples."""

    label: int
    examples: tuple[tuple[Term, ...], ...]
    # Terms of no one example. Those that are not fused take long, so `bounds` leaves them out.
    shared: tuple[Term, ...] = ()
    corrections: tuple[Correction, ...] = ()

    @cached_property
    def is_expensive(self) -> bool:
        """Whether `bounds` can lie under the costs."""
        return bool(self._fused_shared[1] or self.corrections) or any(
            term.descriptor.is_expensive for term in self.examples[0]
        )

    @cached_property
    def fused_bound(self) -> FusedDistance | None:
        """The one distance that gives its `bounds`, if there is such."""
        (fused, others), *further = self._fused
        is_one = not (others or further or self.corrections)
        return FusedDistance.add_up([fused, self._fused_shared[0]]) if is_one else None

    def bounds(self, table: RegionTable, kind: int, ceilings: Floats) -> Floats:
        """Return each node's cost, or a lower bound if it is expensive or over its item's ceiling.

        Nodes that are not of `kind`, and items with a negative ceiling, cost ∞.
        """
        least: Floats | None = None
        items = np.flatnonzero(ceilings >= 0)
        if self.corrections:
            last = self.corrections[-1]
            raised = np.where(ceilings >= 0, ceilings + np.float32(last.allowance), ceilings)
            return last.least(table, self._before_last.bounds(table, kind, raised))
        for fused, others in self._fused:
            (totals,) = sifting.excluded_nodes(table, kind, ceilings)
            for descriptor, probe, factor in others:
                descriptor.add_bounds(probe, table, items, factor, totals[: table.n_nodes])
            fused.add(table, ceilings, totals)  # last, since it can stop at a ceiling
            least = totals if least is None else np.minimum(least, totals, out=least)
        assert least is not None
        if self._fused_shared[0].column_names:
            self._fused_shared[0].add(table, ceilings, least)
        return least[: table.n_nodes]

    def costs(self, table: RegionTable, nodes: Longs) -> Floats:
        least = np.full(len(nodes), np.inf, np.float32)
        for fused, others in self._fused if len(nodes) else ():
            totals = fused.of(table, nodes, sum(term.costs(table, nodes) for term in others))
            np.minimum(least, totals, out=least)
        if len(nodes) and self.shared:
            fused, others = self._fused_shared
            least = fused.of(table, nodes, least)
            for term in others:
                least += term.costs(table, nodes)
        for correction in self.corrections:
            least = correction.correct(table, nodes, least)
        return least

    def parts(self, table: RegionTable, nodes: Longs) -> dict[str, Doubles]:
        """Return what each descriptor adds to the nodes' costs."""
        if self.corrections:
            change = self.costs(table, nodes) - self._before_last.costs(table, nodes)
            last = {self.corrections[-1].name: change.astype(np.float64)}
            return self._before_last.parts(table, nodes) | last
        return self._of_nearest(lambda term: term.costs(table, nodes), len(nodes))

    def with_correction(self, correction: Correction | None) -> "RegionCost":
        return replace(self, corrections=(*self.corrections, correction)) if correction else self

    def parts_of(self, exemplars: Sequence[Exemplar]) -> dict[str, Doubles]:
        """Return the same for exemplars, from their features, but for the corrections."""
        return self._of_nearest(
            lambda term: term.factor * term.descriptor.distances_to(term.probe, exemplars),
            len(exemplars),
        )

    def _of_nearest(self, measure: Callable[[Term], Any], count: int) -> dict[str, Doubles]:
        nearest: dict[str, Doubles] = {}
        least = np.full(count, np.inf)
        for terms in self.examples if count else ():
            parts: defaultdict[str, Doubles] = defaultdict(lambda: np.zeros(count))
            for term in terms:
                parts[term.descriptor.name] += measure(term)
            total = sum(parts.values(), np.zeros(count))
            nearest = {n: np.where(total < least, parts[n], nearest.get(n, 0)) for n in parts}
            least = np.minimum(least, total)
        for term in self.shared if count else ():
            nearest[term.descriptor.name] = nearest.get(term.descriptor.name, 0) + measure(term)
        return nearest

    @cached_property
    def _before_last(self) -> "RegionCost":
        return replace(self, corrections=self.corrections[:-1])

    @cached_property
    def _fused(self) -> list[tuple[FusedDistance, list[Term]]]:
        return [_fuse(terms) for terms in self.examples]

    @cached_property
    def _fused_shared(self) -> tuple[FusedDistance, list[Term]]:
        return _fuse(self.shared)


def _fuse(terms: Sequence[Term]) -> tuple[FusedDistance, list[Term]]:
    """Return the sum of the fused terms, and the other terms."""
    fused = [d.fuse(*rest) for d, *rest in terms if isinstance(d, FusedMeasure)]
    others = [term for term in terms if not isinstance(term.descriptor, FusedMeasure)]
    return FusedDistance.add_up(fused), others


@dataclass(frozen=True)
class RegionMatch:
    """What one query region matched in a hit, and what that adds to the hit's distance.

    Attributes
    ----------
    label, node
        The region's label in the query, and the node of the image's tree; None if it is missing.
    terms
        What it adds by descriptor, by term of the layout, or as "missing".
    """

    label: int
    node: int | None
    terms: Mapping[str, float]

    @property
    def missing(self) -> bool:
        """Whether the hit lacks this region."""
        return self.node is None

    @property
    def distance(self) -> float:
        """The sum of its terms."""
        return sum(self.terms.values())


class Target(NamedTuple):
    """A node of a table, or MISSING, for each query region."""

    item: int
    nodes: tuple[int, ...]
    reference: int = 0
    pose: int = 0


@dataclass(frozen=True, eq=False)
class Scorer:
    """All that has been fitted to a query and its marks: what turns nodes into a distance."""

    regions: tuple[RegionCost, ...]
    layout: Layout
    missing_costs: tuple[float, ...]  # ξ, also of required regions, which a mark may lack
    kind: int  # the bits of which a node's kind must have one
    calibration: Calibration
    whole: VolumeTerms | None = None  # if its hits in z-stacks are volumes

    def with_disjoint(self, disjoint: bool) -> "Scorer":
        return replace(self, layout=replace(self.layout, disjoint=disjoint))

    def with_missing_costs_raised(self, amounts: Doubles) -> "Scorer":
        regions = self.layout.regions.copy()
        regions[:, COST] += amounts
        costs = tuple(np.add(self.missing_costs, amounts).tolist())
        return replace(self, layout=replace(self.layout, regions=regions), missing_costs=costs)

    def times(self, factor: float) -> "Scorer":
        """Return a scorer whose distances are all multiplied, and whose probabilities are not."""

        def rescale(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            return tuple(term._replace(factor=term.factor * factor) for term in terms)

        places = self.layout.regions.copy()
        places[:, COST] *= factor
        layout = replace(
            self.layout,
            regions=places,
            position_weight=self.layout.position_weight * factor,
            size_weight=self.layout.size_weight * factor,
            relation_weight=self.layout.relation_weight * factor,
        )
        regions = tuple(
            RegionCost(each.label, tuple(map(rescale, each.examples)), rescale(each.shared))
            for each in self.regions
        )
        missing = tuple(cost * factor for cost in self.missing_costs)
        return Scorer(regions, layout, missing, self.kind, self.calibration.times(factor))

    def explain(
        self, table: RegionTable, targets: Sequence[Target], shape: Doubles
    ) -> list[tuple[RegionMatch, ...]]:
        """Split the costs of one item's targets, Eq. 6.12, into terms. `shape` is its image's."""
        chosen = np.array([each.nodes for each in targets], np.int64)
        chosen = np.where(chosen == MISSING, chosen.max(), chosen)  # any node will do
        columns = [
            own.parts(table, nodes)
            for own, nodes in zip(self.regions, chosen.T.copy(), strict=True)
        ]
        return [
            self._matches(
                table, target, shape, [{k: float(v[n]) for k, v in c.items()} for c in columns]
            )
            for n, target in enumerate(targets)
        ]

    def _matches(
        self, table: RegionTable, target: Target, shape: Doubles, looks: list[dict[str, float]]
    ) -> tuple[RegionMatch, ...]:
        nodes, first = target.nodes, int(table.node_starts[target.item])
        if len(nodes) == 1:
            return (RegionMatch(self.regions[0].label, nodes[0] - first, looks[0]),)
        errors = self._layout_terms(_places(table, nodes), target.reference, target.pose, shape)
        terms, broken = [], self._broken_relations(table, nodes).tolist()
        for parts, node, missing, error, share in zip(
            looks, nodes, self.missing_costs, errors.tolist(), broken, strict=True
        ):
            own = {"missing": missing} if node == MISSING else parts
            if node != MISSING:
                own |= zip(LAYOUT_TERMS, error, strict=True)
            if node != MISSING and self.layout.pair_cost:
                own[RELATION_TERM] = self.layout.relation_weight * share
            terms.append({name: value / len(nodes) for name, value in own.items()})
        return tuple(
            RegionMatch(region.label, None if node == MISSING else node - first, own)
            for region, node, own in zip(self.regions, nodes, terms, strict=True)
        )

    def costs(self, table: RegionTable, targets: Sequence[Target], shape: Doubles) -> list[float]:
        """Return the sums of what `explain` gives, which for one region is much quicker."""
        if len(self.regions) == 1:
            nodes = np.array([each.nodes[0] for each in targets])
            return list(self.regions[0].costs(table, nodes).tolist())
        return [sum(m.distance for m in each) for each in self.explain(table, targets, shape)]

    def volume_terms(self, measures: Measures | None, seed_cost: float) -> dict[str, float]:
        """Return what a volume costs beyond the section that it was found by."""
        return (
            self.whole.of(measures, seed_cost, self.calibration) if self.whole and measures else {}
        )

    def best_fit(self, table: RegionTable, target: Target, shape: Doubles) -> Target:
        """Return the target with the reference and the pose that suit its nodes best."""
        if len(target.nodes) == 1:
            return target
        places = _places(table, target.nodes)
        reference, pose = self.layout.best_fit(places, np.not_equal(target.nodes, MISSING), shape)
        return target._replace(reference=reference, pose=pose)

    def terms_of(
        self, marks: Sequence[Regions], shapes: Sequence[Doubles] = ()
    ) -> dict[TermKey, Doubles]:
        """Return each term of the marks' distances. `shapes` are those of their images."""
        totals: defaultdict[TermKey, Doubles] = defaultdict(lambda: np.zeros(len(marks)))
        for place, region in enumerate(self.regions):
            present = np.array([mark[place] is not None for mark in marks], bool)
            parts = region.parts_of([own for mark in marks if (own := mark[place])])
            for name, values in parts.items():
                totals[region.label, name][present] += values
            totals[region.label, "missing"][~present] += self.missing_costs[place]
        for number, mark in enumerate(marks if len(self.regions) > 1 else ()):
            places = np.array([each.geometry if each else NOWHERE for each in mark])
            present = np.array([each is not None for each in mark])
            shape = shapes[number] if shapes else np.ones(2)
            errors = self._layout_terms(
                places, *self.layout.best_fit(places, present, shape), shape
            )
            for name, error in zip(LAYOUT_TERMS, errors[present].sum(axis=0), strict=True):
                totals[0, name][number] = error
            if self.layout.pair_cost:
                totals[0, RELATION_TERM][number] = self.layout.relation_weight * self._broken_by(
                    mark
                )
        return {key: values / len(self.regions) for key, values in totals.items()}

    def distances_of(self, marks: Sequence[Regions], shapes: Sequence[Doubles] = ()) -> Doubles:
        """Return the sums of `terms_of`."""
        return sum(self.terms_of(marks, shapes).values(), np.zeros(len(marks)))

    def _broken_relations(self, table: RegionTable, nodes: Sequence[int]) -> Doubles:
        """Return the share of its relations that each region breaks."""
        if not self.layout.pair_cost:
            return np.zeros(len(nodes))
        contacts = table.contacts(int(table.items_of(np.array([max(nodes)]))[0]))
        spans = table.spans[np.maximum(nodes, 0)]
        return self.layout.broken_relations(spans, np.not_equal(nodes, MISSING), contacts)

    def _broken_by(self, mark: Regions) -> float:
        """Return the sum of those shares. A mark keeps it, for a folder that lacks its image."""
        first = next(filter(None, mark))
        if first.table and RELATION_TERM not in first.known_features:
            nodes = [each.node if each else MISSING for each in mark]
            broken = self._broken_relations(first.table, nodes)
            first.known_features[RELATION_TERM] = broken.sum(keepdims=True)
        return float(first.known_features.get(RELATION_TERM, [0])[0])

    def _layout_terms(self, places: Doubles, reference: int, pose: int, shape: Doubles) -> Doubles:
        """Return (regions, LAYOUT_TERMS)."""
        errors = np.column_stack(self.layout.errors(places, reference, pose, shape))
        return np.asarray(errors * [self.layout.position_weight, self.layout.size_weight])


def _places(table: RegionTable, nodes: Sequence[int]) -> Doubles:
    return table.places(np.maximum(nodes, 0))  # nothing reads the place of a missing region
