"""What a query region's examples teach about object and background."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.descriptors import Matching
from napari_bpt_retrieval.engine.descriptors.colour import Colour
from napari_bpt_retrieval.engine.descriptors.ridge import fit_ridge
from napari_bpt_retrieval.engine.descriptors.structure import LOOK_STEP, look_channels
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.leaf_labelling import log_density, typical_rows
from napari_bpt_retrieval.engine.search.query.reader import Piece, Region
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionCost

_MOST_SAMPLES = 8  # painted examples
_LOOK_ALIKE = 0.36  # the cost under which a node is another one of the thing
_CROWD = 2.5  # look-alikes' area over the example's, from which its image is a crowded field
_LINEAR_WEIGHT, _RIDGE_PENALTY = 2.0, 0.01
_DENSITIES = ((0.6, 0.06, 1e-3), (0.2, 0.03, 1e-4))  # weight, kernel width and floor


class _Sample(NamedTuple):
    """The leaves of an item that are object, and those that are background."""

    table: RegionTable
    item: int
    inside: Bools
    outside: Bools

    def shares(self) -> list[Doubles]:
        """Return each leaf's share of the object, and of the background."""
        areas = self.table.leaf_areas(self.item)
        return [areas * side / max(float(areas @ side), 1) for side in (self.inside, self.outside)]


@dataclass(frozen=True, eq=False)
class MaskModel:
    """Tells one query region's leaves from their background, by its painted examples."""

    region: Region
    cost: RegionCost  # as searched
    plain_cost: RegionCost  # at fixed weights, so that masks stay the same as sliders move
    matching: Matching
    uses_histograms: bool  # whether the method stores `Colour`

    @cached_property
    def area(self) -> float:
        """The examples' usual area, in working pixels."""
        return float(np.median([piece.cover.sum() for piece in self._pieces]))

    @cached_property
    def size(self) -> float:
        return float(np.median([piece.exemplar.geometry[2] for piece in self._pieces]))

    @cached_property
    def trust(self) -> float:
        """From 0 to 1: how well the examples' own trees hold them, as a guess at other trees."""
        fits = [piece.overlaps.max() for piece in self._pieces]
        return float(np.interp(np.mean(fits), [0.6, 0.9], [0, 1]))

    @cached_property
    def is_crowded(self) -> bool:
        """Whether the thing comes in crowds. There, likeness says nothing about where one ends."""
        crowds = [p.view.table.leaf_areas(0) @ self._unpainted_look_alikes[p] for p in self._pieces]
        return bool(max(crowds) >= _CROWD * self.area)

    def looks(self, table: RegionTable, item: int) -> Doubles:
        weights = np.sqrt(self.matching.channel_weights)[look_channels(self.matching.signed)]
        return np.asarray(table.of_item(schema.LEAF_LOOK, item) * (LOOK_STEP * weights), np.float64)

    def odds(self, table: RegionTable, item: int) -> Doubles:
        """Return each leaf's log-odds of being object, by its look alone."""
        looks, (direction, offset) = self.looks(table, item), self._linear
        odds = _LINEAR_WEIGHT * np.clip(
            self._features(table, item) @ direction + offset - 0.5, -1, 1
        )
        for weight, width, floor in _DENSITIES:
            inside, outside = (log_density(looks, side, width, floor) for side in self._typical)
            odds += weight * (inside - outside)
        return np.asarray(odds, np.float64)

    def scores(self, table: RegionTable, item: int) -> Doubles | None:
        """Return the descriptors' own evidence about an item's leaves, if any has some."""
        scores = [
            found
            for terms in self.cost.examples[:_MOST_SAMPLES]
            for term in terms
            if (found := term.descriptor.leaf_evidence(term.probe, table, item)) is not None
        ]
        return np.max(scores, axis=0) if scores else None

    def look_alike_nodes(self, table: RegionTable, item: int) -> Bools:
        """Return which of an item's nodes are a whole further one of the thing."""
        large = table.node_totals(item, table.leaf_areas(item)) >= 0.5 * self.area
        nodes = np.flatnonzero(large)
        large[nodes] = self.plain_cost.costs(table, nodes + table.node_starts[item]) <= _LOOK_ALIKE
        return large

    @property
    def _pieces(self) -> Sequence[Piece]:
        return self.region.pieces[:_MOST_SAMPLES]

    @cached_property
    def _unpainted_look_alikes(self) -> dict[Piece, Bools]:
        return {
            piece: self._look_alikes(piece.view.table, 0, piece.leaves) for piece in self._pieces
        }

    def _look_alikes(self, table: RegionTable, item: int, known: Bools) -> Bools:
        return table.leaves_under(item, self.look_alike_nodes(table, item), apart_from=known)

    @cached_property
    def _samples(self) -> list[_Sample]:
        samples = []
        for piece in self._pieces:
            inside, outside = (
                piece.exemplar.leaves,
                ~(piece.leaves | self._unpainted_look_alikes[piece]),
            )
            samples.append(_Sample(piece.exemplar.table, 0, inside, inside & False))
            samples.append(_Sample(piece.view.table, 0, outside & False, outside))
        return samples

    @cached_property
    def _typical(self) -> list[Doubles]:
        looks = np.vstack([self.looks(sample.table, sample.item) for sample in self._samples])
        sides = np.hstack([sample.shares() for sample in self._samples])
        return [typical_rows(looks, side, 384) for side in sides]

    @cached_property
    def _linear(self) -> tuple[Doubles, float]:
        features = np.vstack([self._features(each.table, each.item) for each in self._samples])
        inside, outside = np.hstack([sample.shares() for sample in self._samples])
        return fit_ridge([(features, inside, outside)], _RIDGE_PENALTY)

    def _features(self, table: RegionTable, item: int) -> Doubles:
        weights = np.sqrt(self.matching.channel_weights)
        if not self.uses_histograms:
            return 4 * self.looks(table, item)
        histograms = table.features(Colour.name, table.leaf_nodes(item)) * Colour.step
        histograms *= np.resize(weights, histograms.shape[1])
        return np.hstack([histograms, 4 * self.looks(table, item)[:, len(weights) :]])
