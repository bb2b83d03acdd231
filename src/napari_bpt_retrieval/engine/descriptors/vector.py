"""Descriptors that are a short row of bytes, compared by weighted Euclidean distance."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from napari_bpt_retrieval.engine.descriptors.base import GaugedDescriptor, Matching, Specimen
from napari_bpt_retrieval.engine.descriptors.block import in_strips
from napari_bpt_retrieval.engine.descriptors.gauge import Ball, Gauge
from napari_bpt_retrieval.engine.descriptors.structure import Arrays
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.partition import Doubles

_EXAMPLE_WEIGHT = 1.0  # of the painted example, against an accepted hit's 1
_REPULSION = 0.3
_DOUBT = 2.0  # marks' worth of belief that a feature's spread is the descriptor's average


class VectorDescriptor(GaugedDescriptor[Ball]):
    step: ClassVar[float]  # what 1 in a stored byte stands for

    @abstractmethod
    def features(self, scene: Scene) -> Doubles:
        """Return (n_nodes, k) values within 127 steps of 0."""

    def feature_weights(self, matching: Matching) -> Doubles | float:
        """Return what each feature's squared difference counts for."""
        return 1.0

    def describe(self, scene: Scene) -> Arrays:
        return {self.name: in_strips(self.features(scene) / self.step)}

    def probe(self, example: Specimen, marks: Sequence[Specimen], matching: Matching) -> Ball:
        centre = example.typical_features(self.name)
        weights = np.resize(self.feature_weights(matching), len(centre)) * self.step**2
        if marks:
            rows = np.array([mark.features(self.name) for mark in marks])
            centre, emphasis = learn(centre, rows, np.array([mark.grade for mark in marks]))
            weights *= emphasis
        return Ball(centre, weights)

    def gauge(self, probe: Ball, factor: float) -> Gauge:
        return Gauge({self.name: (probe, factor)})


def learn(example: Doubles, rows: Doubles, grades: Doubles) -> tuple[Doubles, Doubles]:
    """Move towards accepted rows, and stress the features on which they agree."""
    liked = np.vstack([example, rows[grades > 0]])
    shares = np.append(_EXAMPLE_WEIGHT, grades[grades > 0])
    centre = np.average(liked, 0, shares)
    emphasis = np.ones_like(centre)
    if len(liked) > 1:
        spread = np.average((liked - centre) ** 2, 0, shares) + 1
        usual = np.average(spread, weights=liked.any(axis=0) + 1e-9)  # not counting a filler
        emphasis = (shares.sum() + _DOUBT) / (shares.sum() * spread / usual + _DOUBT)
    if (grades < 0).any():
        dislike = -grades[grades < 0]
        away = centre - np.average(rows[grades < 0], 0, dislike)
        centre = centre + _REPULSION * dislike.sum() / (dislike.sum() + _DOUBT) * away
    return centre, emphasis
