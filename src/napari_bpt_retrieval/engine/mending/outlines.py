"""Outlines that a click may mean, from an image's tree and its pixels.

Everything here is in the working pixels of one analysed window.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.shapes import Point
from napari_bpt_retrieval.engine.tree import Scene

_NEXT_NODE = 1.12  # a node is offered if it is this much larger than the last one
_RAYS, _RADII = 40, 28
_REACHES = (0.6, 1.0, 1.7)  # how far rays go, in widths of the usual object
_BEND = 0.3  # the cost of moving one step along a ray, in mean edge strengths
_LEVELS = (0.35, 0.6)  # between the brightness around a click and that at it
_CUT_ANGLES = np.radians(np.arange(-60, 61, 12))  # to the line between two clicks
_CUT_RANGE = 0.2  # of that line, at either end, where no cut falls


class Outline(NamedTuple):
    """A mask, and where it comes from."""

    mask: Mask
    source: str
    quality: float = 0.0  # the IoU that SAM expects


def nodes_at(scene: Scene, point: Point, largest: float) -> Iterator[Outline]:
    """Yield the tree's regions that hold a point, from its leaf up to an area of `largest`."""
    from scipy import ndimage

    leaves, spans, last = scene.leaves.partition.labels, scene.tree.spans, 0.0
    leaf = leaves[point]
    if leaf < 0:
        return
    slices = ndimage.find_objects(leaves + 1)
    boxes = np.array(
        [(rows.start, columns.start, rows.stop, columns.stop) for rows, columns in slices]
    )
    for node in np.flatnonzero((spans[:, 0] <= leaf) & (leaf < spans[:, 1])):
        if _NEXT_NODE * last < scene.area[node] <= largest or not last:
            (start, stop), last = spans[node], scene.area[node]
            top, left, bottom, right = shapes.around(*boxes[start:stop])
            part = leaves[top:bottom, left:right]
            yield Outline(
                Mask.around(((part >= start) & (part < stop)).view(np.uint8), (top, left)), "node"
            )


def contours_at(scene: Scene, point: Point, width: float) -> Iterator[Outline]:
    """Yield the smooth closed lines round a point that follow edges best.

    They find a dim or blurred object that the tree has merged with its surroundings.
    """
    for reach in _REACHES:
        for source in ("edge contour", "step contour"):
            centre = np.array(point, float)
            for _ in range(2):  # again from its own middle, since a click is seldom there
                corners = _contour(scene.pixels.balanced, centre, reach * width, source)
                centre = corners.mean(axis=0)
            yield Outline(shapes.polygon(corners, scene.pixels.channels.shape[1:]), source)


def levels_at(scene: Scene, point: Point, width: float) -> Iterator[Outline]:
    """Yield what is connected to a point and nearer to its colour than to that of the ground."""
    from scipy import ndimage

    channels = scene.pixels.balanced
    near = shapes.around(shapes.box_of(point), pad=round(3 * width))
    top, left, bottom, right = intersection(near, (0, 0, *channels.shape[1:])) or near
    part = channels[:, top:bottom, left:right]
    here, blur = (point[0] - top, point[1] - left), float(np.clip(width / 20, 0.7, 2))
    ground = np.median(part[:, ::2, ::2], axis=(1, 2))
    own = part[:, max(here[0] - 1, 0) : here[0] + 2, max(here[1] - 1, 0) : here[1] + 2].mean(
        axis=(1, 2)
    )
    direction = (own - ground) / max(float(np.sum((own - ground) ** 2)), 1e-8)
    likeness = ndimage.gaussian_filter(np.tensordot(direction, part, 1) - direction @ ground, blur)
    for level in _LEVELS:
        inside = ndimage.binary_opening(likeness > level, iterations=round(blur))
        yield Outline(Mask.around(inside.view(np.uint8), (top, left)), "level")


def cuts(
    scene: Scene, mask: Mask, points: tuple[Point, Point]
) -> Iterator[tuple[Outline, Outline]]:
    """Yield ways to part a mask between two points: across its waist, and along its edges."""
    from scipy import ndimage
    from skimage.segmentation import watershed

    box = shapes.around(mask.box, *map(shapes.box_of, points))
    inside, places = mask.within(box) > 0, np.subtract(points, box[:2])
    edges = scene.pixels.edges[box[0] : box[2], box[1] : box[3]]
    seeds = np.zeros(inside.shape, np.int32)
    seeds[tuple(places.T)] = 1, 2
    distances, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    # Seeds of some size, or the rim of a speck under a click would pass for the boundary.
    seeds = seeds[tuple(nearest)] * (distances <= np.hypot(*(places[1] - places[0])) / 4)
    for source, is_first in (
        ("waist cut", _straight_cut(inside, np.exp(-edges), places)),
        ("edge cut", watershed(ndimage.gaussian_filter(edges, 1) + 1e3 * ~inside, seeds) == 1),  # type: ignore[no-untyped-call]
    ):
        first, second = (
            Mask.around((inside & side).view(np.uint8), box[:2]) for side in (is_first, ~is_first)
        )
        yield Outline(first, source), Outline(second, source)


def _straight_cut(inside: Bools, costs: Floats, places: Doubles) -> Bools:
    """Return the first point's side of the cheapest straight line between two points."""
    line, pixels = places[1] - places[0], np.indices(inside.shape).transpose(1, 2, 0) - places[0]
    best = np.inf, np.zeros(inside.shape)
    for angle in np.arctan2(*line) + _CUT_ANGLES:
        normal = np.array([np.sin(angle), np.cos(angle)])
        along, length = pixels @ normal, line @ normal
        offsets = np.linspace(_CUT_RANGE * length, (1 - _CUT_RANGE) * length, 13)
        ordered = np.argsort(along[inside])
        running = np.cumsum(costs[inside][ordered])
        below, above = (np.interp(offsets + by, along[inside][ordered], running) for by in (-1, 1))
        # Of lines that cost the same, the one across the middle.
        totals = (above - below + 1) * (1 + abs(offsets / length - 0.5)) / np.sqrt(length)
        if totals.min() < best[0]:
            best = totals.min(), along - offsets[totals.argmin()]
    return np.asarray(best[1] < 0)


def _contour(channels: Floats, centre: Doubles, reach: float, source: str) -> Doubles:
    """Return the corners of the best star-shaped line round `centre`, by dynamic programming."""
    from scipy import ndimage

    angles = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
    rays, radii = np.stack([np.sin(angles), np.cos(angles)]), np.linspace(0, reach, _RADII)
    places = centre[:, None, None] + rays[:, :, None] * radii
    polar = np.stack(
        [ndimage.map_coordinates(each, places, order=1, mode="nearest") for each in channels]
    )
    slopes = ndimage.gaussian_filter(
        polar, (0, 0.6, 1), order=(0, 0, 1), mode=("nearest", "wrap", "nearest")
    )
    core = _RADII // 4
    if source == "edge contour":
        strength = np.linalg.norm(slopes, axis=0)
    else:  # only steps from the middle's colour towards that of the rim count
        towards = polar[:, :, -core:].mean(axis=(1, 2)) - polar[:, :, :core].mean(axis=(1, 2))
        strength = np.tensordot(towards, slopes, 1)
    strength = strength / (np.abs(strength).mean() + 1e-9)
    costs = -np.sign(strength) * np.sqrt(np.abs(strength))
    costs[:, : core - 2] = np.inf
    steps = np.abs(np.subtract.outer(np.arange(_RADII), np.arange(_RADII)))
    moves, totals, choices = _BEND * steps**1.5, np.zeros(_RADII), []
    for ray in np.tile(
        costs, (2, 1)
    ):  # twice round, and the middle turn is kept, so that it closes
        options = totals + moves
        choices.append(options.argmin(axis=1))
        totals = options.min(axis=1) + ray
    path = [int(totals.argmin())]
    for choice in choices[:0:-1]:
        path.append(choice[path[-1]])
    chosen = np.roll(path[::-1][_RAYS // 2 : _RAYS // 2 + _RAYS], _RAYS // 2)
    return np.asarray(centre + (rays * radii[chosen]).T, np.float64)
