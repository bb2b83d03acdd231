"""A volume's distance: that of its sections, and terms for what it is like as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.search.learning.regression import TERM_GAIN, Verdicts, regress
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.volumes.measuring import Measures

OTHER_SLICES, BASELINE = "other slices", "baseline"
TERMS = ("volume", "depth", "steadiness", "clarity")

_WEIGHTS = np.array([1.5, 4.0, 10.0, 4.0])  # log-odds for each unit of a departure, before marks
_TOLERANCE = 0.4  # of a logarithm: objects of one kind differ by this much, at little cost
_LARGEST_DEPARTURE = 3.0
_CUT_OFF = 0.3  # how much it counts that a volume is too small, if the stack's faces cut it
_ALLOWANCE = 2.5  # log-odds: what the terms come to for a usual object of the right kind


@dataclass(frozen=True, eq=False)
class VolumeScorer:
    """What one class expects of a volume, and how much each departure from that counts."""

    usual: Measures | None  # None while nothing shows how deep the thing is
    weights: Doubles  # in units of the distance
    calibration: Calibration
    # Where stacks and flat images are searched together, one cut-off has to suit both. These are
    # added to every flat hit's distance, and to every volume's. One of them is 0.
    flat_baseline: float = 0.0
    baseline: float = 0.0

    def beside(self, flat: Calibration) -> "VolumeScorer":
        """Return the scorer for a collection whose flat images are to count as `flat` says."""
        gap = self.calibration.cutoff - flat.cutoff
        raised = self.calibration._replace(midpoint=self.calibration.midpoint + max(-gap, 0))
        return replace(self, calibration=raised, flat_baseline=max(gap, 0), baseline=max(-gap, 0))

    def terms(self, measures: Measures) -> Doubles:
        """Return what each of `TERMS` adds to a volume's distance. None is below 0."""
        return self.weights * _departures(measures, self.usual)


def fit_volume_scorer(
    flat: Calibration,
    liked: Sequence[Measures],
    asked: Sequence[Measures],
    costs: Doubles,
    grades: Doubles,
) -> VolumeScorer:
    """Fit the volumes that are right, and the answers, whose sections have the flat `costs`."""
    liked = [each for each in liked if not each.is_cut] or liked
    usual = Measures(*np.mean(liked, axis=0).tolist()) if liked else None
    weights = _WEIGHTS / flat.steepness
    prior = flat._replace(midpoint=flat.midpoint + bool(liked) * _ALLOWANCE / flat.steepness)
    if not asked:
        return VolumeScorer(usual, weights, prior)
    terms = np.column_stack([costs, [weights * _departures(each, usual) for each in asked]])
    spreads = np.append(0, np.full(len(TERMS), TERM_GAIN))
    found = regress(prior, Verdicts(np.heaviside(grades, 0), abs(grades)), terms, spreads)
    steepness = prior.steepness * float(found.gains[0])
    calibration = prior._replace(midpoint=found.level / steepness, steepness=steepness)
    return VolumeScorer(usual, weights * found.gains[1:] / found.gains[0], calibration)


def _departures(measures: Measures, usual: Measures | None) -> Doubles:
    if usual is None:
        return np.zeros(len(TERMS))

    def in_size(difference: float) -> float:
        share = _CUT_OFF if measures.is_cut and difference < 0 else 1
        return share * (float(np.hypot(difference, _TOLERANCE)) - _TOLERANCE)

    departures = [
        in_size(measures.log_volume - usual.log_volume),
        in_size(measures.log_depth - usual.log_depth),
        usual.steadiness - measures.steadiness,
        usual.log_clarity - measures.log_clarity,
    ]
    return np.asarray(np.clip(departures, 0, _LARGEST_DEPARTURE), np.float64)
