"""What a query region's examples teach about object and background."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats
from napari_bpt_retrieval.engine.descriptors import Matching
from napari_bpt_retrieval.engine.descriptors.colour import Colour
from napari_bpt_retrieval.engine.descriptors.structure import LOOK_STEP, look_channels
from napari_bpt_retrieval.engine.scanner import embeddings
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.leaf_labelling import log_density, typical_rows
from napari_bpt_retrieval.engine.search.masking.ridge import fit_ridge
from napari_bpt_retrieval.engine.search.query.reader import Piece, Region
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionCost
from napari_bpt_retrieval.engine.tree.partition import linked_groups

_MOST_SAMPLES = 8  # painted examples
_LOOK_ALIKE = 0.36  # the cost under which a node is another one of the thing
_CROWD = 4.0  # the area of alike leaves over the example's, from which its image is a crowded field
_NETWORK_PENALTY = 0.003
_SAME_KIND = 0.5  # of the way from the background's likeness to the object's own
_LINEAR_WEIGHT, _RIDGE_PENALTY = 2.0, 0.01
_DENSITIES = ((0.6, 0.06, 1e-3), (0.2, 0.03, 1e-4))  # weight, kernel width and floor


class _LabelledLeaves(NamedTuple):
    """The leaves of an item that are object, and those that are background."""

    table: RegionTable
    item: int
    inside: Bools
    outside: Bools

    def shares(self) -> list[Doubles]:
        """Return each leaf's share of the object, and of the background."""
        areas = self.table.colour_areas(self.item)
        return [areas * side / max(float(areas @ side), 1) for side in (self.inside, self.outside)]


@dataclass(frozen=True, eq=False)
class MaskModel:
    """Tells one query region's leaves from their background, by its painted examples."""

    region: Region
    plain_cost: RegionCost  # at fixed weights, so that masks stay the same as sliders move
    matching: Matching
    uses_histograms: bool  # whether the method stores `Colour`
    uses_network: bool

    @cached_property
    def area(self) -> float:
        """The examples' usual area, in working pixels."""
        return float(np.median([piece.mask.sum() for piece in self._pieces]))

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
        crowds = [
            p.view.table.colour_areas(0) @ ((self.odds(p.view.table, 0) > 0) & ~p.leaves)
            for p in self._pieces
        ]
        return bool(max(crowds) >= _CROWD * self.area)

    def looks(self, table: RegionTable, item: int) -> Doubles:
        weights = np.sqrt(self.matching.channel_weights)[look_channels(self.matching.signed)]
        looks = table.of_item(schema.LEAF_LOOK, item) * (LOOK_STEP * weights)
        n_others = table.tree_starts(item)[-1] - len(looks)  # a mask tree's leaves take no part
        return np.asarray(np.pad(looks, ((0, n_others), (0, 0))), np.float64)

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
        """Return what the network says of an item's leaves: 0 is background, and 1 object."""
        if not self.uses_network:
            return None
        direction, offset = self._network_score
        return np.asarray(_leaf_embeddings(table, item) @ direction + offset, np.float64)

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
    def _samples(self) -> list[_LabelledLeaves]:
        samples = []
        for piece in self._pieces:
            inside = piece.exemplar.leaves
            outside = ~(piece.leaves | self._unpainted_look_alikes[piece])
            samples.append(_LabelledLeaves(*piece.exemplar.place, inside, inside & False))
            samples.append(_LabelledLeaves(piece.view.table, 0, outside & False, outside))
        return samples

    @cached_property
    def _network_score(self) -> tuple[Doubles, float]:
        samples = []
        for piece in self._pieces:
            table, own = piece.view.table, piece.leaves
            features, areas = _leaf_embeddings(table, 0), table.colour_areas(0)
            inside = piece.cover * (areas > 0)
            outside = areas * ~(own | _same_kind(table, features, own, inside))
            samples.append((features, inside / inside.sum(), outside / max(outside.sum(), 1)))
        return fit_ridge(samples, _NETWORK_PENALTY)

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


def _leaf_embeddings(table: RegionTable, item: int) -> Floats:
    return embeddings.decode(embeddings.leaf_codes(table, item))


def _same_kind(table: RegionTable, features: Floats, own: Bools, cover: Doubles) -> Bools:
    """Return the leaves that the network finds like the paint, in groups apart from it."""
    likeness, others = features @ (cover @ features), table.colour_areas(0) * ~own
    inside, outside = (each @ likeness / max(float(each.sum()), 1) for each in (cover, others))
    alike = own | (likeness > outside + _SAME_KIND * (inside - outside))
    ends = table.leaf_graph(0).ends
    groups = linked_groups(ends[alike[ends].all(axis=1)], len(own))
    return np.asarray(alike & ~np.isin(groups, groups[own]))
