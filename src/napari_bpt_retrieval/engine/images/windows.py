"""Arithmetic on windows and shapes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images.picture import Shape, Window


def size_of(window: Window) -> Shape:
    return window[2] - window[0], window[3] - window[1]


def slices_of(window: Window) -> tuple[slice, slice]:
    return slice(window[0], window[2]), slice(window[1], window[3])


def bounding_box(labels: NDArray[Any]) -> Window:
    """The box around the non-zero pixels, of which there must be one."""
    rows, columns = (np.flatnonzero(labels.any(axis=axis)) for axis in (1, 0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def window_around(box: Window, shape: Shape, side: int) -> Window:
    """A square of `side` on the box's centre, moved and cut as far as the image's edges require."""
    rows, columns = min(side, shape[0]), min(side, shape[1])
    top = min(max(0, (box[0] + box[2] - rows) // 2), shape[0] - rows)
    left = min(max(0, (box[1] + box[3] - columns) // 2), shape[1] - columns)
    return top, left, top + rows, left + columns


def fitted_shape(shape: Shape, side: int) -> Shape:
    """`shape`, reduced if need be until its longer side is `side`."""
    scale = min(1.0, side / max(shape))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))
