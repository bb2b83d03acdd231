"""From a distance to a probability."""

import math
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles

COUNTED_FROM = 0.33
"""The probability from which a hit counts.

It lies under one half because no tree holds every object: the wrong hits just above it make up for
the objects that are never offered, and the F1 score is highest there.
"""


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

    @property
    def cutoff(self) -> float:
        """The distance up to which a hit counts as the thing."""
        least_odds = math.log(self.counted_from / (1 - self.counted_from))
        return max(self.midpoint - least_odds / self.steepness, 0.0)
