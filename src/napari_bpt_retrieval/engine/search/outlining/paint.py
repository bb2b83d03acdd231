"""Whether painted outlines follow an object's edge, or run alongside one."""

from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.outlining.sampling import Samples, values_at
from napari_bpt_retrieval.engine.tree import Pixels

_POINTS = 400
_REACH = 0.45  # of the paint's equivalent radius, to either side
_STEPS = 16  # to either side, at most
_DISC = 0.92  # roundness; careful outlines of round things seldom reach it
_CLEAR_EDGE = 1.6


class EdgeProfile(NamedTuple):
    """How sharp the image is across an outline, and at best when that is moved. 1 is the mean."""

    inside: float
    in_place: float  # give or take a pixel
    outside: float

    @classmethod
    def of(cls, paint: Mask, pixels: Pixels) -> "EdgeProfile":
        reach = max(_REACH * float(np.sqrt(paint.area / np.pi)), 5)
        step = max(reach / _STEPS, 1)
        count, samples = round(reach / step), Samples.of(paint, _POINTS)
        offsets: Doubles = step * np.arange(-count - 1.0, count + 2)
        last = np.subtract(pixels.channels.shape[1:], 1)
        seen = ((samples.outline > 0) & (samples.outline < last)).all(axis=1)
        if not seen.any():  # the image's border is the only outline, and an exact one
            return cls(1, _CLEAR_EDGE, 1)
        values = values_at(pixels.balanced, samples.across(offsets)[seen])
        change = np.linalg.norm(values[..., 2:] - values[..., :-2], axis=0)
        # Each point has one vote, so that a short, bright stretch of edge does not decide.
        votes = (change / (change.mean(axis=1, keepdims=True) + 0.01)).sum(axis=0) + 1e-3
        near = int(max(1.01, 0.09 * reach) / step)
        parts = votes[:count], votes[count - near : count + near + 1], votes[count + 1 :]
        return cls(*(float(part.max() / votes.mean()) for part in parts))

    @property
    def follows_edge(self) -> bool:
        """Whether the outline is sharpest where it is."""
        return self.in_place >= max(0.85 * max(self), 1.35)


def roundness(paint: Bools) -> float:
    """Return the IoU of paint with the disc that has its middle and its area."""
    points = np.argwhere(paint)
    within = np.hypot(*(points - points.mean(axis=0)).T) <= np.sqrt(len(points) / np.pi)
    return float(within.sum() / (2 * len(points) - within.sum()))


def is_dab(paint: Mask, pixels: Pixels) -> bool:
    """Whether paint is one press of a round brush, with no clear edge near its outline."""
    return roundness(paint.labels > 0) > _DISC and max(EdgeProfile.of(paint, pixels)) < _CLEAR_EDGE
