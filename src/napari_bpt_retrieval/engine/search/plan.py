"""A query made ready to scan: probes, weights and layout. It holds no pixels, and pickles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.descriptors import Block, Descriptor
from napari_bpt_retrieval.engine.descriptors.base import GaugedDescriptor
from napari_bpt_retrieval.engine.descriptors.block import Longs
from napari_bpt_retrieval.engine.descriptors.gauge import Gauge
from napari_bpt_retrieval.engine.search.layout import MISSING, Layout
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles


class Term(NamedTuple):
    """One descriptor's part of a region's cost: `factor` times its distance."""

    descriptor: Descriptor[Any]
    probe: Any
    factor: float

    def costs(self, block: Block, nodes: Longs) -> Floats:
        return np.float32(self.factor) * self.descriptor.distances(self.probe, block, nodes)


@dataclass(frozen=True, eq=False)
class RegionCost:
    """(1 - ω_struct) · S_single for one query region, by the nearest of its examples."""

    label: int
    examples: tuple[tuple[Term, ...], ...]

    @cached_property
    def is_dear(self) -> bool:
        """Whether `bounds` can lie under the costs."""
        return any(term.descriptor.is_dear for term in self.examples[0])

    def bounds(self, block: Block, ceilings: Floats, barred: Callable[[Floats], Floats]) -> Floats:
        """Return each node's cost, or a lower bound if it is dear or over its item's ceiling.

        `barred(ceilings)` gives 0 for each node, or ∞ to skip it, and then LANES more values.
        """
        least, items = None, np.flatnonzero(ceilings >= 0)
        for gauge, others in self._gauged:
            totals = barred(ceilings)
            for descriptor, probe, factor in others:
                descriptor.add_bounds(probe, block, items, factor, totals[: block.n_nodes])
            gauge.add(block, ceilings, totals)  # last, since it can stop at a ceiling
            totals = totals[: block.n_nodes]
            least = totals if least is None else np.minimum(least, totals, out=least)
        assert least is not None
        return least

    def costs(self, block: Block, nodes: Longs) -> Floats:
        least = np.full(len(nodes), np.inf, np.float32)
        for gauge, others in self._gauged if len(nodes) else ():
            totals = sum(term.costs(block, nodes) for term in others)
            np.minimum(least, gauge.of(block, nodes, totals), out=least)
        return least

    def parts(self, block: Block, node: int) -> dict[str, float]:
        """Return what each descriptor adds to a node's cost."""
        nodes = np.array([node], np.int64)
        parts = [
            {term.descriptor.name: float(term.costs(block, nodes)[0]) for term in terms}
            for terms in self.examples
        ]
        return min(parts, key=lambda part: sum(part.values()))

    @cached_property
    def _gauged(self) -> list[tuple[Gauge, list[Term]]]:
        """For each example, one gauge for all terms that have one, and the other terms."""
        return [
            (
                Gauge.joined(
                    d.gauge(*rest) for d, *rest in terms if isinstance(d, GaugedDescriptor)
                ),
                [term for term in terms if not isinstance(term.descriptor, GaugedDescriptor)],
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
    """A node of a block, or MISSING, for each query region."""

    item: int
    nodes: tuple[int, ...]
    reference: int = 0
    pose: int = 0


@dataclass(frozen=True, eq=False)
class Plan:
    regions: tuple[RegionCost, ...]
    layout: Layout
    missing_costs: tuple[float, ...]  # ξ, also of required regions, which a mark may lack
    kind: int  # the bit that a node's kind must have

    def layout_errors(self, block: Block, target: Target, shape: Doubles) -> Sequence[Doubles]:
        """Return each region's ε_pos and ε_size; `shape` is the image's, in working pixels."""
        places = block.per_node("node.geometry", 3)[list(target.nodes)].astype(np.float64)
        return self.layout.errors(places, target.reference, target.pose, shape)

    def best_fit(self, block: Block, target: Target, shape: Doubles) -> Target:
        """Return the target with the reference and the pose that suit its nodes best."""
        present = np.not_equal(target.nodes, MISSING)

        def cost(fit: Target) -> float:
            position, size = self.layout_errors(block, fit, shape)
            errors = self.layout.position_weight * position + self.layout.size_weight * size
            return float(errors[present].sum())

        fits = (
            target._replace(reference=reference, pose=pose)
            for reference in np.flatnonzero(present).tolist()
            for pose in range(len(self.layout.poses))
        )
        return min(fits, key=cost)

    def explain(self, block: Block, target: Target, shape: Doubles) -> tuple[RegionMatch, ...]:
        """Split a target's cost, Eq. 6.12, into its terms."""
        position, size = self.layout_errors(block, target, shape)
        matches, count = [], len(self.regions)
        for place, (region, node) in enumerate(zip(self.regions, target.nodes, strict=True)):
            terms, local = {"missing": self.missing_costs[place]}, None
            if node != MISSING:
                terms, local = region.parts(block, node), node - int(block.node_starts[target.item])
                if count > 1:
                    terms["layout position"] = self.layout.position_weight * float(position[place])
                    terms["layout size"] = self.layout.size_weight * float(size[place])
            shares = {name: value / count for name, value in terms.items()}
            matches.append(RegionMatch(region.label, local, shares))
        return tuple(matches)
