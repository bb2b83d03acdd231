"""Ways in which people paint roughly, made from a careful mask."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]


def _margin(mask: Mask) -> float:
    return 0.15 * float(np.sqrt(mask.sum() / np.pi))


def eroded(mask: Mask) -> Mask:
    """Shrink by 15% of the equivalent radius; of a thinner object, its middle line is left."""
    depth = ndimage.distance_transform_edt(mask)
    return np.asarray(depth > min(_margin(mask), depth.max() - 1))


def dilated(mask: Mask) -> Mask:
    """Grow by 15% of the equivalent radius."""
    return np.asarray(ndimage.distance_transform_edt(~mask) <= _margin(mask))


def stroke(mask: Mask) -> Mask:
    """Brush along the long axis, through the deepest point, until 30% of the area is painted."""
    points = np.argwhere(mask)
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1][mask]
    across = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    # The brush keeps off the outline, as a hand would.
    off_line = abs((points - points[depth.argmax()]) @ across) + 1e4 * (depth < 0.2 * depth.max())
    painted = np.zeros_like(mask)
    painted[tuple(points[np.argsort(off_line, kind="stable")[: round(0.3 * len(points))]].T)] = True
    return painted


def click(mask: Mask) -> Mask:
    """Mark the one pixel that lies deepest inside."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    painted = np.zeros_like(mask)
    painted.flat[depth.argmax()] = True
    return painted


ROUGH_PAINTS = {"eroded": eroded, "dilated": dilated, "stroke": stroke, "click": click}
