"""Whether a painted outline follows an object's edge, or runs alongside one."""

from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.images import bounding_box
from napari_bpt_retrieval.engine.tree import Pixels
from napari_bpt_retrieval.engine.tree.filters import smooth

_MOST_POINTS = 400
_REACH = 0.45  # of the paint's equivalent radius, to either side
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
        near = abs(self.offsets) <= max(1.01, 0.09 * self.offsets[-1])
        return bool(self.strength[near].max() >= max(0.85 * self.strength.max(), 1.35))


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
