"""A small summary of a picture: its kind, and where the values of each channel lie."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_bpt_retrieval.engine.images.picture import Picture, default_channel_names, full_scale

_BULK_SHARE = 0.02
_BULK_PIXELS = 4096
_FENCE = 0.25
_BLOCK = 8  # pixels a side; peaks in neighbouring blocks are one
_SURROUNDING_BLOCKS = 7  # the side of the square in which contrast is local
_KEPT_PEAKS = 32
_CLEAR_OF_NOISE = 4  # standard deviations, which no 3 x 3 patch of noise spans
_FAINTEST_OBJECT = 1.25  # mean steps between pixels: 11 standard deviations of a block's mean
_SMALLEST_TILE = 16  # of a mosaic, in pixels a side
_NEARLY_WHITE = 0.98  # of the type's largest value, as JPEG leaves a white bar


class Peak(NamedTuple):
    """A place that is brighter than all around it."""

    top: float
    is_object: bool  # it stands clear of the noise
    saturated: bool  # it is flat at the picture's highest value, as a scale bar is


@dataclass(frozen=True)
class Levels:
    """Where the values of one channel lie, leaving out hot and dead pixels."""

    low: float
    high: float
    background: float  # a third of the pixels are darker: more than a round field stop leaves black
    empty: bool = False  # it holds nothing but noise and smooth shading
    peaks: tuple[Peak, ...] = ()  # the highest, from the top
    is_noise: bool = False  # it is empty, and even the means of its blocks show nothing

    @property
    def is_black(self) -> bool:
        """Whether it is all 0, as a mosaic's gap is. That says nothing about a range."""
        return self.low == self.high == 0


@dataclass(frozen=True)
class Sample:
    """What a collection needs to know of a picture in order to scale all of them alike."""

    colour: bool  # False for grey saved as RGB
    dtype: str  # "float64" for every floating type
    channel_names: tuple[str, ...]
    levels: tuple[Levels, ...]  # by channel; empty if no pixel is valid
    pixel_size: tuple[float, float] | None = None  # in µm


def sample(picture: Picture, pixel_size: tuple[float, float] | None = None) -> Sample:
    picture = collapse_grey(picture)
    levels: tuple[Levels, ...] = ()
    if picture.valid is None or picture.valid.any():
        channels = np.moveaxis(picture.values, 2, 0)
        white = np.inf if value_type(picture) == "float64" else full_scale(picture.dtype)
        levels = tuple(_levels(channel, picture.valid, white) for channel in channels)
    return Sample(picture.colour, value_type(picture), picture.channel_names, levels, pixel_size)


def value_type(picture: Picture) -> str:
    return "float64" if picture.dtype.startswith("float") else picture.dtype


def collapse_grey(picture: Picture) -> Picture:
    """Grey that was saved as RGB, as the one channel that it is."""
    values = picture.values
    if not picture.colour:
        return picture
    for part in (values[::16, ::16], values):  # real colour shows in the first, at no cost
        if not all(np.array_equal(part[..., 0], part[..., other]) for other in (1, 2)):
            return picture
    names = default_channel_names(1)
    return Picture(values[..., :1], picture.valid, False, picture.dtype, names, picture.overview)


def _levels(channel: NDArray[Any], valid: NDArray[np.bool_] | None, white: float) -> Levels:
    """Percentiles alone would flatten sparse objects, so what a 3 x 3 patch reaches counts too."""
    channel = np.ascontiguousarray(channel)
    valid = _find_scanned(channel) if valid is None else valid
    values = channel.ravel() if valid is None else channel[valid]
    stride = max(1, values.size // _BULK_PIXELS) | 1
    bulk = np.sort(values[::stride], kind="stable")
    tail = int(bulk.size * _BULK_SHARE)
    low, high = float(bulk[tail]), float(bulk[-1 - tail])
    background, median = float(bulk[bulk.size // 3]), float(bulk[bulk.size // 2])
    whole = None if valid is None else _over_patches(np.minimum, valid)
    if min(channel.shape) < 3 or (whole is not None and not whole.any()):
        return Levels(*_widen_range(values, low, high), background)

    # For each block, the most that a whole patch reaches, and the least that one stays under.
    reached = _over_blocks(np.maximum, _over_patches(np.minimum, channel), whole, -np.inf)
    under = _over_blocks(np.minimum, _over_patches(np.maximum, channel), whole, np.inf)
    low, high = _widen_range(values, min(low, float(under.min())), max(high, float(reached.max())))
    clearance = _CLEAR_OF_NOISE * _noise(values, stride)
    has_contrast = reached - ndimage.minimum_filter(under, _SURROUNDING_BLOCKS) > clearance

    brightest = _over_blocks(np.maximum, channel[1:-1, 1:-1], whole, -np.inf)
    tops = np.minimum(np.minimum(brightest, reached + _FENCE * (reached - low)), high)
    is_object = has_contrast & (reached > median + clearance)
    saturated = reached >= min(high, _NEARLY_WHITE * white)
    peaks = [
        Peak(float(tops.flat[at]), bool(is_object.flat[at]), bool(saturated.flat[at]))
        for at in _highest_peaks(reached)
    ]
    empty = not has_contrast.any()
    is_noise = empty and _is_noise(np.clip(channel, low, high), valid)
    return Levels(low, high, background, empty, tuple(sorted(peaks, reverse=True)), is_noise)


def _find_scanned(channel: NDArray[Any]) -> NDArray[np.bool_] | None:
    """The pixels of a mosaic that were scanned, if it has gaps: rectangles of exactly 0."""
    if channel[::_BLOCK, ::_BLOCK].all():
        return None
    scanned = channel != 0
    n_steps = np.count_nonzero((scanned[1:] != scanned[:-1]).any(axis=1))
    reaches_edge = scanned[[0, -1]].any() or scanned[:, [0, -1]].any()
    # A drawn shape on black has no noise, and is no tile.
    is_mosaic = n_steps <= len(channel) // _SMALLEST_TILE and reaches_edge
    return scanned if is_mosaic and scanned.sum() > 1 and _noise(channel[scanned], 1) > 0 else None


def _is_noise(channel: NDArray[Any], valid: NDArray[np.bool_] | None) -> bool:
    """Whether neighbouring blocks' means differ no more than white noise makes them."""
    values = channel.astype(np.float32)
    if valid is not None:
        values[~valid] = values[valid].mean()
    means = ndimage.uniform_filter(values, _BLOCK)[_BLOCK // 2 :: _BLOCK, _BLOCK // 2 :: _BLOCK]
    contrast = means - ndimage.minimum_filter(means, _SURROUNDING_BLOCKS)
    steps = np.abs(np.diff(values, axis=1))
    return bool(contrast.max(initial=0) <= _FAINTEST_OBJECT * steps.mean())


def _widen_range(values: NDArray[Any], low: float, high: float) -> tuple[float, float]:
    """The range, widened to the values that lie not far beyond it."""
    reach = _FENCE * (high - low)
    lowest, highest = float(values.min()), float(values.max())
    if lowest < low - reach:
        lowest = float(values[values >= np.float64(low - reach)].min())
    if highest > high + reach:
        highest = float(values[values <= np.float64(high + reach)].max())
    return lowest, highest


def _noise(values: NDArray[Any], stride: int) -> float:
    """About the noise's standard deviation: the median step from a pixel to the next."""
    steps = np.subtract(values[1::stride], values[:-1:stride], dtype=np.float64)
    return float(np.median(np.abs(steps)))


def _highest_peaks(blocks: NDArray[np.float64]) -> NDArray[np.intp]:
    """The flat indices of the highest local maxima. A plateau is one."""
    is_peak = (blocks == ndimage.maximum_filter(blocks, 3)) & np.isfinite(blocks)
    plateaus = ndimage.label(is_peak, np.ones((3, 3)))[0]
    places = np.flatnonzero(is_peak)
    places = places[np.unique(plateaus.flat[places], return_index=True)[1]]
    return places[np.argsort(-blocks.flat[places], kind="stable")[:_KEPT_PEAKS]]


def _over_patches(extreme: np.ufunc, image: NDArray[Any]) -> NDArray[Any]:
    rows = extreme(extreme(image[:-2], image[1:-1]), image[2:])
    return np.asarray(extreme(extreme(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:]))


def _over_blocks(
    extreme: np.ufunc, image: NDArray[Any], counted: NDArray[np.bool_] | None, neutral: float
) -> NDArray[np.float64]:
    if counted is not None:
        image = np.where(counted, image, np.float64(neutral))
    for _ in range(2):  # down the rows, then down the columns
        blocks = image[::_BLOCK].copy()
        for offset in range(1, _BLOCK):
            rows = image[offset::_BLOCK]
            extreme(blocks[: len(rows)], rows, out=blocks[: len(rows)])
        image = blocks.T
    return image.astype(np.float64)
