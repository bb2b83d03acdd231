"""From a distance to a probability."""

import math
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats

COUNTED_FROM = 0.33
"""The probability from which a hit counts.

It lies under one half because no tree holds every object: the wrong hits just above it make up for
the objects that are never offered, and the F1 score is highest there.
"""


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


class Calibration(NamedTuple):
    """A logistic curve that falls with the distance."""

    midpoint: float  # the distance at even odds
    steepness: float  # log-odds for each unit of distance
    counted_from: float = COUNTED_FROM

    def log_odds(self, distances: Doubles) -> Doubles:
        return self.steepness * (self.midpoint - distances)

    def probabilities(self, distances: Doubles) -> Doubles:
        return np.asarray(0.5 + 0.5 * np.tanh(self.log_odds(distances) / 2), np.float64)

    def probability(self, distance: float) -> float:
        return 0.5 + 0.5 * math.tanh(self.steepness * (self.midpoint - distance) / 2)

    def with_gains(self, distances: Any, gains: Any) -> Floats:
        """Raise log-odds; softly, so that the best keep an order and no distance falls under 0."""
        below_best = self.steepness * distances - gains
        return np.asarray(np.logaddexp(0, 2 * below_best) / 2 / self.steepness, np.float32)

    def times(self, factor: float) -> "Calibration":
        """Return the same curve for distances that are all multiplied."""
        return self._replace(midpoint=self.midpoint * factor, steepness=self.steepness / factor)

    @property
    def cutoff(self) -> float:
        """The distance up to which a hit counts as the thing."""
        return max(self.midpoint - logit(self.counted_from) / self.steepness, 0.0)
