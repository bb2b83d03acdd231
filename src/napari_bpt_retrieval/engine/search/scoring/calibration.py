"""From a distance to a probability."""

import math
from typing import NamedTuple


class Calibration(NamedTuple):
    """A logistic curve that falls with the distance."""

    midpoint: float  # the distance at even odds
    steepness: float  # log-odds for each unit of distance

    def probability(self, distance: float) -> float:
        return 0.5 + 0.5 * math.tanh(self.steepness * (self.midpoint - distance) / 2)

    @property
    def cutoff(self) -> float:
        """The distance up to which a hit counts as the thing."""
        return max(self.midpoint, 0.0)


UNFITTED = Calibration(0.3, 20.0)
