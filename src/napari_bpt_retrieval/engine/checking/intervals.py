"""The estimators: from a sample of checked frames to totals and shares, with 95% intervals.

The total is a difference estimator for frames that are drawn one by one, with unequal chances and
without replacement (Des Raj, 1956). As in DISCount (Perez, Maji and Sheldon, 2024), the detector
both guides the drawing and serves as a control variate, so a better detector gives a narrower
interval, and a poor one gives a wide but still honest one.
"""

import math
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles

FEWEST_FRAMES = 3
_CONFIDENCE, _NORMAL_QUANTILE = 0.95, 1.96
# A few frames may all miss a rare kind of error. So the variance is never taken to be less than
# that of this many objects' being wrong in the sample, which has been chosen by simulation.
_UNSEEN_ERRORS = 2.0
# So that a few frames give no wild slope, the ratio counts as much as one frame whose squared
# distance from the mean count is this share of that count's square.
_SLOPE_PRIOR = 0.2
_FITTED = 1.5  # degrees of freedom: the mean, and about half of the slope


class FrameSample(NamedTuple):
    """Checked frames, in the order in which they were drawn."""

    chances: Doubles  # of each, among the places that were not checked then
    usual_chances: Doubles  # the same, as it was to be expected before the draw
    true: Doubles  # objects
    found: Doubles  # by a search that had not learned from the frame
    right: Doubles  # the true objects that it found


class Interval(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def estimate_total(
    sample: FrameSample, found_elsewhere: float, n_members: int | None = None
) -> Interval:
    """Estimate the objects outside all checked frames, where the search finds `found_elsewhere`.

    For a group of images, `n_members` of the frames lie in it, and the others' counts are 0.
    """
    chances, usual_chances, true, found, _ = sample
    # A draw among fewer, larger frames tells more. The weight must not depend on the frame drawn.
    weights = usual_chances / _track_unchecked(chances)[:-1]
    weights /= weights.sum()
    slope = _fit_slope(found / chances, true / chances, weights * len(weights))
    residuals = true - slope * found
    # Each draw estimates the residuals' sum over what was unchecked then, less those seen since.
    estimates = residuals / chances - np.cumsum(residuals[::-1])[::-1]
    mean, count = float(weights @ estimates), len(chances)
    variance = weights**2 @ (estimates - mean) ** 2 * count / (count - _FITTED)
    one_error = np.mean(np.square(weights / chances)) * _track_unchecked(chances)[-1]
    variance += _UNSEEN_ERRORS * one_error
    total = max(slope * found_elsewhere + mean, 0.0)
    # On the scale of square roots, since counts are skewed upwards.
    error = _find_quantile(n_members or count) * math.sqrt(variance)
    root = math.sqrt(max(total, error / 2))
    reach = error / 2 / root
    return Interval(
        total, max(total - error + min(reach, root) ** 2, 0.0), total + error + reach**2
    )


def add_scale_error(total: Interval, error: float) -> Interval:
    """Widen an interval for a factor that is known only to some relative standard error."""
    further = _NORMAL_QUANTILE * error * total.value
    below, above = (math.hypot(end - total.value, further) for end in total[1:])
    return Interval(total.value, max(total.value - below, 0.0), total.value + above)


def _fit_slope(found: Doubles, true: Doubles, weights: Doubles) -> float:
    """Regress the frames' true counts on those found. Where they say little, take their ratio."""
    if not true.any():
        return float(not found.any())
    ratio = weights @ true / (weights @ (found + abs(true - found) / 2))
    apart = found - np.average(found, weights=weights)
    prior = _SLOPE_PRIOR * np.average(true, weights=weights) ** 2
    return max(float((weights * apart @ true + prior * ratio) / (weights @ apart**2 + prior)), 0)


def estimate_ratio(parts: Doubles, wholes: Doubles, chances: Doubles) -> Interval:
    """Estimate the ratio of two totals, which lies from 0 to 1, with Wilson's interval.

    Objects of one frame are alike, so the sample counts for as many as its spread allows (Kish).
    """
    weights, count = 1 / chances, len(chances)
    if not wholes.any():
        return Interval(math.nan, 0.0, 1.0)
    total = float(wholes @ weights)
    ratio = min(float(parts @ weights / total), 1.0)
    variance = np.square(weights * (parts - ratio * wholes)).sum() / total**2 * count / (count - 1)
    size = total**2 / float((wholes + 1) @ weights**2)  # an empty frame might have held one
    size = min(size, ratio * (1 - ratio) / variance) if 0 < ratio < 1 and variance else size
    padding = _find_quantile(count) ** 2 / size
    middle = (ratio + padding / 2) / (1 + padding)
    reach = math.sqrt(padding * ratio * (1 - ratio) + padding**2 / 4) / (1 + padding)
    return Interval(ratio, max(middle - reach, 0.0), min(middle + reach, 1.0))


def count_frames_to_halve(chances: Doubles) -> int:
    """Return about how many more frames would halve the interval of the total."""
    count = len(chances)
    population = count / max(1 - _track_unchecked(chances)[-1], 1e-12)

    def width(frames: int) -> float:
        return _find_quantile(frames) * math.sqrt(max(1 / frames - 1 / population, 0))

    return next(n for n in range(1, 3 * count + 2) if width(count + n) <= width(count) / 2)


def _track_unchecked(chances: Doubles) -> Doubles:
    """Return about what share of the collection was left before each draw, and after the last."""
    return np.asarray(np.maximum(np.cumprod(np.append(1, 1 - chances)), 1e-6))


def _find_quantile(count: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, (1 + _CONFIDENCE) / 2))
