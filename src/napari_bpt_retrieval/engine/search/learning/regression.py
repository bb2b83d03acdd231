"""The Bayesian logistic regression that verdicts train, on top of a distance.

A verdict's log-odds are those that its distance gives it beforehand, but for a shift, a gain for
each term of the distance, and a linear score of further features. Each of these has a Gaussian
prior, so a few verdicts mainly move the shift, and many move everything. A verdict may be a slip,
so none can pull without bounds.
"""

from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration

SLIP = 0.06  # the chance that a verdict is the opposite of the truth

# The priors' standard deviations, chosen for the F1 after 30 verdicts in benchmarks/jobs.py.
_SHIFT = 2.2  # in log-odds
SLOPE = 0.4  # of the logarithm of a gain that all terms share
TERM_GAIN = 0.7  # of the logarithm of one term's own gain

_LARGEST_LOG_GAIN = 4.0
_STEPS, _TOLERANCE = 60, 1e-7


class Verdicts(NamedTuple):
    """What is known of some objects."""

    targets: Doubles  # the chance that each is the thing; 0 or 1 for a mark
    weights: Doubles
    slips: Doubles | float = SLIP
    offsets: Doubles | float = 0.0  # added to their log-odds


class Solution(NamedTuple):
    """Log-odds are `level - steepness * terms @ gains + features @ scores - penalties @ sizes`."""

    level: float
    gains: Doubles
    scores: Doubles
    sizes: Doubles


def regress(
    prior: Calibration,
    verdicts: Verdicts,
    terms: Doubles,
    gain_spreads: Doubles | float = 0.0,
    slope_spread: float = SLOPE,
    features: Doubles | None = None,
    penalties: Doubles | None = None,
) -> Solution:
    """Return the most probable solution. The arrays have a row for each verdict.

    The scores of `features` have a prior of unit variance. So have the sizes of `penalties`, which
    are never negative. `prior` holds at the verdicts' mean terms.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    targets, weights, slips, offsets = verdicts
    features, penalties = (terms[:, :0] if each is None else each for each in (features, penalties))
    mean_terms, mean_features = (np.average(each, 0, weights) for each in (terms, features))
    usual = prior.steepness * (prior.midpoint - mean_terms.sum())
    terms, features = prior.steepness * (terms - mean_terms), features - mean_features
    ends = np.cumsum([1, 1, terms.shape[1], features.shape[1], penalties.shape[1]])

    def unpack(values: Doubles) -> Solution:
        shift, slope, own, scores, sizes = np.split(values, ends[:-1])
        logs = np.minimum(slope_spread * slope + gain_spreads * own, _LARGEST_LOG_GAIN)
        return Solution(usual + _SHIFT * float(shift[0]), np.exp(logs), scores, sizes)

    def loss(values: Doubles) -> tuple[float, Doubles]:
        level, gains, scores, sizes = unpack(values)
        chances = expit(level + offsets - terms @ gains + features @ scores - penalties @ sizes)
        yes = np.clip(slips + (1 - 2 * slips) * chances, 1e-12, 1 - 1e-12)
        surprise = -weights @ (targets * np.log(yes) + (1 - targets) * np.log1p(-yes))
        errors = weights * (yes - targets) / (yes * (1 - yes))
        errors *= (1 - 2 * slips) * chances * (1 - chances)
        by_gain = -(errors @ terms) * gains
        shared = _SHIFT * errors.sum(), slope_spread * by_gain.sum()
        slopes = shared, gain_spreads * by_gain, errors @ features, -errors @ penalties
        return surprise + values @ values / 2, values + np.concatenate(slopes)

    bounds = [(None, None)] * ends[-2] + [(0, None)] * penalties.shape[1]
    options = {"maxiter": _STEPS, "ftol": _TOLERANCE}
    found = unpack(minimize(loss, np.zeros(ends[-1]), jac=True, bounds=bounds, options=options).x)
    level = found.level + prior.steepness * mean_terms @ found.gains - mean_features @ found.scores
    return found._replace(level=float(level))


def calibrate(prior: Calibration, verdicts: Verdicts, distances: Doubles) -> Calibration:
    """Return the curve that verdicts at these distances make of `prior`."""
    found = regress(prior, verdicts, distances[:, None])
    steepness = prior.steepness * float(found.gains[0])
    return Calibration(found.level / steepness, steepness)
