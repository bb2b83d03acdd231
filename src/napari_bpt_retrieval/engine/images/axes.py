"""What the axes of an array mean.

Y and X are rows and columns, C is channels, and S is red, green and blue with an optional alpha
(or grey and alpha). Every other letter counts planes; Q and I mean that nothing says of what.
"""

import re
from collections.abc import Sequence

from napari_bpt_retrieval.engine.errors import SettingsError

UNKNOWN_AXES = "QI"
_MOST_TRAILING_CHANNELS = 16
_MOST_SAMPLES = 4


def checked_axes(axes: str) -> str:
    """The axes setting in capitals, or a SettingsError."""
    letters = axes.upper()
    counts = [letters.count(axis) for axis in "YXCS"]
    if not re.fullmatch("[A-Z]+", letters) or counts[:2] != [1, 1] or max(counts) > 1:
        raise SettingsError(
            f"The axes setting {axes!r} is not valid. Give one letter an axis, with Y and X once "
            "each, C for channels, S for RGB colour, and Z or T for planes: CYX or ZYX, say."
        )
    return letters


def guessed_axes(shape: Sequence[int]) -> str:
    """Axes for an array without metadata: a short last axis holds colours or channels."""
    if len(shape) > 2 and shape[-1] in (3, 4):
        return "Q" * (len(shape) - 3) + "YXS"
    if len(shape) > 2 and shape[-1] <= _MOST_TRAILING_CHANNELS and shape[-1] < min(shape[-3:-1]):
        return "Q" * (len(shape) - 3) + "YXC"
    return "Q" * (len(shape) - 2) + "YX"


def setting_applies(setting: str, axes: str, shape: Sequence[int], *, guessed: bool) -> bool:
    """Whether the axes setting, which a whole folder shares, can be meant for this image.

    It must have as many axes. It may move rows and columns only where they were `guessed`.
    """
    if len(setting) != len(shape):
        return False
    if "S" in setting and not 2 <= shape[setting.index("S")] <= _MOST_SAMPLES:
        return False
    if all(setting.index(axis) == axes.index(axis) for axis in "YX"):
        return True
    return guessed and all(shape[setting.index(axis)] > _MOST_SAMPLES for axis in "YX")


def ambiguity(axes: str, shape: Sequence[int]) -> str | None:
    """A sentence on an axis that could as well be channels as planes, if there is one."""
    if "C" in axes or "S" in axes:
        return None
    for position, (axis, length) in enumerate(zip(axes, shape, strict=True)):
        if axis in UNKNOWN_AXES and length > 1:
            before, after = (
                re.sub(f"[{UNKNOWN_AXES}]", "T", part)
                for part in (axes[:position], axes[position + 1 :])
            )
            return (
                f"nothing says whether its axis of length {length} holds planes or channels; "
                f"set axes to {before}Z{after} or {before}C{after}"
            )
    return None


def colour_doubt(axes: str, *, read_as_colour: bool) -> str:
    """A sentence on an S axis that may not hold colours."""
    axes = re.sub(f"[{UNKNOWN_AXES}]", "T", axes)
    return (
        f"it may hold colours or channels, and was read as "
        f"{'colours' if read_as_colour else 'channels'}; set axes to {axes} for colours or "
        f"{axes.replace('S', 'C')} for channels"
    )
