"""What sets the query apart from the collection's ordinary regions, over several descriptors.

It is the linear discriminant between the query and a sample of nodes. Features that vary together,
such as a region's colour and its surroundings' under a change of light, count for little.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Longs
from napari_bpt_retrieval.engine.descriptors.base import Exemplar, FusedDescriptor, Matching
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor, learn
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance, LinearTerm
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.tree import Scene

_MOST_AXES = 64  # of the sample's spread; with many channels the others lie under the penalty
_PENALTY, _LEAST_PENALTY = 0.05, 1e-3  # of the features' mean variance, and for a uniform sample
_USUAL_MAHALANOBIS, _MOST_MAHALANOBIS = 6.0, 12.0  # in standard deviations
_FADED = 0.25  # of a part's usual weight: under that, it fades out of this descriptor too


@dataclass(frozen=True)
class Distinctness(FusedDescriptor[LinearTerm]):
    """How far a node falls short of the query, on the way from the ordinary to the query."""

    name, label = "distinctness", "Distinctness"
    tooltip = "Whether a region differs from most others in the way that the query does."
    fixed_scale = 1.0
    gain_in_layout = 0.7

    parts: tuple[VectorDescriptor, ...] = ()

    def describe(self, scene: Scene) -> Arrays:
        return {}

    def statistics(self, table: RegionTable, nodes: Longs) -> Doubles:
        """Return the nodes' mean, then the main axes of their spread, each as long as its σ."""
        rows = np.hstack([table.features(part.name, nodes) * _unit(part) for part in self.parts])
        mean = rows.sum(axis=0) / max(len(rows), 1)
        variances, axes = np.linalg.eigh((rows - mean).T @ (rows - mean) / max(len(rows), 1))
        return np.vstack([mean, (axes * np.sqrt(np.maximum(variances, 0))).T[-_MOST_AXES:]])

    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> LinearTerm:
        own = [example.typical_features(part.name) for part in self.parts]
        widths, centre = [len(features) for features in own], np.concatenate(own)
        units = np.repeat([_unit(part) for part in self.parts], widths)
        statistics = matching.statistics[self.name]
        mean, axes = statistics[0], statistics[1:]
        if marks:
            rows = np.array([np.hstack([m.features(p.name) for p in self.parts]) for m in marks])
            centre = learn(centre, rows, np.array([mark.grade for mark in marks]))[0]
        gains = self._gains(matching, widths)
        axes, apart = axes * gains, (centre * units - mean) * gains
        penalty = max(_PENALTY * (axes**2).sum() / np.count_nonzero(gains), _LEAST_PENALTY)
        # The inverse of the covariance, by Woodbury's identity.
        shared = np.linalg.solve(axes @ axes.T + penalty * np.eye(len(axes)), axes @ apart)
        direction = (apart - shared @ axes) / penalty
        mahalanobis = np.sqrt(max(direction @ apart, 1e-12))
        direction *= gains * units * min(mahalanobis, _MOST_MAHALANOBIS) / _USUAL_MAHALANOBIS
        direction /= mahalanobis**2
        pieces = np.split(direction, np.cumsum(widths)[:-1])
        names = [part.name for part in self.parts]
        return LinearTerm(dict(zip(names, pieces, strict=True)), float(direction @ centre))

    def fused(self, probe: LinearTerm, factor: float) -> FusedDistance:
        return FusedDistance(linear=(probe, factor))

    def _gains(self, matching: Matching, widths: Sequence[int]) -> Doubles:
        """Leave out the parts and channels that the user has turned off, unless that is all."""
        shares = np.array([matching.weights.get(part.name, 1) / part.weight for part in self.parts])
        shares = np.minimum(shares / (_FADED * shares.max()), 1) if shares.any() else shares + 1
        gains = [
            share * np.resize(part.feature_weights(matching), width)
            for part, width, share in zip(self.parts, widths, shares, strict=True)
        ]
        return np.asarray(np.sqrt(np.concatenate(gains)), np.float64)


def _unit(part: VectorDescriptor) -> float:
    """Return what 1 in a stored byte counts for, so that all parts spread about alike."""
    return part.step / (part.fixed_scale or part.smallest_scale)
