"""Whether a painted outline follows an object's edge, or runs alongside one."""

from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.images import bounding_box
from napari_bpt_retrieval.engine.tree import Pixels
from napari_bpt_retrieval.engine.tree.filters import smooth

_MOST_POINTS = 400
_REACH = 0.45  # of the paint's equivalent radius, to either side
_RING = 4  # pixels around the paint, that it may stand out from
_DISC = 0.92  # roundness; careful outlines of round things seldom reach it
_LEAST_EDGE, _CLEAR_EDGE = 1.02, 1.6  # strengths; on a flat colour, every outline has 1
_STEPS = 16  # to either side, at most


class EdgeProfile(NamedTuple):
    """How sharp the image is across the outline, when that is moved outwards by `offsets`."""

    offsets: Doubles  # in working pixels
    strength: Doubles  # 1 is the average

    def likely_offsets(self) -> tuple[Doubles, Doubles]:
        """Return the offset 0 and the strongest peaks on each side, with their strengths."""
        around = np.pad(self.strength, 1)
        peaks = np.flatnonzero((self.strength >= around[:-2]) & (self.strength > around[2:]))
        peaks = peaks[np.argsort(-self.strength[peaks], kind="stable")]
        inwards, outwards = peaks[self.offsets[peaks] < 0], peaks[self.offsets[peaks] > 0]
        chosen = np.concatenate([[len(self.offsets) // 2], inwards[:2], outwards[:2]])
        return self.offsets[chosen], self.strength[chosen]

    @property
    def follows_edge(self) -> bool:
        """Whether the outline is sharpest where it is."""
        return self.in_place >= max(0.85 * float(self.strength.max()), 1.35)

    @property
    def in_place(self) -> float:
        """The strength at the outline itself, give or take a pixel."""
        return float(self.strength[abs(self.offsets) <= max(1.01, 0.09 * self.offsets[-1])].max())


def roundness(paint: Bools) -> float:
    """Return the IoU of paint with the disc that has its middle and its area."""
    points = np.argwhere(paint)
    within = np.hypot(*(points - points.mean(axis=0)).T) <= np.sqrt(len(points) / np.pi)
    return float(within.sum() / (2 * len(points) - within.sum()))


def is_dab(paint: Bools, pixels: Pixels) -> bool:
    """Whether paint is one press of a round brush, with no clear edge near its outline."""
    return roundness(paint) > _DISC and edge_profile(paint, pixels).strength.max() < _CLEAR_EDGE


def is_careful(paint: Bools, pixels: Pixels) -> bool:
    """Whether paint is likely to be nearer to its object than a guess would be."""
    cues = care_cues(paint, pixels)
    odds = sum(weight * cues[name] for name, weight in FITTED["care"].items())
    return bool(
        odds > 0 and cues["edge in place"] > np.log(_LEAST_EDGE) and not is_dab(paint, pixels)
    )


def standing_out(mask: Bools, pixels: Pixels) -> float:
    """Return log(1 + the step from a mask to the ring around it, over the spread within each)."""
    from scipy import ndimage

    top, left, bottom, right = bounding_box(mask)
    near = np.s_[max(top - _RING, 0) : bottom + _RING, max(left - _RING, 0) : right + _RING]
    own, colours = mask[near], pixels.balanced[:, *near]
    ring = ndimage.binary_dilation(own, iterations=_RING) & ~own
    inside, around = colours[:, own], colours[:, ring if ring.any() else own]
    step = np.linalg.norm(inside.mean(axis=1) - around.mean(axis=1))
    return float(np.log1p(step / (np.sqrt((inside.var(1) + around.var(1)).sum()) + 0.005)))


def care_cues(paint: Bools, pixels: Pixels) -> dict[str, float]:
    """Return what tells a careful outline from a rough one, even where its edge is faint."""
    from scipy import ndimage

    profile, (top, left, bottom, right) = edge_profile(paint, pixels), bounding_box(paint)
    radius = float(np.sqrt(paint.sum() / np.pi))
    own, stands_out = paint[top:bottom, left:right], standing_out(paint, pixels)
    thin = float(np.log(radius / ndimage.distance_transform_edt(np.pad(own, 1)).max()))
    spread = np.cov(np.nonzero(own), bias=True) + np.eye(2) / 12
    middle = len(profile.offsets) // 2
    return {
        "constant": 1.0,
        "follows an edge": float(profile.follows_edge),
        "edge in place": float(np.log(profile.in_place)),
        "edge inside": float(np.log(profile.strength[:middle].max())),
        "edge outside": float(np.log(profile.strength[middle + 1 :].max())),
        "no ellipse": float(
            np.log(max(1 - radius**2 / 4 / np.linalg.det(spread) ** 0.5, 0) + 0.01)
        ),
        "thin": thin,
        "stands out": stands_out,
        "thin, and stands out": thin * stands_out,
        "log radius": float(np.log(radius)),
    }


def edge_profile(paint: Bools, pixels: Pixels) -> EdgeProfile:
    """Measure across the outline of paint that lies on `pixels`."""
    top, left, bottom, right = bounding_box(paint)
    padded = np.pad(paint[top:bottom, left:right], 6)
    core = padded[1:-1, 1:-1]
    inner = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    rows, columns = (place + 1 for place in np.nonzero(core & ~inner))
    points = np.column_stack([rows + top - 6, columns + left - 6])
    last = np.subtract(pixels.channels.shape[1:], 1)
    seen = np.flatnonzero(((points > 0) & (points < last)).all(axis=1))
    seen = seen[:: len(seen) // _MOST_POINTS + 1]
    rows, columns, soft = rows[seen], columns[seen], smooth(padded[None].astype(np.float32), 4)[0]
    down = soft[rows - 1, columns] - soft[rows + 1, columns]
    across = soft[rows, columns - 1] - soft[rows, columns + 1]
    normals = np.column_stack([down, across]) / (np.hypot(down, across)[:, None] + 1e-6)

    reach = max(_REACH * float(np.sqrt(paint.sum() / np.pi)), 5)
    step = max(reach / _STEPS, 1)
    count = round(reach / step)
    offsets = step * np.arange(-count, count + 1, dtype=np.float64)
    # The outline runs half a pixel outside its pixels' middles.
    along = 0.5 + step * np.arange(-count - 1, count + 2)
    places = np.clip(np.rint(points[seen, :, None] + normals[:, :, None] * along), 0, last[:, None])
    values = pixels.balanced[:, places[:, 0].astype(np.intp), places[:, 1].astype(np.intp)]
    change = np.sqrt(np.square(values[..., 2:] - values[..., :-2]).sum(axis=0))
    # Each point has one vote, so that a short, bright stretch of edge does not decide.
    votes = (change / (change.mean(axis=1, keepdims=True) + 0.01)).sum(axis=0, dtype=np.float64)
    if len(seen) == 0:  # the image's border is the only outline, and an exact one
        votes[count] = 1
    return EdgeProfile(offsets, (votes + 1e-3) / (votes.mean() + 1e-3))
