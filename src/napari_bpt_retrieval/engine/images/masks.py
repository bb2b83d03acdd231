"""Black and white masks, as paint programs and thresholds leave them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_bpt_retrieval.engine.images.windows import bounding_box, slices_of

_DIMMEST_WHITE = 64  # lower whole numbers are labels, however they lie
_FEWEST_SHADES = 2
_UNEVEN_SHARE = 0.7  # of the shades: in a label image, most pixels are like all their neighbours
_FLAT_SHARE = 0.2  # of the middle shades: more in flat patches, and they are a region of their own
_FLAT, _RIPPLE = 0.05, 0.2  # of white


def hardened(values: NDArray[Any]) -> NDArray[Any]:
    """A 2-D mask with smoothed edges or JPEG's ripples, as 0 and 1. Anything else is unchanged."""
    if not has_soft_edges(values):
        return values
    return np.asarray(values > values.max() / 2, np.uint8)


def has_soft_edges(values: NDArray[Any]) -> bool:
    """Whether the values between black and white are only the blur between those two."""
    white = float(values.max(initial=0))
    fractions = values.dtype.kind == "f" and 0 < white <= 1
    if not (fractions or _DIMMEST_WHITE <= white < np.inf) or values.min() < 0:
        return False
    pixels = values.size
    values = values[slices_of(bounding_box(values))].astype(np.float32)
    shades = (values > 0) & (values < white)
    if len(np.unique(values[shades])) < _FEWEST_SHADES:
        return False
    highest = ndimage.maximum_filter(values, 3)
    uneven = highest > ndimage.minimum_filter(np.where(values > 0, values, white), 3)
    flat = highest - ndimage.minimum_filter(values, 3) < _FLAT * white
    shades &= values > _RIPPLE * white
    middle = shades & (values < (1 - _RIPPLE) * white)
    return bool(
        shades.any()
        and middle.sum() < pixels / 2
        and uneven[shades].sum() >= _UNEVEN_SHARE * shades.sum()
        and flat[middle].sum() <= _FLAT_SHARE * middle.sum()
    )


def is_black_and_white(values: NDArray[Any]) -> bool:
    """Whether it tells objects from background, but not from each other."""
    return bool(((values == 0) | (values == values.max())).all()) or has_soft_edges(values)


def pieces_of(mask: NDArray[Any]) -> NDArray[np.int32]:
    """A label for each piece. Pixels join at corners too, as in ImageJ's Analyze Particles."""
    return np.asarray(ndimage.label(mask, np.ones((3, 3)))[0], np.int32)
