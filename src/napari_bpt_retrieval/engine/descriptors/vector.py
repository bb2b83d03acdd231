"""Descriptors that are a short row of bytes, compared by weighted Euclidean distance."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from napari_bpt_retrieval.engine.arrays import Arrays, Doubles
from napari_bpt_retrieval.engine.descriptors.base import Exemplar, FusedDescriptor, Matching
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance, WeightedL2
from napari_bpt_retrieval.engine.scanner.table import in_strips
from napari_bpt_retrieval.engine.tree import Scene

_EXAMPLE_WEIGHT = 1.0  # of the painted example, against an accepted hit's 1
_REPULSION = 0.3
_PRIOR_COUNT = 2.0  # marks' worth of belief that a feature's spread is the descriptor's average


class VectorDescriptor(FusedDescriptor[WeightedL2]):
    step: ClassVar[float]  # what 1 in a stored byte stands for

    @abstractmethod
    def features(self, scene: Scene) -> Doubles:
        """Return (n_nodes, k) values within 127 steps of 0."""

    def feature_weights(self, matching: Matching) -> Doubles | float:
        """Return what each feature's squared difference counts for."""
        return 1.0

    def describe(self, scene: Scene) -> Arrays:
        return {self.name: in_strips(self.features(scene) / self.step)}

    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> WeightedL2:
        centre = example.typical_features(self.name)
        weights = np.resize(self.feature_weights(matching), len(centre)) * self.step**2
        if marks:
            rows = np.array([mark.features(self.name) for mark in marks])
            centre, emphasis = learn(centre, rows, np.array([mark.grade for mark in marks]))
            weights *= emphasis
        return WeightedL2(centre, weights)

    def fused(self, probe: WeightedL2, factor: float) -> FusedDistance:
        return FusedDistance({self.name: (probe, factor)})


def learn(example: Doubles, rows: Doubles, grades: Doubles) -> tuple[Doubles, Doubles]:
    """Move towards accepted rows, and stress the features on which they agree."""
    liked = np.vstack([example, rows[grades > 0]])
    shares = np.append(_EXAMPLE_WEIGHT, grades[grades > 0])
    centre = np.average(liked, 0, shares)
    emphasis = np.ones_like(centre)
    if len(liked) > 1:
        spread = np.average((liked - centre) ** 2, 0, shares) + 1
        usual = np.average(spread, weights=liked.any(axis=0) + 1e-9)  # not counting a filler
        emphasis = (shares.sum() + _PRIOR_COUNT) / (shares.sum() * spread / usual + _PRIOR_COUNT)
    if (grades < 0).any():
        dislike = -grades[grades < 0]
        away = centre - np.average(rows[grades < 0], 0, dislike)
        centre = centre + _REPULSION * dislike.sum() / (dislike.sum() + _PRIOR_COUNT) * away
    return centre, emphasis
