"""Where each channel's values lie, and ranges fitted to them so that no image spoils another."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_bpt_retrieval.engine.images.picture import Picture, full_scale, name_channels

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

_GAP = 2.0  # specks are at least this many times as bright as everything else
_FEW_SPECKS = 8  # or one in every second image, if that is more
_OBJECTS_PER_SPECK = 2  # with fewer, the bright things are what the images are about
_OTHER_KIND = 1.5  # widths of a range, from its low end to the background of another kind of image
_STAINED = 4.0  # a well-stained field has at least this many times more signal than background
_SHOULDER = 0.25  # how quickly values above the range flatten, in widths of it
# In widths of a range: how far outside it an image may lie, and how far it may have moved.
_TOLERANCE = 0.25
_RAISED_LOW, _RAISED_HIGH = 0.1, 0.05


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


class IntensityRange(NamedTuple):
    """Values from `low` to `high` become 0 to 1.

    A few things may be far brighter, up to `ceiling`. They go on above 1, logarithmically, so
    they stay different from the rest without taking its contrast.
    """

    low: float
    high: float
    ceiling: float
    least_background: float = 0.0  # among several ranges, that of the images that it is for
    # What it was fitted to, by which a later image can tell that it would have changed the fit.
    darkest_background: float | None = None
    has_few_objects: bool = False

    @property
    def width(self) -> float:
        return self.high - self.low

    def holds(self, levels: Levels) -> bool:
        if levels.is_black:
            return True
        below, above = self.low - levels.low, levels.high - self.ceiling
        if -below > _RAISED_LOW * self.width and above > _RAISED_HIGH * self.width:
            return False  # it has another offset
        margin = _TOLERANCE * self.width
        return below <= margin and above <= _TOLERANCE * (self.ceiling - self.low)

    def spoils(self, levels: Levels) -> bool:
        """Whether an image that it holds would show it to be of another kind, or of specks."""
        width = levels.high - levels.low
        if levels.empty or _GAP * width > self.width:
            return False
        darkest = self.darkest_background
        is_darker_kind = darkest is not None and darkest - levels.low > _OTHER_KIND * width
        return is_darker_kind or (self.has_few_objects and not _has_few_objects([levels]))

    def adapt_to(self, query: Levels) -> Self:
        """Return this range for a query that it does not hold."""
        own = fit_range([query])
        if self.holds(replace(query, high=own.high)):  # only a speck lies outside
            return self._replace(ceiling=max(self.ceiling, own.ceiling))
        return self.move_to(own)

    def move_to(self, other: "IntensityRange") -> Self:
        """This range at the offset of `other`, and widened if that is wider."""
        high = other.low + max(self.width, other.width)
        return type(self)(other.low, high, max(high, other.ceiling))

    def match_width(self, others: Sequence["IntensityRange"]) -> Self:
        """Return this range from the same low end, with the width of its kind among `others`."""
        high = self.low + range_at(others, max(self.low, self.least_background)).width
        return self._replace(high=high, ceiling=max(self.ceiling, high))

    def rescale(self, values: NDArray[Any]) -> NDArray[np.float32]:
        exact: Any = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
        width = self.width or 1
        scaled = np.subtract(values, exact(self.low), dtype=exact)
        scaled /= exact(width)
        np.clip(scaled, 0, max(1, (self.ceiling - self.low) / width), out=scaled)
        if self.ceiling > self.high:
            above = scaled > 1
            scaled[above] = 1 + _SHOULDER * np.log1p((scaled[above] - 1) / _SHOULDER)
        return np.asarray(scaled, np.float32)


def sample(picture: Picture, pixel_size: tuple[float, float] | None = None) -> Sample:
    picture = collapse_grey(picture)
    levels: tuple[Levels, ...] = ()
    if picture.valid is None or picture.valid.any():
        channels = np.moveaxis(picture.values, 2, 0)
        white = np.inf if value_type(picture) == "float64" else full_scale(picture.dtype)
        levels = tuple(_measure_levels(channel, picture.valid, white) for channel in channels)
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
    names = name_channels(1)
    return Picture(values[..., :1], picture.valid, False, picture.dtype, names, picture.overview)


def _measure_levels(channel: NDArray[Any], valid: NDArray[np.bool_] | None, white: float) -> Levels:
    """Percentiles alone would flatten sparse objects, so what a 3 x 3 patch reaches counts too."""
    channel = np.ascontiguousarray(channel)
    valid = _find_scanned(channel) if valid is None else valid
    values = channel.ravel() if valid is None else channel[valid]
    stride = max(1, values.size // _BULK_PIXELS) | 1
    bulk = np.sort(values[::stride], kind="stable")
    tail = int(bulk.size * _BULK_SHARE)
    low, high = float(bulk[tail]), float(bulk[-1 - tail])
    background, median = float(bulk[bulk.size // 3]), float(bulk[bulk.size // 2])
    whole = None if valid is None else _filter_patches(np.minimum, valid)
    if min(channel.shape) < 3 or (whole is not None and not whole.any()):
        return Levels(*_widen_range(values, low, high), background)

    # For each block, the most that a whole patch reaches, and the least that one stays under.
    reached = _reduce_blocks(np.maximum, _filter_patches(np.minimum, channel), whole, -np.inf)
    under = _reduce_blocks(np.minimum, _filter_patches(np.maximum, channel), whole, np.inf)
    low, high = _widen_range(values, min(low, float(under.min())), max(high, float(reached.max())))
    clearance = _CLEAR_OF_NOISE * _estimate_noise(values, stride)
    has_contrast = reached - ndimage.minimum_filter(under, _SURROUNDING_BLOCKS) > clearance

    brightest = _reduce_blocks(np.maximum, channel[1:-1, 1:-1], whole, -np.inf)
    tops = np.minimum(np.minimum(brightest, reached + _FENCE * (reached - low)), high)
    is_object = has_contrast & (reached > median + clearance)
    saturated = reached >= min(high, _NEARLY_WHITE * white)
    peaks = [
        Peak(float(tops.flat[at]), bool(is_object.flat[at]), bool(saturated.flat[at]))
        for at in _find_peaks(reached)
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
    is_mosaic = n_steps <= len(channel) // _SMALLEST_TILE and reaches_edge and scanned.sum() > 1
    return scanned if is_mosaic and _estimate_noise(channel[scanned], 1) > 0 else None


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


def _estimate_noise(values: NDArray[Any], stride: int) -> float:
    """About the noise's standard deviation: the median step from a pixel to the next."""
    steps = np.subtract(values[1::stride], values[:-1:stride], dtype=np.float64)
    return float(np.median(np.abs(steps)))


def _find_peaks(blocks: NDArray[np.float64]) -> NDArray[np.intp]:
    """The flat indices of the highest local maxima. A plateau is one."""
    is_peak = (blocks == ndimage.maximum_filter(blocks, 3)) & np.isfinite(blocks)
    plateaus = ndimage.label(is_peak, np.ones((3, 3)))[0]
    places = np.flatnonzero(is_peak)
    places = places[np.unique(plateaus.flat[places], return_index=True)[1]]
    return places[np.argsort(-blocks.flat[places], kind="stable")[:_KEPT_PEAKS]]


def _filter_patches(extreme: np.ufunc, image: NDArray[Any]) -> NDArray[Any]:
    rows = extreme(extreme(image[:-2], image[1:-1]), image[2:])
    return np.asarray(extreme(extreme(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:]))


def _reduce_blocks(
    extreme: np.ufunc, image: NDArray[Any], counted: NDArray[np.bool_] | None, neutral: float
) -> NDArray[np.float64]:
    if counted is not None:
        image = np.where(counted, image, np.float64(neutral))
    for _ in range(2):  # down the rows, then down the columns
        padded = np.pad(image, [(0, -len(image) % _BLOCK), (0, 0)], "edge")
        image = extreme.reduce(padded.reshape(-1, _BLOCK, image.shape[1]), axis=1).T
    return image.astype(np.float64)


def fit_ranges(images: Sequence[Levels]) -> tuple[IntensityRange, ...]:
    """One range for each kind of image, such as fluorescence and bright-field, from dark to bright.

    A kind that has only empty images borrows another's width, so that its noise is not stretched.
    """
    images = [image for image in images if not image.is_black] or images
    kinds = _split_by_background(images)
    filled = [kind for kind in kinds if not all(image.empty for image in kind)]
    if len(kinds) == 1 or not filled:
        return (fit_range(images),)
    ranges, lender = [], fit_range(filled[0])
    darker_background = kinds[0][0].background
    for kind in kinds:
        halfway = (darker_background + kind[0].background) / 2
        darker_background = kind[-1].background
        if kind in filled:
            lender = fit_range(kind)
            ranges.append(lender._replace(least_background=halfway))
        elif not all(map(lender.holds, kind)):
            ranges.append(lender.move_to(fit_range(kind))._replace(least_background=halfway))
    return tuple(ranges)


def fit_range(images: Sequence[Levels]) -> IntensityRange:
    """The range from the lowest value to the highest that is not of a speck or a scale bar."""
    low, ceiling = min(image.low for image in images), max(image.high for image in images)
    high, limit = ceiling, _find_peak_below_specks(images, low)
    if limit is not None:
        clean = [image.high for image in images if not image.peaks or image.peaks[0].top <= limit]
        high = max([limit, *clean])
    darkest = min(image.background for image in images)
    return IntensityRange(low, high, ceiling, 0.0, darkest, _has_few_objects(images))


def _has_few_objects(images: Sequence[Levels]) -> bool:
    peaks = (peak for image in images for peak in image.peaks)
    return sum(peak.is_object and not peak.saturated for peak in peaks) <= _FEW_SPECKS


def range_at(ranges: Sequence[IntensityRange], background: float) -> IntensityRange:
    """Of `fit_ranges`, the one for an image with this background."""
    return next((each for each in ranges[::-1] if each.least_background <= background), ranges[0])


def _split_by_background(images: Sequence[Levels]) -> list[list[Levels]]:
    """The images in order of background, split where another kind begins."""
    first, *others = sorted(images, key=lambda each: (each.background, each.low, each.high))
    kinds, low = [[first]], first.low
    for image in others:
        # Only a leap in background can begin one, which saves most fits.
        leaps = image.background - low > _OTHER_KIND * (kinds[-1][-1].background - low)
        if leaps and _is_other_kind(image, fit_range(kinds[-1])):
            kinds.append([])
            low = image.low
        kinds[-1].append(image)
        low = min(low, image.low)
    return kinds


def _is_other_kind(image: Levels, darker: IntensityRange) -> bool:
    """Whether its background is far above the darker images' objects, and not just by staining.

    A well-stained field may have more background than a control has signal, but its own objects
    are then brighter by much more.
    """
    rise = image.background - darker.low
    signal = fit_range([image]).high - image.background
    return rise > _OTHER_KIND * darker.width and signal < _STAINED * rise


def _find_peak_below_specks(images: Sequence[Levels], low: float) -> float | None:
    """The top of the brightest peak under a few far brighter ones, if there are such."""
    peaks = [(peak, number) for number, image in enumerate(images) for peak in image.peaks]
    peaks.sort(key=lambda each: each[0], reverse=True)
    objects_below = sum(peak.is_object for peak, _ in peaks)
    most_specks = max(_FEW_SPECKS, len(images) // 2)
    specks, with_saturation = 0, set()
    found = None
    for (peak, number), (following, _) in itertools.pairwise(peaks):
        objects_below -= peak.is_object
        if peak.saturated:  # every image may have a scale bar, with lettering
            with_saturation.add(number)
        else:
            specks += 1
        needed = max(1, _OBJECTS_PER_SPECK * specks + len(with_saturation))
        if specks > most_specks or objects_below < needed:
            break
        if peak.top - low > _GAP * (following.top - low):
            found = following.top
    return found
