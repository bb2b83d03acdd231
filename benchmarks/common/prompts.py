"""Ways in which people click, box and paint roughly, made from a careful mask."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import draw, measure

from napari_bpt_retrieval import Mask

Bools = NDArray[np.bool_]
SLACK = 0.1  # of a box's size


def _margin(mask: Bools) -> float:
    return 0.15 * float(np.sqrt(mask.sum() / np.pi))


def eroded(mask: Bools) -> Bools:
    """Shrink by 15% of the equivalent radius; of a thinner object, its middle line is left."""
    depth = ndimage.distance_transform_edt(mask)
    return np.asarray(depth > min(_margin(mask), depth.max() - 1))


def dilated(mask: Bools) -> Bools:
    """Grow by 15% of the equivalent radius."""
    return np.asarray(ndimage.distance_transform_edt(~mask) <= _margin(mask))


def stroke(mask: Bools) -> Bools:
    """Brush along the long axis, through the deepest point, until 30% of the area is painted."""
    points = np.argwhere(mask)
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1][mask]
    across = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    # The brush keeps off the outline, as a hand would.
    off_line = abs((points - points[depth.argmax()]) @ across) + 1e4 * (depth < 0.2 * depth.max())
    painted = np.zeros_like(mask)
    painted[tuple(points[np.argsort(off_line, kind="stable")[: round(0.3 * len(points))]].T)] = True
    return painted


def click(mask: Bools) -> Bools:
    """Mark the one pixel that lies deepest inside."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    painted = np.zeros_like(mask)
    painted.flat[depth.argmax()] = True
    return painted


ROUGH_PAINTS = {"eroded": eroded, "dilated": dilated, "stroke": stroke, "click": click}


def loose(mask: Bools, rng: np.random.Generator) -> Bools:
    """Go round it at a distance, from a quarter of its radius to nearly a whole one."""
    margin = rng.uniform(1.7, 6) * _margin(mask)
    return np.asarray(ndimage.distance_transform_edt(~mask) <= margin)


def circled(mask: Bools, rng: np.random.Generator) -> Bools:
    """Paint the ellipse in a box that is up to 1.7 times as wide as its own, and a little off."""
    points = np.argwhere(mask)
    half = (np.ptp(points, axis=0) + 1) / 2
    middle = points.min(axis=0) + half + rng.normal(0, 0.07, 2) * half
    painted = np.zeros_like(mask)
    painted[draw.ellipse(*middle, *half * rng.uniform(1, 1.7), mask.shape)] = True
    return painted


def polygon(mask: Bools, rng: np.random.Generator) -> Bools:
    """Click a few corners, each near its outline."""
    outline = max(measure.find_contours(np.pad(mask, 1), 0.5), key=len) - 1
    corners = measure.approximate_polygon(outline, _margin(mask))[:-1]
    return draw.polygon2mask(mask.shape, corners + rng.normal(0, _margin(mask) / 3, corners.shape))


def blob(mask: Bools, rng: np.random.Generator) -> Bools:
    """Fill its middle, well short of its outline."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    return np.asarray(depth > rng.uniform(0.25, 0.5) * depth.max())


RANDOM_PAINTS = {"loose": loose, "circled": circled, "polygon": polygon, "blob": blob}


def click_in(thing: Mask, rng: np.random.Generator) -> tuple[int, int]:
    depth = ndimage.distance_transform_edt(np.pad(thing.labels, 1))[1:-1, 1:-1]
    return tuple((rng.choice(np.argwhere(depth >= depth.max() / 2)) + thing.corner).tolist())


def careless_box(thing: Mask, rng: np.random.Generator) -> np.ndarray:
    """Return two corners of a box that is drawn round an object a little carelessly."""
    box = np.reshape(thing.box, (2, 2)) - [[0], [1]]
    return box + rng.uniform(-SLACK, SLACK, (2, 2)) * (box[1] - box[0])


def correction(mask: Mask, thing: Mask) -> tuple[tuple[int, int], bool]:
    """Return the point deepest in what a mask has got wrong, and whether it is on the object."""
    box = Mask.laid_over([mask, thing]).box
    drawn, wanted = (np.pad(each.within(box) > 0, 1) for each in (mask, thing))
    depth = sum(map(ndimage.distance_transform_edt, (drawn & ~wanted, wanted & ~drawn)))
    place = np.unravel_index(depth.argmax(), depth.shape)
    return tuple((np.add(place, box[:2]) - 1).tolist()), bool(wanted[place])
