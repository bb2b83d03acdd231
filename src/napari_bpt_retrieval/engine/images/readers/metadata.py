"""What a file says of an image besides its pixels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from napari_bpt_retrieval.engine.images.raster import Raster

# bioio and Micro-Manager make up a name where there is none. Fiji labels a slice with its place
# ("c:1/2 z:3/9 - cells.czi"), or with the file that it came from.
_PLACEHOLDER = re.compile(
    r"^Channel:\d|^Default$|^[czt]:\d+/\d+|\.(tiff?|png|jpe?g|czi|nd2|lif)\b", re.IGNORECASE
)


class Metadata(NamedTuple):
    """Lengths are in µm. What the file does not state is None or empty."""

    pixel_size: tuple[float, float] | None = None
    z_spacing: float | None = None
    channel_names: Sequence[str] = ()
    scene: str = ""

    def applied_to(self, raster: Raster) -> Raster:
        names = () if any(map(is_placeholder, self.channel_names)) else self.channel_names
        return replace(raster, **self._replace(channel_names=names)._asdict())


def first_stated(accounts: Iterable[Metadata]) -> Metadata:
    """Each fact from the first account that states it."""
    stated: dict[str, object] = {}
    for account in accounts:
        stated = {name: fact for name, fact in account._asdict().items() if fact} | stated
    return Metadata()._replace(**stated)  # type: ignore[arg-type]


def is_placeholder(channel_name: str) -> bool:
    """Whether a name says nothing of its channel, and so would only keep files from matching."""
    return _PLACEHOLDER.search(channel_name) is not None


def well_and_field(row: str, column: str, field: str) -> str:
    return f"{row}{column.zfill(2)} field {field}"
