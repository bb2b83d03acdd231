"""What sets the query apart from the ordinary regions of its own image, over several descriptors.

It is the linear discriminant between the query and those regions. Features that vary together,
such as a region's colour and its surroundings' under a change of light, count for little.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.descriptors.base import (
    Descriptor,
    Exemplar,
    FusedMeasure,
    Matching,
    move_query,
)
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace, spread_of
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance, LinearTerm
from napari_bpt_retrieval.engine.scanner.table import RegionTable

_LEAST_VARIANCE = 0.03  # of a feature: about a quarter of what it is in most images
_USUAL_MAHALANOBIS, _MOST_MAHALANOBIS = 6.0, 12.0  # the query's distance from the sample's mean
_FADED = 0.25  # of a part's usual weight: under that, it fades out of this descriptor too


@dataclass(frozen=True)
class Distinctness(FusedMeasure[LinearTerm], Descriptor[LinearTerm]):
    """How far a node falls short of the query, on the way from the ordinary to the query."""

    name, label = "distinctness", "Distinctness"
    tooltip = "Whether a region differs from its image's others in the way that the query does."
    usual_distance = 1.0
    gain_in_layout, gain_if_large = 0.7, 0.8

    parts: tuple[VectorDescriptor, ...] = ()

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)

    def statistics(self, table: RegionTable, nodes: Longs) -> Doubles:
        return spread_of(np.hstack([table.features(p.name, nodes) * _unit(p) for p in self.parts]))

    def feature_spaces(self, matching: Matching) -> list[FeatureSpace]:
        """Leave out the parts and channels that the user has turned off."""
        shares = np.array([matching.weights.get(p.name, p.weight) / p.weight for p in self.parts])
        if not shares.any():  # it is the only descriptor in use, so only a lock leaves a part out
            shares = np.array([float(part.name not in matching.locked) for part in self.parts])
        if not shares.any():
            return []
        shares, units, gains = np.minimum(shares / (_FADED * shares.max()), 1), {}, []
        for part, share in zip(self.parts, shares, strict=True):
            width = matching.widths[part.name]
            units[part.name] = np.full(width, _unit(part))
            gains.append(share * np.resize(part.feature_weights(matching), width))
        spread = matching.statistics[self.name]
        return [FeatureSpace(units, spread, _LEAST_VARIANCE, np.sqrt(np.concatenate(gains)))]

    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> LinearTerm:
        for space in self.feature_spaces(matching):
            centre = space.place({name: move_query(example, marks, name) for name in space.units})
            direction = space.whiten(space.whiten(centre))
            mahalanobis = np.sqrt(max(float(direction @ centre), 1e-12))
            gain = min(mahalanobis, _MOST_MAHALANOBIS) / _USUAL_MAHALANOBIS / mahalanobis**2
            return space.shortfall(gain * direction, centre)
        return LinearTerm({}, 0.0)

    def fuse(self, probe: LinearTerm, factor: float) -> FusedDistance:
        return FusedDistance(linear_terms=[(probe, factor)])


def _unit(part: VectorDescriptor) -> float:
    """Return what 1 in a stored byte counts for, so that all parts spread about alike."""
    return part.step / (part.usual_distance or 1)
