"""A fitted query: probes, weights and layout. It holds no pixels, and pickles."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar
from napari_bpt_retrieval.engine.descriptors.base import FusedDescriptor
from napari_bpt_retrieval.engine.scanner import sifting
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance
from napari_bpt_retrieval.engine.scanner.layout import COST, MISSING, NOWHERE, Layout
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration

LAYOUT_TERMS = ("layout position", "layout size")


class Term(NamedTuple):
    """One descriptor's part of a region's cost: `factor` times its distance."""

    descriptor: Descriptor[Any]
    probe: Any
    factor: float

    def costs(self, table: RegionTable, nodes: Longs) -> Floats:
        return np.float32(self.factor) * self.descriptor.distances(self.probe, table, nodes)


@dataclass(frozen=True, eq=False)
class RegionCost:
    """(1 - ω_struct) · S_single for one query region, by the nearest of its examples."""

    label: int
    examples: tuple[tuple[Term, ...], ...]

    @cached_property
    def is_expensive(self) -> bool:
        """Whether `bounds` can lie under the costs."""
        return any(term.descriptor.is_expensive for term in self.examples[0])

    def bounds(self, table: RegionTable, kind: int, ceilings: Floats) -> Floats:
        """Return each node's cost, or a lower bound if it is expensive or over its item's ceiling.

        Nodes that are not of `kind`, and items with a negative ceiling, cost ∞.
        """
        least, items = None, np.flatnonzero(ceilings >= 0)
        for fused, others in self._fused:
            totals = sifting.excluded_nodes(table, kind, ceilings)
            for descriptor, probe, factor in others:
                descriptor.add_bounds(probe, table, items, factor, totals[: table.n_nodes])
            fused.add(table, ceilings, totals)  # last, since it can stop at a ceiling
            totals = totals[: table.n_nodes]
            least = totals if least is None else np.minimum(least, totals, out=least)
        assert least is not None
        return least

    def costs(self, table: RegionTable, nodes: Longs) -> Floats:
        least = np.full(len(nodes), np.inf, np.float32)
        for fused, others in self._fused if len(nodes) else ():
            totals = fused.of(table, nodes, sum(term.costs(table, nodes) for term in others))
            np.minimum(least, totals, out=least)
        return least

    def parts(self, table: RegionTable, node: int) -> dict[str, float]:
        """Return what each descriptor adds to a node's cost."""
        nodes = np.array([node], np.int64)
        return self._of_nearest(lambda term: term.costs(table, nodes), 1)[0]

    def parts_of(self, exemplars: Sequence[Exemplar]) -> list[dict[str, float]]:
        """Return the same for exemplars, from their features."""
        return self._of_nearest(
            lambda term: term.factor * term.descriptor.distances_to(term.probe, exemplars),
            len(exemplars),
        )

    def _of_nearest(self, measure: Callable[[Term], Any], count: int) -> list[dict[str, float]]:
        if count == 0:
            return []
        by_example = []
        for terms in self.examples:
            parts: defaultdict[str, Doubles] = defaultdict(lambda: np.zeros(count))
            for term in terms:
                parts[term.descriptor.name] += measure(term)
            by_example.append(parts)
        nearest = np.argmin([sum(parts.values(), np.zeros(count)) for parts in by_example], axis=0)
        return [
            {name: float(values[place]) for name, values in by_example[example].items()}
            for place, example in enumerate(nearest)
        ]

    @cached_property
    def _fused(self) -> list[tuple[FusedDistance, list[Term]]]:
        """For each example, the sum of its fused terms, and the other terms."""
        return [
            (
                FusedDistance.joined(
                    [d.fused(*rest) for d, *rest in terms if isinstance(d, FusedDescriptor)]
                ),
                [term for term in terms if not isinstance(term.descriptor, FusedDescriptor)],
            )
            for terms in self.examples
        ]


@dataclass(frozen=True)
class RegionMatch:
    """What one query region matched in a hit, and what that adds to the hit's distance."""

    label: int
    node: int | None  # of the image's tree
    terms: Mapping[str, float]  # by descriptor, "layout position", "layout size" or "missing"

    @property
    def missing(self) -> bool:
        return self.node is None

    @property
    def distance(self) -> float:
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
    kind: int  # the bit that a node's kind must have
    calibration: Calibration

    def with_disjoint(self, disjoint: bool) -> "Scorer":
        return replace(self, layout=replace(self.layout, disjoint=disjoint))

    def with_missing_costs_raised(self, amounts: Doubles) -> "Scorer":
        regions = self.layout.regions.copy()
        regions[:, COST] += amounts
        costs = tuple(np.add(self.missing_costs, amounts).tolist())
        return replace(self, layout=replace(self.layout, regions=regions), missing_costs=costs)

    def explain(
        self, table: RegionTable, target: Target, shape: Doubles
    ) -> tuple[RegionMatch, ...]:
        """Split a target's cost, Eq. 6.12, into its terms. `shape` is its image's."""
        nodes, first = target.nodes, int(table.node_starts[target.item])
        parts = [
            None if node == MISSING else region.parts(table, node)
            for region, node in zip(self.regions, nodes, strict=True)
        ]
        places = _places(table, nodes)
        terms = self._terms(parts, places, target.reference, target.pose, shape)
        return tuple(
            RegionMatch(region.label, None if node == MISSING else node - first, own)
            for region, node, own in zip(self.regions, nodes, terms, strict=True)
        )

    def cost(self, table: RegionTable, target: Target, shape: Doubles) -> float:
        """Return the sum of what `explain` gives, which for one region is much quicker."""
        if len(target.nodes) == 1:
            return float(self.regions[0].costs(table, np.array(target.nodes))[0])
        return sum(match.distance for match in self.explain(table, target, shape))

    def best_fit(self, table: RegionTable, target: Target, shape: Doubles) -> Target:
        """Return the target with the reference and the pose that suit its nodes best."""
        if len(target.nodes) == 1:
            return target
        places = _places(table, target.nodes)
        reference, pose = self.layout.best_fit(places, np.not_equal(target.nodes, MISSING), shape)
        return target._replace(reference=reference, pose=pose)

    def terms_of(
        self, marks: Sequence[Sequence[Exemplar | None]], shapes: Sequence[Doubles] = ()
    ) -> list[dict[tuple[int, str], float]]:
        """Return the terms of marks, each given as an exemplar for each region, by (label, name).

        The layout's terms have the label 0. `shapes` are those of the marks' images.
        """
        by_region = [
            iter(region.parts_of([own for mark in marks if (own := mark[place])]))
            for place, region in enumerate(self.regions)
        ]
        found = []
        for mark, shape in zip(marks, shapes or [np.ones(2)] * len(marks), strict=True):
            parts = [
                next(rows) if each else None for each, rows in zip(mark, by_region, strict=True)
            ]
            places = np.array([each.geometry if each else NOWHERE for each in mark])
            fit = self.layout.best_fit(places, np.array([each is not None for each in mark]), shape)
            totals: defaultdict[tuple[int, str], float] = defaultdict(float)
            for region, terms in zip(
                self.regions, self._terms(parts, places, *fit, shape), strict=True
            ):
                for name, value in terms.items():
                    totals[0 if name in LAYOUT_TERMS else region.label, name] += value
            found.append(dict(totals))
        return found

    def _terms(
        self,
        parts: Sequence[dict[str, float] | None],
        places: Doubles,
        reference: int,
        pose: int,
        shape: Doubles,
    ) -> list[dict[str, float]]:
        """Add the layout's terms and ξ to each region's own, and divide by the regions' number."""
        count = len(self.regions)
        if count == 1 and parts[0] is not None:
            return [parts[0]]
        position, size = self.layout.errors(places, reference, pose, shape)
        errors = np.column_stack(
            [self.layout.position_weight * position, self.layout.size_weight * size]
        )
        terms = [
            {"missing": missing}
            if own is None
            else own | dict(zip(LAYOUT_TERMS, error, strict=True))
            for own, missing, error in zip(parts, self.missing_costs, errors.tolist(), strict=True)
        ]
        return [{name: value / count for name, value in each.items()} for each in terms]


def _places(table: RegionTable, nodes: Sequence[int]) -> Doubles:
    return table.places(np.maximum(nodes, 0))  # nothing reads the place of a missing region
