"""Leica LIF and LOF."""

import functools
from pathlib import Path
from typing import Any

import liffile
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.arrays import stated_raster
from napari_bpt_retrieval.engine.images.calibration import micrometres, pixel_size
from napari_bpt_retrieval.engine.images.raster import MAX_DECODED_PIXELS, Raster, check_size
from napari_bpt_retrieval.engine.images.readers.lazy import Index, WatchedFile, WholeFrames
from napari_bpt_retrieval.engine.images.readers.metadata import Metadata

_LETTERS = {"λ": "E", "Λ": "E"}  # emission and excitation wavelength


def rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    file = liffile.LifFile(WatchedFile(path))  # type: ignore[arg-type]
    # The rest are lifetime histograms, line scans, and scans of an x-z section.
    images = [
        image
        for image in file.images
        if not image.is_flim and image.frames.frame_dims[:2] == ("Y", "X")
    ]
    if not images:
        raise ImageError("it holds no image in x and y")
    return [_raster(image, setting) for image in images]


def _raster(image: Any, setting: str | None) -> Raster:
    check_size((image.sizes["Y"], image.sizes["X"]), MAX_DECODED_PIXELS, "export it as OME-TIFF")
    within = image.frames.frame_dims
    leading = [axis for axis in image.dims if axis not in within]
    shape = [image.sizes[axis] for axis in (*leading, *within)]
    data = WholeFrames(shape, image.dtype, len(leading), functools.partial(_frame, image, leading))
    axes = "".join(_LETTERS.get(axis, axis if len(axis) == 1 else "Q") for axis in leading)
    depth, height, width = (_step(image, axis) for axis in "ZYX")
    metadata = Metadata(
        pixel_size(height, width, "m"), micrometres(depth, "m"), _channel_names(image), image.path
    )
    return metadata.applied_to(stated_raster([data], axes + "".join(within), setting))


def _frame(image: Any, leading: list[str], index: Index) -> NDArray[Any]:
    frame: NDArray[Any] = image.frame(**dict(zip(leading, index, strict=True)))
    return frame


def _step(image: Any, axis: str) -> float | None:
    """In metres. An image without a scale gives its lengths no unit."""
    number = {"X": 1, "Y": 2, "Z": 3}[axis]
    in_metres = image.xml_element.find(
        f"./Data//DimensionDescription[@DimID='{number}'][@Unit='m']"
    )
    places = image.coords.get(axis, ())
    return places[1] - places[0] if in_metres is not None and len(places) > 1 else None


def _channel_names(image: Any) -> list[str]:
    """The dyes, or else the colours by which LAS X tells several channels apart."""
    described = image.xml_element.find("./Data/Image")
    channels = described.findall("ImageDescription/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.get("BytesInc")))
    bands = described.findall("Attachment/ATLConfocalSettingDefinition//MultiBand")
    for names in (
        [each.findtext("ChannelProperty[Key='DyeName']/Value") for each in channels],
        [band.get("DyeName") for band in bands if band.get("DyeName")],
        [each.get("LUTName") for each in channels if len(channels) > 1],
    ):
        if len(set(names)) == len(channels) and all(names):
            return [name.removeprefix("Leica/") for name in names]
    return []
