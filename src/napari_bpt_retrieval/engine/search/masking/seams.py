"""Closing the gaps between parts that tile one whole."""

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Labels

_SEAM = 2  # half the widest gap that is closed, in working pixels


def is_tiled(labels: Labels) -> bool:
    """Whether parts touch, and leave no hole between them."""
    whole = np.pad(close_seams(labels, fills_holes=False) > 0, 1)
    return bool(ndimage.label(whole)[1] == 1 and ndimage.label(~whole)[1] == 1)


def close_seams(labels: Labels, *, fills_holes: bool = True) -> Labels:
    """Give each seam and each hole between two parts to the nearest part."""
    padded = np.pad(labels, _SEAM)
    inside = padded > 0
    whole = ndimage.binary_closing(inside, np.ones((3, 3)), _SEAM) | inside
    gaps, count = ndimage.label(
        (ndimage.binary_fill_holes(whole) if fills_holes else whole) & ~inside
    )
    sides = np.zeros(count + 1, int)
    for label in np.unique(padded[inside]):
        sides[np.unique(gaps[ndimage.binary_dilation(padded == label)])] += 1
    nearest = ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
    filled = np.where((gaps > 0) & (sides[gaps] > 1), padded[tuple(nearest)], padded)
    return filled[_SEAM:-_SEAM, _SEAM:-_SEAM]
