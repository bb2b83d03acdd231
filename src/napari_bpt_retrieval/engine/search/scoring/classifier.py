"""The small classifier that marks train, on top of the fitted distance.

A mark's log-odds are those that its distance gives it beforehand, plus a shift, plus a change of
slope, plus a linear score in each feature space. Each of these has a Gaussian prior, so a few marks
move mainly the shift, and many marks move everything.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Exemplar
from napari_bpt_retrieval.engine.descriptors.base import features_of
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace
from napari_bpt_retrieval.engine.scanner.fused import LinearTerm
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration, posterior_weights

# The priors' standard deviations, chosen for the F1 after 30 marks in benchmarks/jobs.py.
_SHIFT = 2.2  # in log-odds
_SLOPE = 0.6  # as a share of the slope
_TERM_WEIGHT = 0.4  # as a share of a descriptor's weight
_LINEAR_SCORE = 0.9  # in log-odds, over the collection
_SHRINKAGE = 1.0  # of a feature space's covariance
_FLATTEST = 0.3  # as a share of the slope; probability must go on falling with distance


@dataclass(frozen=True, eq=False)
class LinearPart:
    """The marks in one feature space of one query region."""

    region: int
    space: FeatureSpace
    centre: Doubles  # of the marks
    points: Doubles  # (marks, features), from the centre; 0 where the region is missing
    gain: float

    @classmethod
    def of(
        cls, region: int, n_regions: int, space: FeatureSpace, marks: Sequence[Exemplar | None]
    ) -> "LinearPart":
        present = [each is not None for each in marks]
        placed = space.place(features_of([each for each in marks if each], space.units))
        points = np.zeros((len(marks), placed.shape[1]))
        points[present] = placed - placed.mean(axis=0)
        gain = _LINEAR_SCORE**2 / n_regions / max(space.whitened_variance(_SHRINKAGE), 1)
        return cls(region, space, placed.mean(axis=0), points, gain)

    def directions(self, weights: Doubles) -> Doubles:
        return self.gain * self.space.whitened(weights @ self.points, _SHRINKAGE)


@dataclass(frozen=True, eq=False)
class Classifier:
    """What the marks have taught, in the units of the distance."""

    calibration: Calibration
    terms: Sequence[tuple[int, LinearTerm]]  # to add to the distance, with each one's region
    missing_costs: Doubles  # by region: what those terms come to for a mark that is usual
    weight_gains: Doubles  # what each descriptor's weight should be multiplied by


def train(
    prior: Calibration,
    distances: Doubles,
    grades: Doubles,
    n_regions: int,
    parts: Sequence[LinearPart] = (),
    descriptor_terms: Doubles | None = None,
) -> Classifier:
    """Fit the marks, which lie at `distances` from a query that has not moved towards them.

    If `descriptor_terms`, (marks, k), are given, their weights are learned too.
    """
    odds = prior.log_odds(distances)
    apart = odds - odds.mean()
    terms = np.zeros((len(grades), 0)) if descriptor_terms is None else descriptor_terms
    # The example, whose terms are 0, counts towards the mean, so that one mark moves the weights.
    terms = prior.steepness * (terms.sum(axis=0) / (len(terms) + 1) - terms)
    covariance = _SHIFT**2 + _SLOPE**2 * np.outer(apart, apart) + _TERM_WEIGHT**2 * terms @ terms.T
    for part in parts:
        covariance += part.directions(np.eye(len(grades))) @ part.points.T
    weights = posterior_weights(covariance, odds, grades)

    slope = max(1 + _SLOPE**2 * float(apart @ weights), _FLATTEST)
    steepness = slope * prior.steepness
    midpoint = distances.mean() + (odds.mean() + _SHIFT**2 * weights.sum()) / steepness
    linear_terms, missing_costs = [], np.zeros(n_regions)
    for part in parts:
        # A term may not be negative, so it measures the shortfall from the best-scoring mark.
        direction = part.directions(weights) / steepness
        best = part.points[np.argmax(part.points @ direction)]
        linear_terms.append((part.region, part.space.shortfall(direction, part.centre + best)))
        missing_costs[part.region] += best @ direction
    calibration = Calibration(float(midpoint + missing_costs.sum()), steepness)
    gains = np.exp(_TERM_WEIGHT**2 * weights @ terms / slope)
    return Classifier(calibration, linear_terms, missing_costs, gains)
