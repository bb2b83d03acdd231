"""Which of a picture's channels is which of the collection's."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.images.picture import COLOUR_NAMES, default_channel_names

FURTHER_CHANNELS = 8
"""How many more channels a collection may have than its fullest image. All images pay for each."""

_NUMBERED = re.compile(r"channel (\d+)")


def merge_layouts(layouts: Iterable[tuple[str, ...]], *, limited: bool) -> tuple[str, ...]:
    """The names of a collection's channels: those of its fullest images, then any others.

    If `limited`, the rarest names past `FURTHER_CHANNELS` are left out.
    """
    counts = Counter(layouts)
    ordered = sorted(
        counts, key=lambda names: (is_named(names), len(names), counts[names], names), reverse=True
    )
    fullest = max((max(_numbers(names)) + 1 for names in counts), default=1)
    spellings: dict[str, str] = {}
    for names in ordered:
        if is_named(names) or names == COLOUR_NAMES:
            for name in names:
                spellings.setdefault(name.casefold(), name)
    named = tuple(spellings.values())[: fullest + FURTHER_CHANNELS if limited else None]
    return named + default_channel_names(fullest)[len(named) :]


def locate_channels(layout: Sequence[str], channels: Sequence[int | str]) -> tuple[int, ...]:
    """The places in `layout` of the channels that the user chose, by number or by name."""
    known: dict[int | str, int] = {i: i for i in range(len(layout))}
    known.update(_places(layout).items())
    positions = [known.get(c.casefold() if isinstance(c, str) else c) for c in channels]
    if None in positions:
        offered = ", ".join(f"{i} ({name})" for i, name in enumerate(layout))
        raise SettingsError(
            f"No image has the channel {channels[positions.index(None)]!r}. "
            f"Set channels to some of: {offered}."
        )
    return tuple(dict.fromkeys(position for position in positions if position is not None))


def match_channels(
    names: Sequence[str], layout: Sequence[str], chosen: Sequence[int]
) -> list[int | None]:
    """For each chosen place in `layout`, the picture's channel that fills it, if any does.

    Channels match by name, in any letter case. Where either side has no names, they match in order.
    """
    own = _places(names)
    by_name = is_named(names) and is_named(layout)
    if by_name or (tuple(names) == COLOUR_NAMES and own.keys() <= _places(layout).keys()):
        return [own.get(layout[place].casefold()) for place in chosen]
    numbers = _numbers(names)
    if len(names) == len(chosen) < len(layout) and tuple(names) in _bare(len(names)):
        return list(range(len(chosen)))  # it holds just the chosen ones
    return [numbers.index(place) if place in numbers else None for place in chosen]


def unknown_channels(names: Sequence[str], layout: Sequence[str]) -> list[str]:
    """The named channels that `layout` has no place for."""
    known = _places(layout)
    return [name for name in names if name.casefold() not in known] if is_named(names) else []


def is_named(names: Sequence[str]) -> bool:
    """Whether the names are the file's own. Any bare array of three channels looks like colour."""
    return tuple(names) not in _bare(len(names)) and not all(map(_NUMBERED.fullmatch, names))


def _bare(count: int) -> tuple[tuple[str, ...], ...]:
    return default_channel_names(count), COLOUR_NAMES


def _numbers(names: Sequence[str]) -> list[int]:
    """The places of unnamed channels. A plane that lacks some has the names of the others."""
    return [int(m[1]) if (m := _NUMBERED.fullmatch(name)) else i for i, name in enumerate(names)]


def _places(names: Sequence[str]) -> dict[str, int]:
    return {name.casefold(): place for place, name in enumerate(names)}
