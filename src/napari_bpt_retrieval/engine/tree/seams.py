"""Which nodes of a tile are whole, so that each object of a large image is searched whole."""

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.tree.scene import Scene

_SLACK = 3  # working pixels by which a coarse outline may fall short of the fine one


def cut_by_seam(scene: Scene) -> NDArray[np.bool_]:
    """The nodes that touch an edge of their tile where the image goes on."""
    pixels, cut = scene.pixels, np.zeros(len(scene.tree), bool)
    for axis in (0, 1):
        if pixels.window[axis] > 0:
            cut |= _reaches(scene, axis, before=1)
        if pixels.window[axis + 2] < pixels.image_shape[axis]:
            cut |= _reaches(scene, axis, after=pixels.channels.shape[axis + 1] - 1)
    return cut


def whole_in_finer_tile(scene: Scene) -> NDArray[np.bool_]:
    """The nodes that span none of the overlaps of the next finer tiles, if there are such."""
    pixels = scene.pixels
    whole = np.full(len(scene.tree), pixels.overlaps_below is not None)
    for axis, overlaps in enumerate(pixels.overlaps_below or ()):
        for overlap in overlaps:
            start, stop = np.subtract(overlap, pixels.window[axis]) / pixels.step[axis]
            if start >= 0 and stop <= pixels.channels.shape[axis + 1]:
                begins_before = _reaches(scene, axis, before=start + _SLACK)
                whole &= ~(begins_before & _reaches(scene, axis, after=stop - _SLACK))
    return whole


def _reaches(
    scene: Scene, axis: int, before: float = -np.inf, after: float = np.inf
) -> NDArray[np.bool_]:
    """The nodes with a pixel that starts before one row or column, or ends after another."""
    leaf, row, first_column, end_column = scene.leaves.partition.runs.T
    start, stop = (row, row + 1) if axis == 0 else (first_column, end_column)
    runs = np.bincount(leaf[(start < before) | (stop > after)], minlength=scene.tree.n_leaves)
    return np.asarray(scene.tree.sums(runs[:, None].astype(np.float64))[:, 0] > 0)
