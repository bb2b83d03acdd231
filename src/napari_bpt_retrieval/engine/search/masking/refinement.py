"""Mask refinement: a hit's node is a seed, grown and trimmed on its image's leaf graph.

Each leaf gets log-odds of being object, from how it looks and where it lies. Neighbours then pull
on each other across weak boundaries, and the pieces that touch the seed are kept.
"""

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.schema import SEGMENTED
from napari_bpt_retrieval.engine.search.leaf_labelling import LeafGraph, log_density, typical_rows
from napari_bpt_retrieval.engine.search.masking.mask_model import MaskModel

# What each cue adds to a leaf's log-odds.
_IN_SEED, _IN_SEED_WITH_SCORES = 1.5, 0.5
_TRUSTED_SEED = 1.0  # for the seed and against the rest, where trees hold the examples well
_LIKE_SEED = 0.25  # per unit of log density ratio
_FAR = 1.0  # against, per size beyond one size from the seed's middle
_SEED_TOO_SMALL = 0.5  # per unit of log area that the seed lacks
_ON_BORDER = 1.4  # against
_SCORE, _RELATIVE_SCORE = 5.5, 2.0  # the network's evidence: as it is, and against the seed's
_LOOK_BESIDE_SCORES = 0.4
_SMOOTHNESS = 12.0
_EXCLUDED = -50.0


class Refiner:
    """Refines the seeds of one query region in one item."""

    def __init__(self, model: MaskModel, table: RegionTable, item: int) -> None:
        self._model, self._table, self._item = model, table, item
        self._looks, self._areas = model.looks(table, item), table.colour_areas(item)
        graph = table.leaf_graph(item)
        self._graph = LeafGraph.of(graph)
        self._scores = model.scores(table, item)
        self._odds = model.odds(table, item) * (1 if self._scores is None else _LOOK_BESIDE_SCORES)
        self._odds -= _ON_BORDER * (graph.border > 0) + _LIKE_SEED * self._likeness(
            self._areas, 192
        )
        self._look_alikes = model.look_alike_nodes(table, item)

    @property
    def nbytes(self) -> int:
        return 2 * self._looks.nbytes  # the rest together takes less than the looks

    def refine(self, node: int, seed: Bools, free: Bools) -> Bools:
        """Return the leaves of the object that `seed`, the free part of `node`, belongs to."""
        model, table, areas = self._model, self._table, self._areas
        geometry = table.geometry
        area, place = areas @ seed, geometry[node]
        away = np.hypot(*(geometry[table.leaf_nodes(self._item), :2] - place[:2]).T)
        odds = self._odds + _LIKE_SEED * self._likeness(areas * seed, 64)
        odds -= _FAR * np.maximum(away / max(model.size, place[2]) - 1, 0)
        shortfall, trust = np.clip(np.log(model.area / area), -1, 1), _TRUSTED_SEED * model.trust
        bonus = _IN_SEED if self._scores is None else _IN_SEED_WITH_SCORES
        odds += np.where(seed, bonus + trust, _SEED_TOO_SMALL * shortfall - trust)
        if (scores := self._scores) is not None:
            inside, outside = (areas * s @ scores / max(float(areas @ s), 1) for s in (seed, ~seed))
            relative = (scores - outside) / max(float(inside - outside), 0.1)
            odds += _SCORE * np.clip(scores - 0.5, -1, 1)
            odds += _RELATIVE_SCORE * np.clip(relative - 0.5, -1, 1)
        free = free & (areas > 0)
        # Two objects that touch stay two.
        free = seed | (free & ~table.leaves_under(self._item, self._look_alikes, apart_from=seed))
        free &= seed | self._own_side(seed)
        kept = free & self._graph.label(np.where(free, odds, _EXCLUDED), seed, _SMOOTHNESS)
        return kept if areas @ (kept & seed) > 0.1 * area else seed

    def _own_side(self, seed: Bools) -> Bools:
        """Return the segmented object that holds the seed, or else what lies outside all others."""
        table, item = self._table, self._item
        objects = table.of_item(schema.NODE_KIND, item) & SEGMENTED > 0
        others = table.leaves_under(item, objects, apart_from=seed)
        own = table.leaves_under(item, objects, apart_from=others)
        return own if own[seed].all() else ~others

    def _likeness(self, weights: Doubles, count: int) -> Doubles:
        return log_density(self._looks, typical_rows(self._looks, weights, count), 0.06, 1e-3)
