"""Dividing one outline: into the query's parts, along a drawn line, or round a boxed object."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Labels
from napari_bpt_retrieval.engine.images import slices_of
from napari_bpt_retrieval.engine.images.source import nearest_indices
from napari_bpt_retrieval.engine.mask import Box, Mask, holds, numbered_objects
from napari_bpt_retrieval.engine.search.outlining import shapes

_ROUNDS = 5  # of k-means, which starts close to where it ends
_BLUR = 1.0  # working pixels, so that noise does not scatter a part
_OVERSHOOT = 0.25  # of a line's length, for one that stops just short of the outline
_LOOSEST = 3  # areas of a box; an outline that holds more than this around it is not of its object


def into_parts(whole: Mask, pattern: Mask, alike: Sequence[Mask], colours: Floats) -> Mask:
    """Give each pixel of `whole` the label of the part whose colour it has.

    The parts' colours start as those of `alike` objects in the same `colours`, which are
    (channels, rows, columns). With none, they start where `pattern` has its parts.
    """
    stretched = map(nearest_indices, pattern.labels.shape, whole.labels.shape)
    guess = shapes.labelled_like(whole, Mask(whole.box, pattern.labels[np.ix_(*stretched)]))
    parts, inside = np.unique(pattern.labels[pattern.labels > 0]), whole.labels > 0
    means = _mean_colours(alike or [guess], parts, colours)
    if not np.isfinite(means).all():
        return guess
    own = ndimage.gaussian_filter(colours[:, *slices_of(whole.box)], (0, _BLUR, _BLUR))
    for _ in range(_ROUNDS):
        nearest = np.square(own[None] - means[:, :, None, None]).sum(axis=1).argmin(axis=0)
        divided = Mask(whole.box, parts[nearest] * inside)
        means = _mean_colours([divided], parts, colours)
        if not np.isfinite(means).all():  # a part has no colour of its own here
            return guess
    return shapes.without_specks(divided)


def along_line(whole: Mask, line: Doubles) -> list[Mask]:
    """Return the two sides of (n, 2) points across a mask, or across each slice of a volume."""
    top, left = whole.corner[-2:]
    ends = line[[0, -1]]
    beyond = ends + _OVERSHOOT * (ends - ends[::-1])
    points = np.vstack([beyond[:1], line, beyond[1:]]) - (top, left)
    knife = Image.new("1", whole.labels.shape[:-3:-1])
    ImageDraw.Draw(knife).line(np.rint(points)[:, ::-1].ravel().tolist(), 1)
    inside = whole.labels > 0
    pieces, count = ndimage.label(inside & ~np.asarray(knife))
    if count <= ndimage.label(inside)[1]:
        return []
    largest = 1 + np.argsort(-np.bincount(pieces.ravel())[1:], kind="stable")[:2]
    nearest = ndimage.distance_transform_edt(
        ~np.isin(pieces, largest), return_distances=False, return_indices=True
    )
    sides = pieces[tuple(nearest)]
    return [Mask.around(whole.labels * (sides == side), whole.corner) for side in largest]


def other_objects(hit: Mask, found: Mask, box: Box) -> list[Mask]:
    """Return what else a hit held, besides the object that was `found` in a box."""
    boxed, middle = shapes.rectangle(box), shapes.middle_and_sides(box)[0].tolist()
    outside = ndimage.label(hit.without([boxed]).within(hit.box))[0]
    seeds = [
        Mask.around(piece.labels, np.add(piece.corner, hit.corner))
        for piece in numbered_objects(outside)
        if 2 * piece.area > found.area
    ]
    # What runs round the box is the rim of a loose outline, unless it is far too large for that.
    seeds = [s for s in seeds if not holds(s.box, middle) or s.area > _LOOSEST * boxed.area]
    rest = shapes.without_crumbs(hit, found)
    if len(seeds) < 2:
        return [rest] * len(seeds)
    numbered = Mask.laid_over([seed.relabel(n) for n, seed in enumerate(seeds, 1)])
    sides = shapes.labelled_like(rest, numbered)
    return [shapes.common(rest, shapes.only(sides, n + 1)) for n in range(len(seeds))]


def _mean_colours(masks: Sequence[Mask], parts: Labels, colours: Floats) -> Doubles:
    """Return (parts, channels), with NaN for a part that none of the masks has."""
    sums, counts = np.zeros((len(parts), len(colours))), np.zeros((len(parts), 1))
    for mask in masks:
        for row, label in enumerate(parts):
            values = colours[:, *slices_of(mask.box)][:, mask.labels == label]
            sums[row] += values.sum(axis=1)
            counts[row] += values.shape[1]
    return sums / np.where(counts > 0, counts, np.nan)
