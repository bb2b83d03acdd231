"""What a file says of an image besides its pixels."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from napari_bpt_retrieval.engine.images.axes import make_raster
from napari_bpt_retrieval.engine.images.raster import Raster, Sliceable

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
# bioio and Micro-Manager make up a name where there is none. Fiji labels a slice with its place
# ("c:1/2 z:3/9 - cells.czi"), or with the file that it came from.
_PLACEHOLDER = re.compile(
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

    def raster(self, levels: Sequence[Sliceable], axes: str, setting: str | None) -> Raster:
        """An array whose file states its axes, which the axes setting may yet correct."""
        return self.applied_to(make_raster(levels, axes, setting))

    def applied_to(self, raster: Raster) -> Raster:
        names = () if any(map(is_placeholder, self.channel_names)) else self.channel_names
        facts = self._replace(channel_names=names)._asdict()
        return replace(raster, **{fact: facts[fact] for fact in facts.keys() - {"name"}})


def merge_metadata(accounts: Iterable[Metadata]) -> Metadata:
    """Each fact from the first account that states it."""
    stated: dict[str, object] = {}
    for account in accounts:
        stated = {name: fact for name, fact in account._asdict().items() if fact} | stated
    return Metadata()._replace(**stated)  # type: ignore[arg-type]


def is_placeholder(channel_name: str) -> bool:
    """Whether a name says nothing of its channel, and so would only keep files from matching."""
    return _PLACEHOLDER.search(channel_name) is not None


def is_extra(name: str) -> bool:
    """Whether a series of this name is a preview, or a slide's label or macro photograph."""
    return _EXTRA.fullmatch(name.strip()) is not None


def well_and_field(row: str, column: str, field: str) -> str:
    return f"{row}{column.zfill(2)} field {field}"


def micrometres(length: Any, unit: object) -> float | None:
    """A file's figure in µm, or None if it is absent, zero, or no length."""
    singular = str(unit).strip().lower().replace("metre", "meter").removesuffix("s")
    try:
        size = abs(float(length)) * _MICROMETRES.get(singular, 0.0)
    except (TypeError, ValueError):
        return None
    return size if 0 < size < math.inf else None


def pixel_size(height: Any, width: Any, unit: object) -> tuple[float, float] | None:
    """A pixel's height and width in µm, or None if the file's figures are not lengths."""
    down, across = micrometres(height, unit), micrometres(width, unit)
    return (down, across) if down and across else None
