"""A fitted query: probes, weights and layout. It holds no pixels, and pickles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors import Descriptor
from napari_bpt_retrieval.engine.descriptors.base import FusedDescriptor
from napari_bpt_retrieval.engine.scanner import sifting
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance
from napari_bpt_retrieval.engine.scanner.layout import MISSING, Layout
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.scoring.calibration import UNFITTED, Calibration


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
        for passes, others in self._fused:
            totals = sifting.excluded_nodes(table, kind, ceilings)
            for descriptor, probe, factor in others:
                descriptor.add_bounds(probe, table, items, factor, totals[: table.n_nodes])
            for fused in passes:  # last, since they can stop at a ceiling
                fused.add(table, ceilings, totals)
            totals = totals[: table.n_nodes]
            least = totals if least is None else np.minimum(least, totals, out=least)
        assert least is not None
        return least

    def costs(self, table: RegionTable, nodes: Longs) -> Floats:
        least = np.full(len(nodes), np.inf, np.float32)
        for passes, others in self._fused if len(nodes) else ():
            totals = sum(term.costs(table, nodes) for term in others)
            for fused in passes:
                totals = fused.of(table, nodes, totals)
            np.minimum(least, totals, out=least)
        return least

    def parts(self, table: RegionTable, node: int) -> dict[str, float]:
        """Return what each descriptor adds to a node's cost."""
        nodes = np.array([node], np.int64)
        parts = [
            {term.descriptor.name: float(term.costs(table, nodes)[0]) for term in terms}
            for terms in self.examples
        ]
        return min(parts, key=lambda part: sum(part.values()))

    @cached_property
    def _fused(self) -> list[tuple[list[FusedDistance], list[Term]]]:
        """For each example, the passes that add up its fused terms, and the other terms."""
        return [
            (
                FusedDistance.joined(
                    d.fused(*rest) for d, *rest in terms if isinstance(d, FusedDescriptor)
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
    calibration: Calibration = UNFITTED

    def with_disjoint(self, disjoint: bool) -> "Scorer":
        return replace(self, layout=replace(self.layout, disjoint=disjoint))

    def layout_errors(
        self, table: RegionTable, target: Target, shape: Doubles
    ) -> Sequence[Doubles]:
        """Return each region's ε_pos and ε_size; `shape` is the image's, in working pixels."""
        places = table.geometry[list(target.nodes)].astype(np.float64)
        return self.layout.errors(places, target.reference, target.pose, shape)

    def best_fit(self, table: RegionTable, target: Target, shape: Doubles) -> Target:
        """Return the target with the reference and the pose that suit its nodes best."""
        present = np.not_equal(target.nodes, MISSING)

        def cost(fit: Target) -> float:
            position, size = self.layout_errors(table, fit, shape)
            errors = self.layout.position_weight * position + self.layout.size_weight * size
            return float(errors[present].sum())

        fits = (
            target._replace(reference=reference, pose=pose)
            for reference in np.flatnonzero(present).tolist()
            for pose in range(len(self.layout.poses))
        )
        return min(fits, key=cost)

    def explain(
        self, table: RegionTable, target: Target, shape: Doubles
    ) -> tuple[RegionMatch, ...]:
        """Split a target's cost, Eq. 6.12, into its terms."""
        position, size = self.layout_errors(table, target, shape)
        matches, count = [], len(self.regions)
        for place, (region, node) in enumerate(zip(self.regions, target.nodes, strict=True)):
            terms, local = {"missing": self.missing_costs[place]}, None
            if node != MISSING:
                terms, local = region.parts(table, node), node - int(table.node_starts[target.item])
                if count > 1:
                    terms["layout position"] = self.layout.position_weight * float(position[place])
                    terms["layout size"] = self.layout.size_weight * float(size[place])
            shares = {name: value / count for name, value in terms.items()}
            matches.append(RegionMatch(region.label, local, shares))
        return tuple(matches)
