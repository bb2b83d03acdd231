"""Mask refinement: a hit's node is a seed, grown and trimmed on its image's leaf graph.

Each leaf gets log-odds of being object, from how it compares with the examples' objects and
backgrounds, and from where it lies. Neighbours then pull on each other across weak boundaries,
and the pieces that touch the seed are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors import Block, Matching, Specimen
from napari_bpt_retrieval.engine.descriptors.colour import Colour
from napari_bpt_retrieval.engine.descriptors.ridge import Lesson, fit_ridge
from napari_bpt_retrieval.engine.descriptors.structure import (
    CONTRAST_STEP,
    LOOK_STEP,
    look_channels,
)
from napari_bpt_retrieval.engine.search.leaf_labelling import (
    LeafGraph,
    Mask,
    log_density,
    typical_rows,
)
from napari_bpt_retrieval.engine.search.plan import RegionCost
from napari_bpt_retrieval.engine.search.regions import Piece, Region
from napari_bpt_retrieval.engine.tree.partition import Doubles

P = dict(
    kde=0.6,
    ins=1.5,
    out=0.0,
    far=1.0,
    sm=12.0,
    fit=1.0,
    lin=2.0,
    kde2=0.2,
    grow=0.5,
    bord=1.4,
    loc=0.25,
    dl=0.0,
    dn=0.0,
    dloc=0.0,
    alike=1.15,
    rival=1.25,
    whole=0.0,
    lw=1.0,
)
_MOST_LESSONS = 8


@dataclass(frozen=True, eq=False)
class MaskModel:
    """What the examples of one query region say about leaves."""

    region: Region
    cost: RegionCost
    accepted: Sequence[Specimen]
    matching: Matching

    def looks(self, block: Block, item: int) -> Doubles:
        weights = np.sqrt(self.matching.channel_weights)[look_channels(self.matching.signed)]
        return np.asarray(block.of_item("leaf.look", item) * (LOOK_STEP * weights), np.float64)

    def evidence(self, block: Block, item: int) -> Doubles:
        """Return each leaf's log-odds of being object, by its look alone."""
        looks, (inside, outside), (direction, offset) = self.looks(block, item), *self._fitted
        odds = P["lin"] * (
            np.clip(self._features(block, item) @ direction + offset, -0.5, 1.5) - 0.5
        )
        for weight, width, floor in ((P["kde"], 0.06, 1e-3), (P["kde2"], 0.03, 1e-4)):
            densities = [log_density(looks, side, width, floor) for side in (inside, outside)]
            odds += weight * (densities[0] - densities[1])
        return np.asarray(odds, np.float64)

    @cached_property
    def area(self) -> float:
        """The examples' usual area, in working pixels."""
        return float(np.median([piece.cover[0].sum() for piece in self._pieces]))

    @cached_property
    def size(self) -> float:
        return float(np.median([piece.specimen.row("node.geometry")[2] for piece in self._pieces]))

    @cached_property
    def trust(self) -> float:
        """From 0 to 1: how well the examples' own trees hold them, as a guess at other trees."""
        fits = [_overlaps(piece).max() for piece in self._pieces]
        return float(np.interp(np.mean(fits), [0.6, 0.9], [0, 1]))

    @property
    def _pieces(self) -> Sequence[Piece]:
        return self.region.pieces[:_MOST_LESSONS]

    def _features(self, block: Block, item: int) -> Doubles:
        weights = np.sqrt(self.matching.channel_weights)
        histograms = block.leaf_rows(Colour.name, item) * Colour.step
        histograms *= np.resize(weights, histograms.shape[1])
        return np.hstack([histograms, 4 * self.looks(block, item)[:, len(weights) :]])

    @cached_property
    def _fitted(self) -> tuple[list[Doubles], tuple[Doubles, float]]:
        sides: list[tuple[Block, int, Doubles, Doubles]] = []
        for piece in self._pieces:
            block, area = piece.specimen.block, piece.specimen.block.leaf_areas(0)
            sides.append((block, 0, area * piece.specimen.leaves, 0 * area))
            area = piece.view.block.leaf_areas(0)
            sides.append((piece.view.block, 0, 0 * area, area * self._background(piece)))
        for mark in self.accepted[-_MOST_LESSONS:]:
            area = mark.block.leaf_areas(mark.item)
            seed_cost = self.cost.costs(mark.block, np.array([mark.node]))[0]
            outside = ~mark.leaves & ~self.rivals(mark.block, mark.item, mark.leaves, seed_cost)
            sides.append((mark.block, mark.item, area * mark.leaves, area * outside))
        lessons: list[Lesson] = [
            (
                self._features(block, item),
                inside / max(inside.sum(), 1),
                outside / max(outside.sum(), 1),
            )
            for block, item, inside, outside in sides
        ]
        looks = np.vstack([self.looks(block, item) for block, item, *_ in sides])
        weights = [np.concatenate([lesson[side] for lesson in lessons]) for side in (1, 2)]
        return [typical_rows(looks, each, 384) for each in weights], fit_ridge(lessons, 0.01)

    def _background(self, piece: Piece) -> Mask:
        """The leaves of the piece's image that are neither painted nor look-alikes."""
        block = piece.view.block
        painted = piece.cover[1] > 0.25 * block.leaf_areas(0)
        own_cost = self.cost.costs(block, np.array([_overlaps(piece).argmax()]))[0]
        return ~painted & ~self.rivals(block, 0, painted, max(own_cost, 0.45))

    def rivals(self, block: Block, item: int, taken: Mask, cost: float) -> Mask:
        return rival_leaves(
            block, item, self.cost.item_costs(block, item), taken, cost * P["alike"], self.area
        )


def rival_leaves(
    block: Block, item: int, costs: NDArray[np.float32], taken: Mask, ceiling: float, area: float
) -> Mask:
    """Return the leaves of other objects like the query: good, whole matches outside `taken`."""
    areas = block.leaf_areas(item)
    good = (costs <= ceiling) & (block.node_totals(item, areas) >= 0.5 * area)
    spans = block.item_spans(item)[good & (block.node_totals(item, areas * taken) == 0)]
    steps = [np.bincount(spans[:, end], minlength=len(taken) + 1) for end in (0, 1)]
    return np.cumsum(steps[0] - steps[1])[:-1] > 0


def _overlaps(piece: Piece) -> Doubles:
    """The IoU of a piece with each node of its image's own tree."""
    shared = piece.view.block.node_totals(0, piece.cover[0])
    return shared / (piece.view.scene.area + piece.cover[0].sum() - shared)


class Refiner:
    """Refines the seeds of one query region in one item."""

    def __init__(self, model: MaskModel, block: Block, item: int) -> None:
        self._model, self._block, self._item = model, block, item
        self._looks, self._areas = model.looks(block, item), block.leaf_areas(item)
        edges, border = block.leaf_edges(item), block.of_item("leaf.extent", item)[:, 1]
        self._graph = LeafGraph.of(edges[:, :2], edges[:, 2], edges[:, 3] * CONTRAST_STEP, border)
        self._odds = P["lw"] * model.evidence(block, item) - P["bord"] * (border > 0)
        self._costs = model.cost.item_costs(block, item)
        self._everything = log_density(
            self._looks, typical_rows(self._looks, self._areas, 192), 0.06, 1e-3
        )
        scores = [
            term.descriptor.leaf_evidence(term.probe, block, item)
            for terms in model.cost.examples[:_MOST_LESSONS]
            for term in terms
        ]
        known = [score for score in scores if score is not None]
        self._scores = np.max(known, axis=0) if known else None

    def refine(self, node: int, seed: Mask, free: Mask) -> Mask:
        """Return the leaves of the object that `seed`, the free part of `node`, belongs to."""
        model, block, areas = self._model, self._block, self._areas
        area, place = areas @ seed, block.per_node("node.geometry", 3)[node]
        away = np.hypot(*(block.leaf_rows("node.geometry", self._item)[:, :2] - place[:2]).T)
        own = log_density(self._looks, typical_rows(self._looks, areas * seed, 64), 0.06, 1e-3)
        odds = self._odds + P["loc"] * (own - self._everything)
        odds -= P["far"] * np.maximum(away / max(model.size, place[2]) - 1, 0)
        shortfall = np.clip(np.log(model.area / area), -1, 1)
        trust = model.trust * (P["fit"] + P["whole"] * (1 - abs(shortfall)))
        odds += np.where(seed, P["ins"] + trust, P["grow"] * shortfall - trust - P["out"])
        if (scores := self._scores) is not None:
            inside, outside = (
                areas * seed @ scores / area,
                areas * ~seed @ scores / max(areas @ ~seed, 1),
            )
            relative = (scores - outside) / max(inside - outside, 0.1)
            odds += P["dl"] * (np.clip(scores, -0.5, 1.5) - 0.5) + P["dn"] * (
                np.clip(relative, -0.5, 1.5) - 0.5
            )
        if area >= 0.5 * model.area:  # so that two objects that touch stay two
            ceiling = P["rival"] * self._costs[node - block.node_starts[self._item]]
            free = free & ~rival_leaves(block, self._item, self._costs, seed, ceiling, model.area)
        kept = self._graph.label(np.where(free | seed, odds, -50), seed, P["sm"])
        return kept & (free | seed) if areas @ (kept & seed) > 0.1 * area else seed
