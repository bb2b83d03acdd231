"""A small summary of a picture: its kind, and the range of its values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images.picture import Picture, default_channel_names

Range = tuple[float, float]

_BULK_SHARE = 0.02
_BULK_PIXELS = 4096
_FENCE = 0.25


@dataclass(frozen=True)
class Sample:
    """What a collection needs to know of a picture in order to scale all of them alike."""

    colour: bool  # False for grey saved as RGB
    dtype: str  # "float64" for every floating type
    channel_names: tuple[str, ...]
    ranges: tuple[Range, ...]  # by channel; empty if no pixel is valid


def sample(picture: Picture) -> Sample:
    picture = without_false_colour(picture)
    ranges: tuple[Range, ...] = ()
    if picture.valid is None or picture.valid.any():
        channels = np.moveaxis(picture.values, 2, 0)
        ranges = tuple(robust_range(channel, picture.valid) for channel in channels)
    return Sample(picture.colour, value_type(picture), picture.channel_names, ranges)


def value_type(picture: Picture) -> str:
    return "float64" if picture.dtype.startswith("float") else picture.dtype


def without_false_colour(picture: Picture) -> Picture:
    """Grey that was saved as RGB, as the one channel that it is."""
    values = picture.values
    if not picture.colour:
        return picture
    for part in (values[::16, ::16], values):  # real colour shows in the first, at no cost
        if not all(np.array_equal(part[..., 0], part[..., other]) for other in (1, 2)):
            return picture
    names = default_channel_names(1)
    return Picture(values[..., :1], picture.valid, False, picture.dtype, names, picture.overview)


def robust_range(channel: NDArray[Any], valid: NDArray[np.bool_] | None) -> Range:
    """The lowest and highest values, leaving out hot and dead pixels.

    Percentiles alone would flatten sparse objects. So a value also counts if a whole 3 x 3
    patch reaches it, or if it lies not far beyond one that counts.
    """
    channel = np.ascontiguousarray(channel)
    values = channel.ravel() if valid is None else channel[valid]
    bulk = np.sort(values[:: max(1, values.size // _BULK_PIXELS) | 1], kind="stable")
    tail = int(bulk.size * _BULK_SHARE)
    low, high = float(bulk[tail]), float(bulk[-1 - tail])
    whole = slice(None) if valid is None else _over_patches(np.minimum, valid)
    if (floors := _over_patches(np.minimum, channel)[whole]).size:
        high = max(high, float(floors.max()))
        low = min(low, float(_over_patches(np.maximum, channel)[whole].min()))
    reach = _FENCE * (high - low)
    lowest, highest = float(values.min()), float(values.max())
    if lowest < low - reach:
        lowest = float(values[values >= np.float64(low - reach)].min())
    if highest > high + reach:
        highest = float(values[values <= np.float64(high + reach)].max())
    return lowest, highest


def _over_patches(extreme: np.ufunc, image: NDArray[Any]) -> NDArray[Any]:
    rows = extreme(extreme(image[:-2], image[1:-1]), image[2:])
    return np.asarray(extreme(extreme(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:]))
