"""How raw values become the feature channels that one collection's images share."""

import json
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from napari_bpt_retrieval.engine.errors import QueryError, SettingsError
from napari_bpt_retrieval.engine.images import intensity
from napari_bpt_retrieval.engine.images.colour import to_lab, to_yuv
from napari_bpt_retrieval.engine.images.intensity import IntensityRange, Levels, Sample, range_at
from napari_bpt_retrieval.engine.images.picture import (
    COLOUR_NAMES,
    Picture,
    PlaneInfo,
    full_scale,
    name_channels,
)

_COLOUR_FEATURES = {"lab": ("lightness", "a", "b"), "yuv": ("Y", "U", "V")}
_RGB = "rgb"  # the key of the one range that red, green and blue share
_WHITES = (1.0, 255.0, 1023.0, 4095.0, 16383.0, 65535.0)
_SAME_UNITS = 1.2  # ranges within this ratio give much the same features
_EIGHT_BITS = IntensityRange(0.0, 255.0, 255.0)
_FURTHER_CHANNELS = 8  # beyond those of a collection's fullest image, since all images pay for each
_NUMBERED = re.compile(r"channel (\d+)")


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
    # By value type, then by place in `layout` or "rgb": a range for each kind of image.
    ranges: Mapping[str, Mapping[str, tuple[IntensityRange, ...]]]
    usual_pixel_side: float | None = None  # in µm, if any image states its pixel size
    empty: tuple[int, ...] = ()  # places in `layout` that hold only noise, and are read as 0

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
        layouts = (s.channel_names for s in samples if channels or not s.colour)
        layout = _merge_layouts(layouts, limited=not channels)
        sides = [math.sqrt(math.prod(s.pixel_size)) for s in samples if s.pixel_size]
        space = cls(
            colour_model=colour_model,
            colour=not channels and any(s.colour for s in samples),
            layout=layout,
            chosen=_locate_channels(layout, channels) if channels else None,
            channel_counts=tuple(sorted({len(s.channel_names) for s in samples})),
            per_image=per_image,
            ranges={},
            usual_pixel_side=max(statistics.multimode(sides), default=None),
        )
        levels: dict[tuple[str, str], list[Levels]] = {}
        for each in samples:
            for key, own in space._map_levels(each).items():
                levels.setdefault((each.dtype, key), []).append(own)
        ranges: dict[str, dict[str, tuple[IntensityRange, ...]]] = {}
        for (dtype, key), images in levels.items():
            fitted = [_fit_colour(images, dtype)] if key == _RGB else intensity.fit_ranges(images)
            ranges.setdefault(dtype, {})[key] = tuple(fitted)
        if space.colour:  # so that a grey photograph is like its colour twin
            ranges.setdefault("uint8", {}).update({_RGB: (_EIGHT_BITS,), "0": (_EIGHT_BITS,)})
        ordered = {dtype: dict(sorted(ranges[dtype].items())) for dtype in sorted(ranges)}
        filled = {key for (_, key), images in levels.items() if not all(e.is_noise for e in images)}
        empty = {key for _, key in levels} - filled
        # Channels that were asked for stay, and so does the only kind that there is.
        places = () if channels or not filled or space.colour else sorted(map(int, empty))
        return replace(space, ranges={} if per_image else ordered, empty=tuple(places))

    @property
    def names(self) -> tuple[str, ...]:
        names = tuple(self.layout[place] for place in self._places)
        return _COLOUR_FEATURES[self.colour_model] + names[1:] if self.colour else names

    @property
    def signed(self) -> tuple[bool, ...]:
        """Which features are chroma, centred on 0. The others lie in 0..1, but for specks."""
        return tuple(self.colour and i in (1, 2) for i in range(len(self.names)))

    @property
    def empty_features(self) -> tuple[int, ...]:
        """The places in `names` of the channels that hold only noise."""
        return tuple(i for i, place in enumerate(self._places) if place in self.empty)

    def pixel_scale(self, pixel_size: tuple[float, float] | None) -> float:
        """The side of a square pixel of the same area, in usual ones. An unknown size is usual."""
        usual = self.usual_pixel_side
        return math.sqrt(math.prod(pixel_size)) / usual if pixel_size and usual else 1.0

    def features(self, picture: Picture) -> NDArray[np.float32]:
        """The picture's features, as (len(names), rows, columns)."""
        picture = self.as_read(picture)
        own = self._from_rgb(picture) if picture.colour else self._scale_channels(picture)
        places = range(3 if self.colour else 1) if picture.colour else self._unsigned
        if len(places) == len(self.names):
            return own[: len(places)]
        features = np.zeros((len(self.names), *picture.shape), np.float32)
        features[list(places)] = own[: len(places)]
        return features

    def as_read(self, picture: Picture) -> Picture:
        """The picture with `colour` saying whether this collection takes it as colour."""
        picture = intensity.collapse_grey(picture)
        known = self.ranges.get(intensity.value_type(picture), {})
        # A bare array of three fluorescence channels looks just like a colour image.
        is_channels = not self.colour or (_RGB not in known and "2" in known)
        is_channels = self.chosen is not None or (is_channels and len(self.layout) >= 3)
        return replace(picture, colour=False) if picture.colour and is_channels else picture

    def rescale(self, picture: Picture) -> NDArray[np.float32]:
        """Red, green and blue, or the indexed channels, of `as_read(picture)`, in 0..1."""
        if picture.colour:
            limits = self._pick_range(picture, _RGB)
            return limits._replace(ceiling=limits.high).rescale(picture.values)
        channels = self._scale_channels(picture)
        return np.moveaxis(np.minimum(channels, 1, out=channels), 0, 2)

    def lacking(self, channel_names: Sequence[str]) -> list[str]:
        """The indexed channels that an image with these, not read as colour, does not have."""
        sources = self._find_sources(channel_names)
        return [self.layout[place] for place in sources if sources[place] is None]

    def lacking_in(self, picture: Picture) -> tuple[int, ...]:
        """The places in `names` of the channels that a picture does not have."""
        if (picture := self.as_read(picture)).colour:
            return tuple(self._unsigned[1:])
        sources = self._find_sources(picture.channel_names).values()
        return tuple(i for i, source in zip(self._unsigned, sources, strict=True) if source is None)

    def weights_in(self, info: PlaneInfo, weights: Sequence[float]) -> list[float]:
        """Weights of the features in `names`, for an image's own channels; 0 if not indexed."""
        if info.colour and (self.colour or len(self.layout) == 1):
            return [1.0] * len(info.channel_names)  # each feature mixes red, green and blue
        places = dict(
            zip(self._find_sources(info.channel_names).values(), self._unsigned, strict=True)
        )
        return [weights[places[c]] if c in places else 0.0 for c in range(len(info.channel_names))]

    def for_query(self, picture: Picture) -> Self:
        """This space, with ranges moved to a query that has another offset or exposure."""
        self.check_query(picture)
        picture = self.as_read(picture)
        dtype = intensity.value_type(picture)
        known = dict(self.ranges.get(dtype, {}))
        if picture.colour and dtype == "uint8":
            return self
        own_levels = self._map_levels(replace(intensity.sample(picture), colour=picture.colour))
        for key, own in own_levels.items():
            if key in known and not (usual := range_at(known[key], own.background)).holds(own):
                known[key] = (_fit_colour([own], dtype) if key == _RGB else usual.adapt_to(own),)
        shown = {key for key, own in own_levels.items() if not own.is_noise}
        empty = tuple(place for place in self.empty if str(place) not in shown)
        ranges = {**self.ranges, dtype: known} if known else self.ranges
        return replace(self, ranges=ranges, empty=empty)

    def in_units_of(self, other: Self) -> Self:
        """This space, with the widths of another's ranges and its usual pixel, if they differ much.

        Each range keeps its own low end, since a camera's offset is no property of a sample.
        """
        sources = self._find_sources(other.layout)
        keys = {_RGB: _RGB} | {str(place): str(source) for place, source in sources.items()}
        ranges = {dtype: dict(known) for dtype, known in self.ranges.items()}
        side = self.usual_pixel_side and (other.usual_pixel_side or self.usual_pixel_side)
        ratios = [1.0, (side or 1) / (self.usual_pixel_side or 1)]
        for dtype, known in self.ranges.items():
            for key, kinds in known.items():
                theirs = other.ranges.get(dtype, {}).get(keys.get(key, ""))
                if theirs and keys[key] not in map(str, other.empty):
                    ranges[dtype][key] = tuple(each.match_width(theirs) for each in kinds)
                    ratios += [(e.match_width(theirs).width or 1) / (e.width or 1) for e in kinds]
        empty = tuple(place for place in self.empty if sources[place] in (None, *other.empty))
        if max(*ratios, 1 / min(ratios)) <= _SAME_UNITS and empty == self.empty:
            return self
        return replace(self, ranges=ranges, usual_pixel_side=side, empty=empty)

    def check_query(self, picture: Picture) -> None:
        """Refuse a query whose channels cannot be told apart from those that it lacks."""
        picture = self.as_read(picture)
        count = len(picture.channel_names)
        lacks_all = len(self.lacking(picture.channel_names)) == len(self._places)
        if lacks_all and _is_named(picture.channel_names):
            raise QueryError(
                f"The query image has the channels {', '.join(picture.channel_names)}, but the "
                f"collection has {', '.join(self.names)}. Paint on an image of the collection, "
                "or give the query as an array, whose channels are matched in order."
            )
        photographs = (picture.colour or count == 1) and (self.colour or len(self.layout) == 1)
        if not (photographs or count in (*self.channel_counts, len(self._places))):
            counts = " or ".join(map(str, self.channel_counts))
            raise QueryError(
                f"The query image has {count} channel(s), but the collection's have {counts}. "
                "Give the query the same channels, or set channels to those that it has."
            )

    def misfit(self, sample: Sample) -> str | None:
        """Why this space cannot hold an image, if it cannot."""
        room = max(self.channel_counts) + _FURTHER_CHANNELS
        has_room = not self.chosen and len(self.layout) < room
        if sample.colour and self.chosen is None:
            if not self.colour:
                return "it is the first in colour"
        elif len(sample.channel_names) > len(self.layout):
            return f"it has {len(sample.channel_names)} channels, more than any before it"
        elif has_room and (unknown := find_unknown_channels(sample.channel_names, self.layout)):
            return f"it is the first with the channel {unknown[0]}"
        if sample.pixel_size and self.usual_pixel_side is None:
            return "it is the first that states its pixel size"
        own_levels = self._map_levels(sample)
        for place in self.empty:
            if str(place) in own_levels and not own_levels[str(place)].is_noise:
                return f"it is the first with more than noise in the channel {self.layout[place]}"
        if self.per_image:
            return None
        for key, own in own_levels.items():
            known = self.ranges.get(sample.dtype, {}).get(key)
            if known is None:
                return f"it is the first of its kind with {sample.dtype} values"
            nearest = range_at(known, own.background)
            if nearest.spoils(own):
                return "it is far dimmer than the images before it"
            if not nearest.holds(own):
                return (
                    f"its values ({own.low:g} to {own.high:g}) lie well outside the collection's "
                    f"range ({nearest.low:g} to {nearest.ceiling:g})"
                )
        return None

    def to_json(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(asdict(self))))  # with lists for tuples

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return TypeAdapter(cls).validate_python(data)

    @property
    def _places(self) -> Sequence[int]:
        return range(len(self.layout)) if self.chosen is None else self.chosen

    @property
    def _unsigned(self) -> list[int]:
        return [place for place, signed in enumerate(self.signed) if not signed]

    def _find_sources(self, channel_names: Sequence[str]) -> dict[int, int | None]:
        """For each indexed place in `layout`, which of an image's channels fills it, if any."""
        sources = _match_channels(channel_names, self.layout, self._places)
        return dict(zip(self._places, sources, strict=True))

    def _from_rgb(self, picture: Picture) -> NDArray[np.float32]:
        if self.colour_model == "yuv":
            return to_yuv(self.rescale(picture))
        plain = picture.values.dtype == np.uint8 and not self.per_image
        return to_lab(picture.values if plain else self.rescale(picture))

    def _scale_channels(self, picture: Picture) -> NDArray[np.float32]:
        scaled = np.zeros((len(self._places), *picture.shape), np.float32)
        for i, (place, source) in enumerate(self._find_sources(picture.channel_names).items()):
            if source is not None and place not in self.empty:
                limits = self._pick_range(picture, str(place), source)
                scaled[i] = limits.rescale(picture.values[..., source])
        return scaled

    def _map_levels(self, sample: Sample) -> dict[str, Levels]:
        if not sample.levels:
            return {}
        if sample.colour and self.chosen is None:
            return {_RGB: _pool_levels(sample.levels)}
        sources = self._find_sources(sample.channel_names).items()
        return {str(place): sample.levels[own] for place, own in sources if own is not None}

    def _pick_range(self, picture: Picture, key: str, source: int | None = None) -> IntensityRange:
        """The range of the picture's channel `source`, or without one, of its colour."""
        dtype = intensity.value_type(picture)
        known = self.ranges.get(dtype, {}).get(key, ())
        if len(known) == 1:
            return known[0]
        own = _sample_plane(picture, source)
        if known or self.per_image:
            return range_at(known, own.background) if known else intensity.fit_range([own])
        # A query of another type than the collection: most likely a converted copy.
        converted = (range_at(kinds, own.background) for kinds in self._convert_ranges(dtype, key))
        fitting = [each for each in converted if each.holds(own)]
        fallback = _fit_colour([own], dtype) if key == _RGB else intensity.fit_range([own])
        return min(fitting, key=lambda limits: limits.width, default=fallback)

    def _convert_ranges(self, dtype: str, key: str) -> Iterator[Sequence[IntensityRange]]:
        """The collection's ranges, as they would be after a rescaling or a cast to `dtype`."""
        twin = {_RGB: "0", "0": _RGB}.get(key, key)
        for stored, known in self.ranges.items():
            if kinds := known.get(key, known.get(twin)):
                factor = full_scale(dtype) / full_scale(stored)
                yield [IntensityRange(*np.multiply(each[:4], factor).tolist()) for each in kinds]
                if np.can_cast(stored, dtype):
                    yield kinds


def _sample_plane(picture: Picture, source: int | None) -> Levels:
    """The levels of a channel, or of all, in the whole plane, so that its windows agree."""
    plane = picture.overview() if picture.overview else picture
    if source is not None:
        plane = replace(plane, values=plane.values[..., source : source + 1], colour=False)
    levels = intensity.sample(plane).levels or [Levels(0.0, 1.0, 0.0)]
    return _pool_levels(levels) if source is None else levels[0]


def _pool_levels(levels: Sequence[Levels]) -> Levels:
    low, high = min(each.low for each in levels), max(each.high for each in levels)
    return Levels(low, high, background=low)


def _fit_colour(images: Sequence[Levels], dtype: str) -> IntensityRange:
    """From black to the white of the camera's bit depth, since stretching changes hues."""
    if dtype == "uint8":
        return _EIGHT_BITS
    together = _pool_levels(images)
    low, high = together.low, together.high
    white = next((white for white in _WHITES if -0.1 * white < low and high < 1.1 * white), None)
    # A narrow band far from black is an offset, not a grey picture.
    if white is None or high - low < min(low, white) / 4:
        return IntensityRange(low, high, high)
    return IntensityRange(0.0, white, white)


def _merge_layouts(layouts: Iterable[tuple[str, ...]], *, limited: bool) -> tuple[str, ...]:
    """The names of a collection's channels: those of its fullest images, then any others.

    If `limited`, the rarest names past `_FURTHER_CHANNELS` are left out.
    """
    counts = Counter(layouts)
    ordered = sorted(
        counts, key=lambda names: (_is_named(names), len(names), counts[names], names), reverse=True
    )
    fullest = max((max(_parse_places(names)) + 1 for names in counts), default=1)
    spellings: dict[str, str] = {}
    for names in ordered:
        if _is_named(names) or names == COLOUR_NAMES:
            for name in names:
                spellings.setdefault(name.casefold(), name)
    named = tuple(spellings.values())[: fullest + _FURTHER_CHANNELS if limited else None]
    return named + name_channels(fullest)[len(named) :]


def _locate_channels(layout: Sequence[str], channels: Sequence[int | str]) -> tuple[int, ...]:
    """The places in `layout` of the channels that the user chose, by number or by name."""
    known: dict[int | str, int] = {i: i for i in range(len(layout))}
    known.update(_index_names(layout).items())
    positions = [known.get(c.casefold() if isinstance(c, str) else c) for c in channels]
    if None in positions:
        offered = ", ".join(f"{i} ({name})" for i, name in enumerate(layout))
        raise SettingsError(
            f"No image has the channel {channels[positions.index(None)]!r}. "
            f"Set channels to some of: {offered}."
        )
    return tuple(dict.fromkeys(position for position in positions if position is not None))


def _match_channels(
    names: Sequence[str], layout: Sequence[str], chosen: Sequence[int]
) -> list[int | None]:
    """For each chosen place in `layout`, the picture's channel that fills it, if any does.

    Channels match by name, in any letter case. Where either side has no names, they match in order.
    """
    own = _index_names(names)
    by_name = _is_named(names) and _is_named(layout)
    if by_name or (tuple(names) == COLOUR_NAMES and own.keys() <= _index_names(layout).keys()):
        return [own.get(layout[place].casefold()) for place in chosen]
    numbers = _parse_places(names)
    is_bare = tuple(names) in (name_channels(len(names)), COLOUR_NAMES)
    if is_bare and len(names) == len(chosen) < len(layout):
        return list(range(len(chosen)))  # it holds just the chosen ones
    return [numbers.index(place) if place in numbers else None for place in chosen]


def find_unknown_channels(names: Sequence[str], layout: Sequence[str]) -> list[str]:
    """The named channels that `layout` has no place for."""
    known = _index_names(layout)
    return [name for name in names if name.casefold() not in known] if _is_named(names) else []


def _is_named(names: Sequence[str]) -> bool:
    """Whether the names are the file's own. Any bare array of three channels looks like colour."""
    is_bare = tuple(names) in (name_channels(1), COLOUR_NAMES)
    return not is_bare and not all(map(_NUMBERED.fullmatch, names))


def _parse_places(names: Sequence[str]) -> list[int]:
    """The places of unnamed channels. A plane that lacks some has the names of the others."""
    return [int(m[1]) if (m := _NUMBERED.fullmatch(name)) else i for i, name in enumerate(names)]


def _index_names(names: Sequence[str]) -> dict[str, int]:
    return {name.casefold(): place for place, name in enumerate(names)}
