"""The intensity ranges of one channel, fitted so that no image spoils those of the others."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.images.samples import Levels

_GAP = 2.0  # specks are at least this many times as bright as everything else
_FEW_SPECKS = 8  # or one in every second image, if that is more
_OBJECTS_PER_SPECK = 2  # with fewer, the bright things are what the images are about
_OTHER_KIND = 1.5  # widths of a range, from its low end to the background of another kind of image
_STAINED = 4.0  # a well-stained field has at least this many times more signal than background
_SHOULDER = 0.25  # how quickly values above the range flatten, in widths of it
# In widths of a range: how far outside it an image may lie, and how far it may have moved.
_TOLERANCE = 0.25
_RAISED_LOW, _RAISED_HIGH = 0.1, 0.05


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

    @classmethod
    def plain(cls, low: float, high: float) -> Self:
        return cls(low, high, high)

    @property
    def width(self) -> float:
        return self.high - self.low

    def times(self, factor: float) -> Self:
        """This range with all its values multiplied."""
        values = self.low, self.high, self.ceiling, self.least_background
        return type(self)(*(factor * value for value in values))  # type: ignore[arg-type]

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

    def moved_to(self, other: "IntensityRange") -> Self:
        """This range at the offset of `other`, and widened if that is wider."""
        high = other.low + max(self.width, other.width)
        return type(self)(other.low, high, max(high, other.ceiling))

    def as_wide_as(self, width: float) -> Self:
        """This range from the same low end, with another width."""
        return self._replace(high=self.low + width, ceiling=max(self.ceiling, self.low + width))

    def scaled(self, values: NDArray[Any]) -> NDArray[np.float32]:
        exact: Any = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
        width = self.width or 1
        scaled = np.subtract(values, exact(self.low), dtype=exact)
        scaled /= exact(width)
        np.clip(scaled, 0, max(1, (self.ceiling - self.low) / width), out=scaled)
        if self.ceiling > self.high:
            above = scaled > 1
            scaled[above] = 1 + _SHOULDER * np.log1p((scaled[above] - 1) / _SHOULDER)
        return np.asarray(scaled, np.float32)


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
            ranges.append(lender.moved_to(fit_range(kind))._replace(least_background=halfway))
    return tuple(ranges)


def fit_range(images: Sequence[Levels]) -> IntensityRange:
    """The range from the lowest value to the highest that is not of a speck or a scale bar."""
    low, ceiling = min(image.low for image in images), max(image.high for image in images)
    high, limit = ceiling, _brightest_ordinary_peak(images, low)
    if limit is not None:
        clean = [image.high for image in images if not image.peaks or image.peaks[0].top <= limit]
        high = max([limit, *clean])
    darkest = min(image.background for image in images)
    return IntensityRange(
        low, high, ceiling, 0.0, darkest, has_few_objects=_has_few_objects(images)
    )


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


def _brightest_ordinary_peak(images: Sequence[Levels], low: float) -> float | None:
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
