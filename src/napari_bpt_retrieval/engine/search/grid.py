"""A window of an image at working resolution, and masks on their way in and out of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_bpt_retrieval.engine.arrays import Labels
from napari_bpt_retrieval.engine.images import Shape, Window, size_of
from napari_bpt_retrieval.engine.images.source import nearest_indices
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.tree.filters import smooth

_OVER_HALF = 130  # of 255; with rounding, two masks still cannot both reach it


@dataclass(frozen=True)
class Grid:
    """The working pixels that cover a window."""

    window: Window
    shape: Shape

    @property
    def step(self) -> NDArray[np.float64]:
        """The height and width of a working pixel, in full-size pixels."""
        return np.asarray(np.divide(size_of(self.window), self.shape), np.float64)

    @cached_property
    def is_reduced(self) -> bool:
        return size_of(self.window) != self.shape

    def reduce(self, mask: Mask) -> Labels:
        """Return the label under the middle of each working pixel."""
        if not self.is_reduced:
            return mask.within(self.window)
        places, inside = [], []
        for axis in (0, 1):
            middles = nearest_indices(size_of(self.window)[axis], self.shape[axis])
            middles = middles + self.window[axis] - mask.box[axis]
            inside.append(np.flatnonzero((middles >= 0) & (middles < mask.labels.shape[axis])))
            places.append(middles[inside[-1]])
        labels = np.zeros(self.shape, mask.labels.dtype)
        labels[np.ix_(*inside)] = mask.labels[np.ix_(*places)]
        return labels

    def reduce_stroke(self, mask: Mask) -> Labels:
        """Like `reduce`, but a stroke thinner than a working pixel is kept."""
        labels = self.reduce(mask)
        if self.is_reduced:
            highest, cells = mask.labels, []
            for axis in (0, 1):
                along = np.arange(highest.shape[axis]) + mask.box[axis]
                cell = self.cells(np.column_stack([along, along]))[axis]
                kept, firsts = np.unique(cell, return_index=True)
                highest = np.maximum.reduceat(highest, firsts, axis)
                cells.append(kept)
            own = labels[np.ix_(*cells)]
            labels[np.ix_(*cells)] = np.where(own > 0, own, highest)
        return labels

    def cells(self, points: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the rows and columns of the working pixels that hold full-size (n, 2) points."""
        cells = ((points + 0.5 - self.window[:2]) / self.step).astype(np.intp)
        rows, columns = np.clip(cells, 0, np.subtract(self.shape, 1)).T
        return rows, columns

    def full_size(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Return where (n, 2) working points lie in the full-size image."""
        return np.asarray((points + 0.5) * self.step - 0.5 + self.window[:2], np.float64)

    def enlarge(self, labels: Labels, top: int = 0, left: int = 0) -> Mask:
        """Draw working labels, which start at (top, left), at full size and with smooth edges."""
        if not self.is_reduced or not labels.any():
            return Mask.around(labels, (self.window[0] + top, self.window[1] + left))
        working = Mask.around(labels, (top, left))
        low = np.maximum(np.subtract(working.box[:2], 3), 0)
        high = np.minimum(np.add(working.box[2:], 3), self.shape)
        start = np.ceil(low * self.step - 1e-6).astype(int)
        stop = np.floor(high * self.step + 1e-6).astype(int)
        corners = np.clip(np.array([start, stop]) / self.step - low, 0, high - low)
        part = working.within((low[0], low[1], high[0], high[1]))
        drawn = np.zeros(stop - start, labels.dtype)
        for value in np.unique(part[part > 0]):
            inside = (part == value).astype(np.float32)
            soft = Image.fromarray((80 * inside + 175 * smooth(inside[None])[0]).astype(np.uint8))
            area = tuple(corners[:, ::-1].ravel().tolist())
            large = soft.resize(drawn.shape[::-1], Image.Resampling.BILINEAR, area)
            drawn[np.asarray(large) >= _OVER_HALF] = value
        return Mask.around(drawn, start + self.window[:2])
