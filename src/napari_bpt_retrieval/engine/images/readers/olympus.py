"""Olympus FluoView OIB, and OIF with its folder. Both hold a TIFF for each plane."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import oiffile
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.metadata import Metadata, to_microns
from napari_bpt_retrieval.engine.images.picture import Plane
from napari_bpt_retrieval.engine.images.raster import Raster, cache_frames


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with oiffile.OifFile(path) as file:
        if not file.series:
            raise ImageError("it holds no image")
        planes = file.series[0]  # any others are reference images
        names = dict(zip(map(tuple, planes.indices), planes, strict=True))
        first = file.asarray(planes[0])  # one plane, since a region of interest alters the size
        metadata = _read_metadata(file.mainfile)
    taken = np.reshape([index in names for index in np.ndindex(*planes.shape)], planes.shape)

    def decode(index: Plane) -> NDArray[Any]:
        with oiffile.OifFile(path) as file:
            return file.asarray(names[index]) if index in names else np.zeros_like(first)

    shape, channels = (*taken.shape, *first.shape), max(len(metadata.channel_names), 1)
    data = cache_frames(shape, first.dtype, taken.ndim, decode, path, kept=channels)
    axes = planes.axes.upper().replace("L", "E") + "YXS"[: first.ndim]  # L is lambda
    return [replace(metadata.raster([data], axes, setting), taken=taken)]


def _read_metadata(settings: Any) -> Metadata:
    reference = settings.get("Reference Image Parameter", {})
    height, width = (
        to_microns(reference.get(f"{side}ConvertValue"), reference.get(f"{side}Unit"))
        for side in ("Height", "Width")
    )
    z = settings.get("Axis 3 Parameters Common", {})
    channels: list[Any] = []
    while (channel := settings.get(f"Channel {len(channels) + 1} Parameters")) is not None:
        channels.append(channel)
    dyes = [(str(each.get("DyeName", "")), str(each.get("CH Name", ""))) for each in channels]
    names = [name if dye in ("", "None", "(null)") else dye for dye, name in dyes]
    depth = to_microns(z.get("Interval"), z.get("PixUnit", "nm"))
    return Metadata.of("µm", height, width, depth, channel_names=names)
