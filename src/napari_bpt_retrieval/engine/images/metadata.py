"""An image's scale, channel names and axes: by its file's word, the axes setting, or its shape.

Y and X are rows and columns, C is channels, and S is red, green and blue with an optional alpha
(or grey and alpha). Every other letter counts planes; Q and I mean that nothing says of what.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from napari_bpt_retrieval.engine.errors import ImageError, SettingsError
from napari_bpt_retrieval.engine.images.picture import full_scale
from napari_bpt_retrieval.engine.images.raster import Raster, Sliceable

_UNKNOWN_AXIS = re.compile("[QI]")
_MOST_TRAILING_CHANNELS = 16
_MOST_SAMPLES = 4
_ALPHA_PROBES = 64  # a side
_MICROMETRES = {
    **dict.fromkeys(["pm", "picometer"], 1e-6),
    **dict.fromkeys(["å", "angstrom", "\\u00c5", "\\u212b"], 1e-4),
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["um", "µm", "μm", "\\u00b5m", "\\u03bcm", "micron", "micrometer"], 1.0),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
    **dict.fromkeys(["in", "inch", "inche"], 25400.0),
}
# Names that would only keep files from matching. bioio and Micro-Manager make them up, and Fiji
# labels a slice with its place ("c:1/2 z:3/9 - cells.czi") or with the file that it came from.
PLACEHOLDER = re.compile(
    r"^Channel:\d|^Default$|^[czt]:\d+/\d+|\.(tiff?|png|jpe?g|czi|nd2|lif)\b", re.IGNORECASE
)
# Bio-Formats writes "macro image", or "slide.vsi - macro image", or "slide.qptiff [label]".
_EXTRA = re.compile(r"(.* - |.*\[)?(label|macro|thumbnail|overview|preview)( image)?\]?", re.I)


class Metadata(NamedTuple):
    """Lengths are in µm. What the file does not state is None or empty."""

    pixel_size: tuple[float, float] | None = None
    z_spacing: float | None = None
    channel_names: Sequence[str] = ()
    scene: str = ""
    stage_positions: Sequence[Any] = ()  # see `Raster`
    name: str = ""  # which may show it to be a preview
    notice: str | None = None  # of what had to be guessed

    @classmethod
    def of(cls, unit: object, height: Any, width: Any, depth: Any = None, **facts: Any) -> Self:
        """From a voxel's sides in a file's own unit. A figure that is no length is left out."""
        down, across, deep = (to_microns(side, unit) for side in (height, width, depth))
        return cls((down, across) if down and across else None, deep, **facts)

    @classmethod
    def merge(cls, accounts: Sequence[Self]) -> Self:
        """Take each fact from the first account that states it."""
        by_fact = zip(*accounts, strict=True)
        return cls._make(next(filter(None, facts), facts[0]) for facts in by_fact)

    def raster(self, levels: Sequence[Sliceable], axes: str, setting: str | None) -> Raster:
        """An array whose file states its axes, which the axes setting may yet correct."""
        return self.apply_to(make_raster(levels, axes, setting))

    def apply_to(self, raster: Raster) -> Raster:
        names = () if any(map(PLACEHOLDER.search, self.channel_names)) else self.channel_names
        facts = self._replace(channel_names=names, notice=raster.notice or self.notice)._asdict()
        return replace(raster, **{fact: facts[fact] for fact in facts.keys() - {"name"}})


def is_extra(name: str) -> bool:
    """Whether a series of this name is a preview, or a slide's label or macro photograph."""
    return _EXTRA.fullmatch(name.strip()) is not None


def to_microns(length: Any, unit: object) -> float | None:
    """A file's figure in µm, or None if it is absent, zero, or no length."""
    singular = str(unit).strip().lower().replace("metre", "meter").removesuffix("s")
    try:
        size = abs(float(length)) * _MICROMETRES.get(singular, 0.0)
    except (TypeError, ValueError):
        return None
    return size if 0 < size < math.inf else None


def check_axes(axes: str) -> str:
    """The axes setting in capitals, or a SettingsError."""
    letters = axes.upper()
    counts = [letters.count(axis) for axis in "YXCS"]
    if not re.fullmatch("[A-Z]+", letters) or counts[:2] != [1, 1] or max(counts) > 1:
        raise SettingsError(
            f"The axes setting {axes!r} is not valid. Give one letter an axis, with Y and X once "
            "each, C for channels, S for RGB colour, and Z or T for planes: CYX or ZYX, say."
        )
    return letters


def guess_raster(levels: Sequence[Sliceable], setting: str | None) -> Raster:
    """Read an array by the axes setting where that fits it, else by its shape."""
    if len(shape := levels[0].shape) < 2:
        raise ImageError(f"an array of shape {shape} is not an image")
    axes = guess_axes(shape)
    if setting is not None and _setting_applies(setting, axes, shape, guessed=True):
        return make_raster(levels, setting)
    if axes[-1] != "X" and shape[-1] in (2, 4) and 0 not in shape:
        axes = axes[:-1] + ("S" if _ends_in_alpha(levels[-1]) else "C")
    raster = make_raster(levels, axes)
    is_plain = axes[-1] == "X" or shape[-1] == 1 or (raster.colour and raster.dtype == "uint8")
    return raster if is_plain else replace(raster, notice=explain_guess(axes))


def make_raster(
    levels: Sequence[Sliceable], axes: str, setting: str | None = None, *, guessed: bool = False
) -> Raster:
    """An array with these axes, unless the axes setting corrects them."""
    shape = levels[0].shape
    if setting is not None and _setting_applies(setting, axes, shape, guessed=guessed):
        axes = setting
    samples = shape[axes.index("S")] if "S" in axes else 0
    notice = _explain_plane_guess(axes, shape)
    return Raster(levels, axes, colour=samples >= 3, alpha=samples in (2, 4), notice=notice)


def guess_axes(shape: Sequence[int]) -> str:
    """Axes for an array without metadata: a short last axis holds colours or channels."""
    if len(shape) > 2 and shape[-1] in (3, 4):
        return "Q" * (len(shape) - 3) + "YXS"
    if len(shape) > 2 and shape[-1] <= _MOST_TRAILING_CHANNELS and shape[-1] < min(shape[-3:-1]):
        return "Q" * (len(shape) - 3) + "YXC"
    return "Q" * (len(shape) - 2) + "YX"


def _setting_applies(setting: str, axes: str, shape: Sequence[int], *, guessed: bool) -> bool:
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


def _explain_plane_guess(axes: str, shape: Sequence[int]) -> str | None:
    """A sentence on an axis that could as well be channels as planes, if there is one."""
    place = next((n for n, axis in enumerate(axes) if axis in "QI" and shape[n] > 1), None)
    if "C" in axes or "S" in axes or place is None:
        return None
    before, after = (_UNKNOWN_AXIS.sub("T", s) for s in (axes[:place], axes[place + 1 :]))
    return (
        f"nothing says whether its axis of length {shape[place]} holds planes or channels; "
        f"set axes to {before}Z{after} or {before}C{after}"
    )


def explain_guess(axes: str) -> str:
    """A sentence on an axis that was taken for colours (S) or for channels (C)."""
    axes = _UNKNOWN_AXIS.sub("T", axes)
    return (
        f"it may hold colours or channels, and was read as "
        f"{'colours' if 'S' in axes else 'channels'}; set axes to {axes.replace('C', 'S')} for "
        f"colours or {axes.replace('S', 'C')} for channels"
    )


def _ends_in_alpha(data: Sliceable) -> bool:
    """Whether the last channel is opacity, which unlike a measurement sits at its extremes."""
    *leading, rows, columns, channels = data.shape
    grid = [slice(None, None, max(1, length // _ALPHA_PROBES)) for length in (rows, columns)]
    last = np.asarray(data[(*[0] * len(leading), *grid, channels - 1)])
    opaque = last == full_scale(last.dtype)
    return bool(opaque.mean() > 0.1 or (opaque.any() and (opaque | (last == 0)).mean() > 0.95))
