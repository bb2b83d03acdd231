"""What a query region's examples teach about object and background."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.descriptors import Block, Matching, Specimen
from napari_bpt_retrieval.engine.descriptors.colour import Colour
from napari_bpt_retrieval.engine.descriptors.ridge import fit_ridge
from napari_bpt_retrieval.engine.descriptors.structure import LOOK_STEP, look_channels
from napari_bpt_retrieval.engine.search.leaf_labelling import Mask, log_density, typical_rows
from napari_bpt_retrieval.engine.search.plan import RegionCost
from napari_bpt_retrieval.engine.search.query.regions import Piece, Region
from napari_bpt_retrieval.engine.tree.partition import Doubles

_MOST_LESSONS = 8  # painted examples, and as many accepted hits
_LOOK_ALIKE = 0.36  # the cost under which a node is another one of the thing
_CROWD = 2.5  # look-alikes' area over the example's, from which its image is a crowded field
_LINEAR_WEIGHT, _RIDGE_PENALTY = 2.0, 0.01
_DENSITIES = ((0.6, 0.06, 1e-3), (0.2, 0.03, 1e-4))  # weight, kernel width and floor


class _Lesson(NamedTuple):
    block: Block
    item: int
    inside: Mask
    outside: Mask

    def shares(self) -> list[Doubles]:
        """Return each leaf's share of the object, and of the background."""
        areas = self.block.leaf_areas(self.item)
        return [areas * side / max(float(areas @ side), 1) for side in (self.inside, self.outside)]


@dataclass(frozen=True, eq=False)
class MaskModel:
    region: Region
    cost: RegionCost  # as searched
    plain_cost: RegionCost  # at fixed weights, so that masks stay the same as sliders move
    accepted: Sequence[Specimen]
    matching: Matching

    @cached_property
    def area(self) -> float:
        """The examples' usual area, in working pixels."""
        return float(np.median([piece.cover.sum() for piece in self._pieces]))

    @cached_property
    def size(self) -> float:
        return float(np.median([piece.specimen.row("node.geometry")[2] for piece in self._pieces]))

    @cached_property
    def trust(self) -> float:
        """From 0 to 1: how well the examples' own trees hold them, as a guess at other trees."""
        fits = [piece.overlaps.max() for piece in self._pieces]
        return float(np.interp(np.mean(fits), [0.6, 0.9], [0, 1]))

    @cached_property
    def is_crowded(self) -> bool:
        """Whether the thing comes in crowds. There, likeness says nothing about where one ends."""
        crowds = [p.view.block.leaf_areas(0) @ self._unpainted_look_alikes[p] for p in self._pieces]
        return bool(max(crowds) >= _CROWD * self.area)

    def looks(self, block: Block, item: int) -> Doubles:
        weights = np.sqrt(self.matching.channel_weights)[look_channels(self.matching.signed)]
        return np.asarray(block.of_item("leaf.look", item) * (LOOK_STEP * weights), np.float64)

    def odds(self, block: Block, item: int) -> Doubles:
        """Return each leaf's log-odds of being object, by its look alone."""
        looks, (direction, offset) = self.looks(block, item), self._linear
        odds = _LINEAR_WEIGHT * np.clip(
            self._features(block, item) @ direction + offset - 0.5, -1, 1
        )
        for weight, width, floor in _DENSITIES:
            inside, outside = (log_density(looks, side, width, floor) for side in self._typical)
            odds += weight * (inside - outside)
        return np.asarray(odds, np.float64)

    def scores(self, block: Block, item: int) -> Doubles | None:
        """Return the descriptors' own evidence about an item's leaves, if any has some."""
        scores = [
            found
            for terms in self.cost.examples[:_MOST_LESSONS]
            for term in terms
            if (found := term.descriptor.leaf_evidence(term.probe, block, item)) is not None
        ]
        return np.max(scores, axis=0) if scores else None

    def look_alike_nodes(self, block: Block, item: int) -> Mask:
        """Return which of an item's nodes are a whole further one of the thing."""
        large = block.node_totals(item, block.leaf_areas(item)) >= 0.5 * self.area
        nodes = np.flatnonzero(large)
        large[nodes] = self.plain_cost.costs(block, nodes + block.node_starts[item]) <= _LOOK_ALIKE
        return large

    @property
    def _pieces(self) -> Sequence[Piece]:
        return self.region.pieces[:_MOST_LESSONS]

    @cached_property
    def _unpainted_look_alikes(self) -> dict[Piece, Mask]:
        return {
            piece: self._look_alikes(piece.view.block, 0, piece.leaves) for piece in self._pieces
        }

    def _look_alikes(self, block: Block, item: int, known: Mask) -> Mask:
        return block.leaves_under(item, self.look_alike_nodes(block, item), apart_from=known)

    @cached_property
    def _lessons(self) -> list[_Lesson]:
        lessons = []
        for piece in self._pieces:
            inside, outside = (
                piece.specimen.leaves,
                ~(piece.leaves | self._unpainted_look_alikes[piece]),
            )
            lessons.append(_Lesson(piece.specimen.block, 0, inside, inside & False))
            lessons.append(_Lesson(piece.view.block, 0, outside & False, outside))
        for mark in self.accepted[-_MOST_LESSONS:]:
            outside = ~(mark.leaves | self._look_alikes(mark.block, mark.item, mark.leaves))
            lessons.append(_Lesson(mark.block, mark.item, mark.leaves, outside))
        return lessons

    @cached_property
    def _typical(self) -> list[Doubles]:
        looks = np.vstack([self.looks(lesson.block, lesson.item) for lesson in self._lessons])
        sides = np.hstack([lesson.shares() for lesson in self._lessons])
        return [typical_rows(looks, side, 384) for side in sides]

    @cached_property
    def _linear(self) -> tuple[Doubles, float]:
        features = np.vstack([self._features(each.block, each.item) for each in self._lessons])
        inside, outside = np.hstack([lesson.shares() for lesson in self._lessons])
        return fit_ridge([(features, inside, outside)], _RIDGE_PENALTY)

    def _features(self, block: Block, item: int) -> Doubles:
        weights = np.sqrt(self.matching.channel_weights)
        histograms = block.features(Colour.name, block.leaf_nodes(item)) * Colour.step
        histograms *= np.resize(weights, histograms.shape[1])
        return np.hstack([histograms, 4 * self.looks(block, item)[:, len(weights) :]])
