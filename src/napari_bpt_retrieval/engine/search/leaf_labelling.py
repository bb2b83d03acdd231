"""Telling object from background on a leaf graph."""

from dataclasses import dataclass

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats, Ints
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.tree import RegionGraph

_ROUNDS = 6


def typical_rows(rows: Doubles, weights: Doubles, count: int) -> Doubles:
    """Return up to `count` rows that stand for all, each with its share as a last column."""
    if weights.sum() == 0:
        return np.zeros((0, rows.shape[1] + 1))
    running = np.cumsum(weights)
    drawn = np.searchsorted(running, (np.arange(count) + 0.5) * running[-1] / count)
    chosen, times = np.unique(drawn, return_counts=True)
    return np.column_stack([rows[chosen], times / count])


def log_density(points: Doubles, typical: Doubles, width: float, floor: float) -> Doubles:
    """Return the log of a heavy-tailed kernel density, which never falls under `floor`."""
    density = np.full(len(points), floor, np.float32)
    by_feature = np.ascontiguousarray(points.T, np.float32)
    _add_density(by_feature, np.ascontiguousarray(typical, np.float32), 0.25 / width**2, density)
    return np.log(density, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class LeafGraph:
    """Leaves that pull on their neighbours, as in a Markov random field."""

    ends: Ints
    pull: Doubles  # (n_edges, 2): how hard each end is pulled towards the other

    @classmethod
    def of(cls, graph: RegionGraph) -> "LeafGraph":
        """Weigh each boundary by its share of a leaf's outline, and less the sharper it is."""
        strength = graph.length * np.exp(-graph.contrast / graph.length)
        pull = strength[:, None] / graph.perimeter()[graph.ends]
        return cls(np.ascontiguousarray(graph.ends, np.int32), np.ascontiguousarray(pull))

    def label(self, odds: Doubles, seed: Bools, smoothness: float) -> Bools:
        """Smooth the log-odds, and return the pieces of object that touch `seed`."""
        kept = np.empty(len(odds), bool)
        _label(np.asarray(odds, np.float64), seed, self.ends, self.pull, float(smoothness), kept)
        return kept


@kernel
def _add_density(points: Floats, typical: Floats, sharpness: float, density: Floats) -> None:
    n_features, n_points = points.shape
    squares = np.zeros(n_points, np.float32)
    for row in range(len(typical)):
        for feature in range(n_features):
            values, centre = points[feature], typical[row, feature]
            for point in range(n_points):
                squares[point] += (values[point] - centre) * (values[point] - centre)
        share = typical[row, n_features]
        for point in range(n_points):
            spread = np.float32(1) + squares[point] * np.float32(sharpness)
            density[point] += share / ((spread * spread) * (spread * spread))
            squares[point] = 0


@kernel
def _label(
    odds: Doubles, seed: Bools, ends: Ints, pull: Doubles, smoothness: float, kept: Bools
) -> None:
    # Mean field: a belief runs from -1 to 1, and is damped so that neighbours do not oscillate.
    belief, field = np.zeros(len(odds)), odds.copy()
    for done in range(_ROUNDS + 1):
        inertia = 0.3 if done else 0.0
        for leaf in range(len(odds)):
            wanted = field[leaf] / np.sqrt(4 + field[leaf] ** 2)
            belief[leaf], field[leaf] = inertia * belief[leaf] + (1 - inertia) * wanted, odds[leaf]
        for edge in range(len(ends)):
            field[ends[edge, 0]] += smoothness * pull[edge, 0] * belief[ends[edge, 1]]
            field[ends[edge, 1]] += smoothness * pull[edge, 1] * belief[ends[edge, 0]]
    for leaf in range(len(odds)):
        kept[leaf] = seed[leaf] and belief[leaf] > 0
    spreading = True
    while spreading:
        spreading = False
        for edge in range(len(ends)):
            one, other = ends[edge, 0], ends[edge, 1]
            if kept[one] != kept[other] and belief[one] > 0 and belief[other] > 0:
                kept[one] = kept[other] = spreading = True
