"""A margin round masks.

A blurred object has no outline. Its node ends halfway down the blur, and how much of the rest
belongs to it is the user's choice, which loose paint shows.
"""

import numpy as np

from napari_bpt_retrieval.engine.images import bounding_box, slices_of
from napari_bpt_retrieval.engine.search.grid import Labels
from napari_bpt_retrieval.engine.search.leaf_labelling import Mask
from napari_bpt_retrieval.engine.search.query.pieces import connected_pieces
from napari_bpt_retrieval.engine.tree import Scene

# As shares of the object's contrast: what is left of a blur at _LEAST_BLUR pixels and at its end,
# and the most that the background may vary, or else a shadow or a neighbour looks like a blur.
_BLURRED, _FADED, _CALM = 0.1, 0.01, 0.25
_LEAST_BLUR = 4  # working pixels; a sharp edge fades sooner
_BEYOND = 3  # working pixels outside the paint that show the background


def blur_within(thing: Mask, paint: Mask, scene: Scene) -> int:
    """Return for how many pixels a thing goes on fading inside its paint; 0 unless it is a blur."""
    from scipy import ndimage

    n_pieces = len(connected_pieces(thing)[1])
    looseness = (np.sqrt(paint.sum()) - np.sqrt(thing.sum())) / np.sqrt(np.pi * max(n_pieces, 1))
    widest = int(min(looseness, scene.smallest))
    if widest < _LEAST_BLUR or n_pieces == 0:
        return 0
    top, left, bottom, right = bounding_box(thing)
    pad = int(looseness) + _BEYOND + 1
    near = np.s_[max(top - pad, 0) : bottom + pad, max(left - pad, 0) : right + pad]
    away = np.ceil(ndimage.distance_transform_edt(~thing[near]))
    values = np.moveaxis(scene.pixels.balanced, 0, 2)[near]
    beyond = (away > looseness) & (away <= looseness + _BEYOND)
    if not beyond.any():
        return 0
    values = values - np.median(values[beyond], axis=0)
    contrast = values[away == 0].mean(axis=0)
    if np.median(np.linalg.norm(values[beyond], axis=1)) >= _CALM * np.linalg.norm(contrast):
        return 0
    levels = values @ contrast / (contrast @ contrast)
    rings = np.array([np.median(levels[away == at]) for at in range(1, widest + 1)])
    return int(np.cumprod(rings > _FADED).sum()) if rings[:_LEAST_BLUR].min() > _BLURRED else 0


def widened(labels: Labels, width: float, others: Mask | None = None) -> Labels:
    """Grow labels by `width`, but only up to halfway to `others`."""
    from scipy import ndimage

    empty = labels == 0 if others is None else (labels == 0) & ~others
    away, nearest = ndimage.distance_transform_edt(empty, return_indices=True)
    return np.where(away <= width, labels[tuple(nearest)], 0).astype(labels.dtype)


def narrowed(labels: Labels, width: float) -> Labels:
    """Undo `widened`. A mask that is too thin for that stays as it is."""
    from scipy import ndimage

    box = slices_of(np.maximum(np.add(bounding_box(labels), [-1, -1, 1, 1]), 0).tolist())
    inner = np.zeros_like(labels)
    inner[box] = labels[box] * (ndimage.distance_transform_edt(labels[box]) > width)
    return inner if np.array_equal(np.unique(inner[box]), np.unique(labels[box])) else labels
