"""Which of a picture's channels is which of the collection's."""

from collections import Counter
from collections.abc import Iterable, Sequence

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.images.picture import default_channel_names


def common_layout(layouts: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """The names of a collection's channels: the most that an image has, as most name them."""
    counts = Counter(layouts)
    return max(
        counts,
        key=lambda names: (len(names), _is_named(names), counts[names], names),
        default=default_channel_names(1),
    )


def chosen_positions(layout: Sequence[str], channels: Sequence[int | str]) -> tuple[int, ...]:
    """The places in `layout` of the channels that the user chose, by number or by name."""
    by_name: dict[int | str, int] = {name.casefold(): i for i, name in enumerate(layout)}
    known = {i: i for i in range(len(layout))} | by_name
    positions = [known.get(c.casefold() if isinstance(c, str) else c) for c in channels]
    if None in positions:
        offered = ", ".join(f"{i} ({name})" for i, name in enumerate(layout))
        raise SettingsError(
            f"No image has the channel {channels[positions.index(None)]!r}. "
            f"Set channels to some of: {offered}."
        )
    return tuple(dict.fromkeys(position for position in positions if position is not None))


def matched_channels(
    names: Sequence[str], layout: Sequence[str], chosen: Sequence[int]
) -> list[int | None]:
    """For each chosen place in `layout`, the picture's channel that fills it, if any does.

    Channels match by name, and what is left over matches in order.
    """
    if len(names) == len(chosen) < len(layout) and not _is_named(tuple(names)):
        return list(range(len(chosen)))  # it holds just the chosen ones
    others = iter([i for i, name in enumerate(names) if name not in layout])
    filled = [names.index(name) if name in names else next(others, None) for name in layout]
    return [filled[position] for position in chosen]


def _is_named(names: tuple[str, ...]) -> bool:
    return names != default_channel_names(len(names))
