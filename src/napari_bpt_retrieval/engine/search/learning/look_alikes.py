"""Kinds of look-alike: where rejected marks lie, by one descriptor, well clear of the right things.

Each rejected mark draws a line across the way from the right things to itself, and votes against
all that lies beyond. A mark among the right things, as a slip is, votes against next to nothing.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors.base import Exemplar, Measure, features_of
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.settings import FEEDBACK_TERMS, MARKS_TERM

# Chosen in benchmarks/finish.py --habits. A line lies half way, and at least this many of the right
# things' standard deviations from their middle.
_CLEARANCE = 3.5
_LEAST_SPREAD = 0.025  # of the right things, as a share of a descriptor's usual distance
_BATCH = 8192  # nodes


class Lines(NamedTuple):
    """Soft steps in a feature space."""

    space: FeatureSpace
    directions: Doubles  # (features, lines), in standard deviations of the right things
    places: Doubles  # along each direction
    descriptors: Longs  # each line's, by number
    heights: Doubles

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
        return cls(space, directions, places, numbers, np.ones(len(numbers)))

    def votes(self, points: Doubles) -> Doubles:
        """Return (points, descriptors): the sums of the steps' heights at placed points."""
        steps = self.heights * (1 + np.tanh(points @ self.directions - self.places)) / 2
        return np.asarray(steps @ (self.descriptors[:, None] == np.unique(self.descriptors)))

    def times(self, factors: Doubles) -> "Lines":
        """Return the lines with each descriptor's heights multiplied, and without those at 0."""
        heights = self.heights * factors[self.descriptors]
        kept = heights > 0
        own = self.directions[:, kept], self.places[kept], self.descriptors[kept], heights[kept]
        return Lines(self.space, *own)


class LookAlikes(Measure[Lines]):
    """The votes against a node."""

    name, label = MARKS_TERM, FEEDBACK_TERMS[MARKS_TERM]

    def distances(self, probe: Lines, table: RegionTable, nodes: Longs) -> Floats:
        found = [
            _total(probe, {name: table.features(name, batch) for name in probe.space.units})
            for batch in np.split(nodes, range(_BATCH, len(nodes), _BATCH))
        ]
        return np.concatenate(found, dtype=np.float32)

    def distances_to(self, probe: Lines, exemplars: Sequence[Exemplar]) -> Doubles:
        return _total(probe, features_of(exemplars, probe.space.units))


def _total(lines: Lines, features: Mapping[str, Doubles]) -> Doubles:
    return np.asarray(lines.votes(lines.space.place(features)).sum(axis=1), np.float64)
