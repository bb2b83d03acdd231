"""The terms of a distance that only a whole volume has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration

BASELINE = "baseline"
TERMS = ("volume", "depth", "clarity")

_WEIGHTS = np.array([1.5, 4.0, 4.0])  # log-odds for each unit of a departure, before marks
_TOLERANCE = 0.4  # of a logarithm: objects of one kind differ by this much, at little cost
_LARGEST_DEPARTURE = 3.0
_CUT_OFF = 0.3  # how much it counts that a volume is too small, if the stack's faces cut it
_ALLOWANCE = 2.0  # log-odds: what the terms come to for a usual object of the right kind


class Measures(NamedTuple):
    """A volume's size and quality. Lengths are in the collection's usual pixels."""

    log_volume: float
    log_depth: float  # with its tips counting for little
    log_clarity: float  # the step from its shell to its inside, over the spread within each
    is_cut: float  # 1 if it touches a face of its stack, so that it may be larger than it shows


@dataclass(frozen=True, eq=False)
class VolumeTerms:
    """What one class expects of a volume, and how many log-odds each departure from that costs."""

    usual: Measures | None  # None while nothing shows how deep the thing is
    weights: Doubles
    allowance: float  # log-odds that every volume gets back, so that flat hits' cut-off suits it

    @classmethod
    def like(cls, right: Sequence[Measures]) -> "VolumeTerms":
        """Return the terms before any answers, given the volumes that are known to be right."""
        right = [each for each in right if not each.is_cut] or right
        usual = Measures(*np.mean(right, axis=0).tolist()) if right else None
        return cls(usual, _WEIGHTS, _ALLOWANCE * bool(right))

    def times(self, share: float) -> "VolumeTerms":
        return replace(self, weights=self.weights * share, allowance=self.allowance * share)

    def departures(self, measures: Measures) -> Doubles:
        """Return the log-odds that each of `TERMS` takes from a volume. None is below 0."""
        if (usual := self.usual) is None:
            return np.zeros(len(TERMS))

        def in_size(difference: float) -> float:
            share = _CUT_OFF if measures.is_cut and difference < 0 else 1
            return share * (float(np.hypot(difference, _TOLERANCE)) - _TOLERANCE)

        departures = [
            in_size(measures.log_volume - usual.log_volume),
            in_size(measures.log_depth - usual.log_depth),
            usual.log_clarity - measures.log_clarity,
        ]
        return np.asarray(self.weights * np.clip(departures, 0, _LARGEST_DEPARTURE), np.float64)

    def of(self, measures: Measures, seed_cost: float, curve: Calibration) -> dict[str, float]:
        """Return what a volume costs beyond the section that it was found by."""
        whole = (self.departures(measures) / curve.steepness).tolist()
        terms = dict(zip(TERMS, whole, strict=True))
        total = seed_cost + sum(terms.values())
        return terms | {BASELINE: self.least_cost(total, curve) - total}

    def least_cost(self, seed_cost: float, curve: Calibration) -> float:
        """Return the least that a volume with such a seed can cost."""
        return float(curve.with_gains(seed_cost, self.allowance))
