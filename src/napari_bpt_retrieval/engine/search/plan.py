"""A query made ready to scan: probes, weights and layout. It holds no pixels, and pickles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.descriptors import Block, Descriptor
from napari_bpt_retrieval.engine.descriptors.block import Longs
from napari_bpt_retrieval.engine.search.layout import MISSING, Layout
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles

SLACK = 1e-4  # bounds and distances round differently; pruning leaves this much room


_FEW = 256  # nodes; pricing them outright is quicker than sifting them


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

    def bounds(self, block: Block, barred: Callable[[], Floats]) -> Floats:
        """Return a lower bound on each node's cost, starting from `barred`: 0, or ∞ to skip it."""
        least = None
        for terms in self.examples:
            totals = barred()
            for descriptor, probe, factor in terms:
                descriptor.add_bounds(probe, block, factor, totals)
            least = totals if least is None else np.minimum(least, totals, out=least)
        assert least is not None
        return least

    def hopeful(self, block: Block, nodes: Longs, spare: Floats) -> Longs:
        """Return those places in `nodes` whose cost may lie within `spare` of their bound."""
        places = np.arange(len(nodes))
        # With several examples, a bound may be any one's, so nothing can be added to it.
        for descriptor, probe, factor in self.examples[0][::-1] * (len(self.examples) == 1):
            if len(places) > _FEW and (gaps := descriptor.gaps(probe, block, nodes)) is not None:
                spare = spare - np.float32(factor) * gaps
                kept = np.flatnonzero(spare >= 0)
                places, nodes, spare = places[kept], nodes[kept], spare[kept]
        return places

    def costs(self, block: Block, nodes: Longs) -> Floats:
        least = np.full(len(nodes), np.inf, np.float32)
        for terms in self.examples if len(nodes) else ():
            totals = np.zeros(len(nodes), np.float32)
            for term in terms:
                totals += term.costs(block, nodes)
            np.minimum(least, totals, out=least)
        return least

    def parts(self, block: Block, node: int) -> dict[str, float]:
        """Return what each descriptor adds to a node's cost."""
        nodes = np.array([node], np.int64)
        parts = [
            {term.descriptor.name: float(term.costs(block, nodes)[0]) for term in terms}
            for terms in self.examples
        ]
        return min(parts, key=lambda part: sum(part.values()))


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
