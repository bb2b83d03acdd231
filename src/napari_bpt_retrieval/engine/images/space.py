"""How raw values become the feature channels that one collection's images share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError, QueryError
from napari_bpt_retrieval.engine.images.channels import (
    chosen_positions,
    common_layout,
    matched_channels,
)
from napari_bpt_retrieval.engine.images.colour import to_lab, to_yuv
from napari_bpt_retrieval.engine.images.picture import Picture, full_scale
from napari_bpt_retrieval.engine.images.samples import (
    Range,
    Sample,
    sample,
    value_type,
    without_false_colour,
)

_COLOUR_FEATURES = {"lab": ("lightness", "a", "b"), "yuv": ("Y", "U", "V")}
_RGB = "rgb"  # the key of the one range that red, green and blue share
_WHITES = (1.0, 255.0, 1023.0, 4095.0, 16383.0, 65535.0)
_TOLERANCE = 0.25  # of a range: values further out than this need a new one


@dataclass(frozen=True)
class Space:
    """A collection's channels and intensity ranges.

    The first feature is lightness, grey or the first channel. Two of chroma follow if any image
    is in colour, then the other channels. An image has 0 in those that it lacks.
    """

    colour_model: str
    colour: bool
    layout: tuple[str, ...]  # the channels of the images that are not read as colour
    chosen: tuple[int, ...] | None  # places in `layout`; a choice makes RGB three channels
    channel_counts: tuple[int, ...]  # how many channels the images have
    per_image: bool
    ranges: Mapping[str, Mapping[str, Range]]  # by value type, then by place in `layout` or "rgb"

    @classmethod
    def fit(
        cls,
        samples: Iterable[Sample],
        *,
        colour_model: str = "lab",
        channels: Sequence[int | str] | None = None,
        per_image: bool = False,
    ) -> Self:
        """The space that holds all of `samples`, whatever their order."""
        samples = list(samples)
        layout = common_layout(s.channel_names for s in samples if channels or not s.colour)
        space = cls(
            colour_model=colour_model,
            colour=not channels and any(s.colour for s in samples),
            layout=layout,
            chosen=chosen_positions(layout, channels) if channels else None,
            channel_counts=tuple(sorted({len(s.channel_names) for s in samples})),
            per_image=per_image,
            ranges={},
        )
        ranges: dict[str, dict[str, Range]] = {}
        for each in samples:
            for key, own in space._own_ranges(each).items():
                known = ranges.setdefault(each.dtype, {})
                known[key] = _union([own, known.get(key, own)])
        for dtype, known in ranges.items():
            if _RGB in known:
                known[_RGB] = _colour_range(known[_RGB], dtype)
        if space.colour:  # so that a grey photograph is like its colour twin
            ranges.setdefault("uint8", {}).update({_RGB: (0.0, 255.0), "0": (0.0, 255.0)})
        ordered = {dtype: dict(sorted(ranges[dtype].items())) for dtype in sorted(ranges)}
        return replace(space, ranges={} if per_image else ordered)

    @property
    def names(self) -> tuple[str, ...]:
        names = tuple(self.layout[place] for place in self._places)
        return _COLOUR_FEATURES[self.colour_model] + names[1:] if self.colour else names

    @property
    def signed(self) -> tuple[bool, ...]:
        """Which features are chroma, centred on 0. The others lie in 0..1."""
        return tuple(self.colour and i in (1, 2) for i in range(len(self.names)))

    def features(self, picture: Picture) -> NDArray[np.float32]:
        """The picture's features, as (len(names), rows, columns)."""
        picture = self.as_read(picture)
        count = len(self.names)
        if picture.colour:
            converted = self._from_rgb(picture)
            if count == 3 and self.colour:
                return converted
            filled = dict(enumerate(converted[: 3 if self.colour else 1]))
        else:
            unsigned = [i for i, signed in enumerate(self.signed) if not signed]
            filled = dict(zip(unsigned, np.moveaxis(self.scaled(picture), 2, 0), strict=True))
        features = np.zeros((count, *picture.shape), np.float32)
        for i, feature in filled.items():
            features[i] = feature
        return features

    def as_read(self, picture: Picture) -> Picture:
        """The picture with `colour` saying whether this collection takes it as colour."""
        picture = without_false_colour(picture)
        known = self.ranges.get(value_type(picture), {})
        # A bare array of three fluorescence channels looks just like a colour image.
        among_channels = len(self.layout) >= 3 and (
            not self.colour or (_RGB not in known and "2" in known)
        )
        if picture.colour and (self.chosen is not None or among_channels):
            return replace(picture, colour=False)
        return picture

    def scaled(self, picture: Picture) -> NDArray[np.float32]:
        """Red, green and blue, or the indexed channels, of `as_read(picture)`, in 0..1."""
        if picture.colour:
            return _unit(picture.values, self._range_for(picture, _RGB, range(3)))
        sources = matched_channels(picture.channel_names, self.layout, self._places)
        if all(source is None for source in sources):
            raise ImageError(
                f"The image has none of the chosen channels ({', '.join(self.names)}). "
                "Change the channels setting to include it."
            )
        scaled = np.zeros((len(sources), *picture.shape), np.float32)
        for i, (place, source) in enumerate(zip(self._places, sources, strict=True)):
            if source is not None:
                limits = self._range_for(picture, str(place), [source])
                scaled[i] = _unit(picture.values[..., source], limits)
        return np.moveaxis(scaled, 0, 2)

    def check_query(self, picture: Picture) -> None:
        """Refuse a query whose channels cannot be told apart from those that it lacks."""
        picture = self.as_read(picture)
        count = len(picture.channel_names)
        photographs = (picture.colour or count == 1) and (self.colour or len(self.layout) == 1)
        if not (photographs or count in (*self.channel_counts, len(self._places))):
            counts = " or ".join(map(str, self.channel_counts))
            raise QueryError(
                f"The query image has {count} channel(s), but the collection's have {counts}. "
                "Give the query the same channels, or index those that it has with the channels "
                "setting."
            )

    def misfit(self, sample: Sample) -> str | None:
        """Why this space cannot hold an image, if it cannot."""
        if sample.colour and self.chosen is None:
            if not self.colour:
                return "it is the first in colour"
        elif len(sample.channel_names) > len(self.layout):
            return f"it has {len(sample.channel_names)} channels, more than any before it"
        if self.per_image:
            return None
        for key, (low, high) in self._own_ranges(sample).items():
            known = self.ranges.get(sample.dtype, {}).get(key)
            if known is None:
                return f"it is the first of its kind with {sample.dtype} values"
            if not _holds(known, (low, high)):
                return (
                    f"its values ({low:g} to {high:g}) lie well outside the collection's range "
                    f"({known[0]:g} to {known[1]:g})"
                )
        return None

    def to_json(self) -> dict[str, Any]:
        ranges = {
            dtype: {key: list(limits) for key, limits in known.items()}
            for dtype, known in self.ranges.items()
        }
        plain = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        return plain | {"ranges": ranges}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        ranges = {
            dtype: {key: (float(low), float(high)) for key, (low, high) in known.items()}
            for dtype, known in data["ranges"].items()
        }
        fields: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in data.items()
        }
        return replace(cls(**fields), ranges=ranges)

    @property
    def _places(self) -> Sequence[int]:
        return range(len(self.layout)) if self.chosen is None else self.chosen

    def _from_rgb(self, picture: Picture) -> NDArray[np.float32]:
        if self.colour_model == "yuv":
            return to_yuv(self.scaled(picture))
        plain = picture.values.dtype == np.uint8 and not self.per_image
        return to_lab(picture.values if plain else self.scaled(picture))

    def _own_ranges(self, sample: Sample) -> dict[str, Range]:
        if not sample.ranges:
            return {}
        if sample.colour and self.chosen is None:
            return {_RGB: _union(sample.ranges)}
        sources = matched_channels(sample.channel_names, self.layout, self._places)
        return {
            str(place): sample.ranges[source]
            for place, source in zip(self._places, sources, strict=True)
            if source is not None
        }

    def _range_for(self, picture: Picture, key: str, sources: Iterable[int]) -> Range:
        dtype = value_type(picture)
        if known := self.ranges.get(dtype, {}).get(key):
            return known
        ranges = sample(picture.overview() if picture.overview else picture).ranges or [(0.0, 1.0)]
        own = _union([ranges[min(source, len(ranges) - 1)] for source in sources])
        if self.per_image:
            return own
        # A query of another type than the collection: most likely a converted copy.
        fitting = [limits for limits in self._converted(dtype, key) if _holds(limits, own)]
        fallback = _colour_range(own, dtype) if key == _RGB else own
        return min(fitting, key=lambda limits: limits[1] - limits[0], default=fallback)

    def _converted(self, dtype: str, key: str) -> Iterator[Range]:
        """The collection's ranges, as they would be after a rescaling or a cast to `dtype`."""
        twin = {_RGB: "0", "0": _RGB}.get(key, key)
        for stored, known in self.ranges.items():
            if limits := known.get(key, known.get(twin)):
                factor = full_scale(dtype) / full_scale(stored)
                yield limits[0] * factor, limits[1] * factor
                if np.can_cast(stored, dtype):
                    yield limits


def _union(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _holds(limits: Range, values: Range) -> bool:
    margin = _TOLERANCE * (limits[1] - limits[0])
    return limits[0] - margin <= values[0] and values[1] <= limits[1] + margin


def _colour_range(values: Range, dtype: str) -> Range:
    """From black to the white of the camera's bit depth, since stretching changes hues."""
    low, high = values
    if dtype == "uint8":
        return 0.0, 255.0
    white = next((white for white in _WHITES if -0.1 * white < low and high < 1.1 * white), None)
    # A narrow band far from black is an offset, not a grey picture.
    return values if white is None or high - low < min(low, white) / 4 else (0.0, white)


def _unit(values: NDArray[Any], limits: Range) -> NDArray[np.float32]:
    low, high = limits
    exact: Any = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    scaled = np.subtract(values, exact(low), dtype=exact)
    scaled /= exact(high - low) or 1
    return np.asarray(np.clip(scaled, 0, 1, out=scaled), np.float32)
