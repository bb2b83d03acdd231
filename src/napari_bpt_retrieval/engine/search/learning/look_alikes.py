"""Kinds of look-alike: where rejected marks lie, by one descriptor, well clear of the right things.

Each rejected mark draws a line across the way from the right things to itself, and votes against
all that lies beyond. A mark among the right things, as a slip is, votes against next to nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.descriptors.base import FusedMeasure
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance, LinearTerm
from napari_bpt_retrieval.engine.search.settings import FEEDBACK_TERMS, MARKS_TERM

# Chosen in benchmarks/finish.py --habits. A line lies half way, and at least this many of the right
# things' standard deviations from their middle.
_CLEARANCE = 3.5
_LEAST_SPREAD = 0.025  # of the right things, as a share of a descriptor's usual distance


class Lines(NamedTuple):
    """Soft steps in a feature space."""

    space: FeatureSpace
    directions: Doubles  # (features, lines), in standard deviations of the right things
    places: Doubles  # along each direction
    descriptors: Longs  # each line's, by number
    names: list[str]  # of those descriptors

    @classmethod
    def between(cls, space: FeatureSpace, right: Doubles, rejected: Doubles) -> Self:
        """Draw a line for each rejected point and each descriptor. The points are placed ones."""
        middle = np.median(right, axis=0)
        widths = [len(unit) for unit in space.units.values()]
        owners = np.repeat(np.arange(len(widths)), widths)
        # Sizes are left out: right things of another size than the likeliest hits are common.
        kept = [number for number, width in enumerate(widths) if width > 2]
        directions = np.vstack([(rejected - middle) * (owners == number) for number in kept])
        lengths = np.linalg.norm(directions, axis=1)
        directions /= np.maximum(lengths, _LEAST_SPREAD)[:, None]
        spreads = 1.5 * np.median(abs((right - middle) @ directions.T), axis=0)
        spreads = np.sqrt(spreads**2 + _LEAST_SPREAD**2 + 1 / len(right) ** 2)
        directions = directions.T / spreads
        places = middle @ directions + np.maximum(lengths / 2 / spreads, _CLEARANCE)
        numbers = np.repeat(np.arange(len(kept)), len(rejected))
        return cls(space, directions, places, numbers, [list(space.units)[n] for n in kept])

    def votes(self, points: Doubles) -> Doubles:
        """Return (points, descriptors): how many of their lines placed points lie beyond."""
        steps = (1 + np.tanh(points @ self.directions - self.places)) / 2
        return np.asarray(steps @ (self.descriptors[:, None] == np.unique(self.descriptors)))

    def as_distance(self, heights: Doubles) -> FusedDistance:
        """Return the votes over stored features, each times its descriptor's height."""
        steps = []
        for direction, place, number in zip(
            self.directions.T, self.places, self.descriptors, strict=True
        ):
            if heights[number] > 0:
                back, name = self.space.shortfall(-direction, 0 * direction), self.names[number]
                step = LinearTerm({name: back.directions[name]}, back.level - place, is_step=True)
                steps.append((step, float(heights[number])))
        return FusedDistance(linear_terms=steps)


class LookAlikes(FusedMeasure[FusedDistance]):
    """The votes against a node."""

    name, label = MARKS_TERM, FEEDBACK_TERMS[MARKS_TERM]

    def fuse(self, probe: FusedDistance, factor: float) -> FusedDistance:
        steps = [(step, height * factor) for step, height in probe.linear_terms]
        return probe if factor == 1 else FusedDistance(linear_terms=steps)
