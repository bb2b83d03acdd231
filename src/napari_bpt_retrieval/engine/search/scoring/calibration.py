"""From a distance to a probability, and the Bayesian logistic regression that marks train."""

import math
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles

COUNTED_FROM = 0.3
"""The probability from which a hit counts.

It lies under one half because no tree holds every object: the wrong hits just above it make up for
the objects that are never offered, and the F1 score is highest there.
"""

COUNTED_WITHOUT_MARKS = 0.2
"""The same before there are marks. The worse a ranking is, the lower its best cut lies."""

_NEWTON_STEPS, _DAMPING = 12, 0.7


class Calibration(NamedTuple):
    """A logistic curve that falls with the distance."""

    midpoint: float  # the distance at even odds
    steepness: float  # log-odds for each unit of distance
    counted_from: float = COUNTED_FROM

    def log_odds(self, distances: Doubles) -> Doubles:
        return self.steepness * (self.midpoint - distances)

    def probability(self, distance: float) -> float:
        return 0.5 + 0.5 * math.tanh(self.steepness * (self.midpoint - distance) / 2)

    @property
    def cutoff(self) -> float:
        """The distance up to which a hit counts as the thing."""
        least_odds = math.log(self.counted_from / (1 - self.counted_from))
        return max(self.midpoint - least_odds / self.steepness, 0.0)


def posterior_weights(covariance: Doubles, prior_odds: Doubles, grades: Doubles) -> Doubles:
    """Return α such that `prior_odds + covariance @ α` are the marks' most probable log-odds.

    This is logistic regression with a Gaussian prior on its weights, in the dual form: there are
    far fewer marks than features. A mark counts as much as the size of its grade.
    """
    weights, counts = np.zeros(len(grades)), abs(grades)
    for _ in range(_NEWTON_STEPS):
        chance = 0.5 + 0.5 * np.tanh((prior_odds + covariance @ weights) / 2)
        curvature = np.eye(len(grades)) + (counts * chance * (1 - chance))[:, None] * covariance
        step = np.linalg.solve(curvature, counts * ((grades > 0) - chance) - weights)
        weights += _DAMPING * step / max(1, abs(covariance @ step).max() / 4)
    return weights
