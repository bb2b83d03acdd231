"""Drawing a mask's crop into a view of its image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Box = tuple[int, ...]


def stamp(target: NDArray[Any], window: Box, values: NDArray[Any], box: Box) -> None:
    """Draw the non-zero `values` of `box` on `target`, which shows `window` at any scale."""
    inside, sampled = [], []
    for axis, size in enumerate(target.shape):
        step = (window[axis + target.ndim] - window[axis]) / size
        source = (window[axis] + (np.arange(size) + 0.5) * step).astype(int)
        start, end = np.searchsorted(source, (box[axis], box[axis + target.ndim]))
        inside.append(slice(start, end))
        sampled.append(source[start:end] - box[axis])
    drawn = values[np.ix_(*sampled)]
    np.copyto(target[tuple(inside)], drawn, where=drawn != 0, casting="unsafe")
