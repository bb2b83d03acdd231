"""Measuring an image at a few places in a mask and across its outline."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.mask import Mask

_PAD = 3
_NEIGHBOURS = np.argwhere(np.ones((2 * _PAD + 1, 2 * _PAD + 1))) - _PAD
_PULLS = -_NEIGHBOURS * np.exp(-np.square(_NEIGHBOURS).sum(axis=1, keepdims=True) / 5)
_GOLDEN = 0.618034


class Samples(NamedTuple):
    """Places that stand for a mask: (count, 2) each, or (masks, count, 2) when stacked."""

    inner: Longs
    outline: Longs  # its outermost pixels
    normals: Doubles  # there, pointing outwards
    length: Any  # of the outline

    @classmethod
    def of(cls, mask: Mask, count: int) -> "Samples":
        padded = np.zeros(np.add(mask.labels.shape, 2 * _PAD), bool)
        padded[_PAD:-_PAD, _PAD:-_PAD] = mask.labels
        flat, width = padded.ravel(), mask.labels.shape[-1] + 2 * _PAD
        enclosed = flat[width - 1 : -width - 1] & flat[width + 1 : -width + 1]
        enclosed &= flat[: -2 * width] & flat[2 * width :]
        inside, rim = np.flatnonzero(flat), width + np.flatnonzero(flat[width:-width] & ~enclosed)
        # Uneven steps, since even ones may fall in line with the rows.
        shares = (np.arange(count) + np.arange(1, count + 1) * _GOLDEN % 1) / count
        chosen = np.array([each[(shares * len(each)).astype(int)] for each in (inside, rim)])
        normals = flat[chosen[1, :, None] + _NEIGHBOURS @ (width, 1)] @ _PULLS
        normals /= np.hypot(*normals.T)[:, None] + 1e-6
        inner, outline = np.stack(np.divmod(chosen, width), axis=2) + mask.corner - _PAD
        return cls(inner, outline, normals, len(rim))

    @classmethod
    def stack(cls, masks: Sequence[Mask], count: int) -> "Samples":
        return cls(*map(np.array, zip(*(cls.of(mask, count) for mask in masks), strict=True)))

    def across(self, offsets: Doubles) -> Doubles:
        """Return (..., count, offsets, 2) places, at distances outside the outline."""
        beyond = 0.5 + offsets[..., None, :, None]  # it runs half a pixel outside its pixels
        return np.asarray(self.outline[..., None, :] + self.normals[..., None, :] * beyond)


def values_at(image: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    """Return the pixels nearest to (..., 2) places. Any channels come first, and stay first."""
    n_rows, n_columns = image.shape[-2:]
    rows, columns = np.moveaxis(np.rint(places).astype(np.intp), -1, 0)
    flat = np.clip(rows, 0, n_rows - 1) * n_columns + np.clip(columns, 0, n_columns - 1)
    return np.asarray(image.reshape(*image.shape[:-2], -1).take(flat, axis=-1))


def contrast(inside: NDArray[Any], ring: NDArray[Any], noise: float = 1e-3) -> Any:
    """Return the step from a ring to what it surrounds, over the spread within each.

    Both are (channels, ..., samples). `noise` keeps it finite between flat colours.
    """
    step = np.linalg.norm(inside.mean(axis=-1) - ring.mean(axis=-1), axis=0)
    return step / (np.sqrt((inside.var(axis=-1) + ring.var(axis=-1)).sum(axis=0)) + noise)
