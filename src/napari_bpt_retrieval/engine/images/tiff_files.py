"""What the tags and the OME or ImageJ metadata of a TIFF say about its axes and values."""

import functools
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.axes import (
    ambiguity,
    colour_doubt,
    guessed_axes,
    setting_applies,
)
from napari_bpt_retrieval.engine.images.calibration import micrometres, pixel_size
from napari_bpt_retrieval.engine.images.orientation import known_orientation
from napari_bpt_retrieval.engine.images.picture import full_scale
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.engine.images.tiff_pixels import series_data

_SLIDE_EXTRAS = frozenset({"thumbnail", "label", "macro", "overview"})
_COARSEST_TAGGED_PIXEL = 20.0  # µm; a coarser resolution tag is for screens and printers


def tiff_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    # Each file stands alone: its fingerprint could not vouch for pixels in other files.
    with tifffile.TiffFile(path, is_mmstack=False, is_ndtiff=False) as file:
        ome = ElementTree.fromstring(file.ome_metadata) if file.ome_metadata else None
        if ome is not None and _spans_files(ome):
            file.is_ome = False
        described = [] if ome is None else ome.findall("{*}Image/{*}Pixels")
        pyramids = _pyramids(file)
        if not pyramids:
            raise ImageError("it holds no image")
        if _is_cut_off(file):
            raise ImageError("it is cut off")
        rasters = [_raster(path, levels, setting, raw) for levels in pyramids]
        if len(described) == len(rasters):
            return [_with_ome(*pair) for pair in zip(rasters, described, strict=True)]
        return rasters


def _is_cut_off(file: tifffile.TiffFile) -> bool:
    """Whether the last page points to one past the end; tifffile only logs that, and reads on."""
    handle, layout = file.filehandle, file.tiff
    handle.seek(file.pages.next_page_offset or 0)
    pointer = handle.read(layout.offsetsize)
    return len(pointer) < layout.offsetsize or bool(
        struct.unpack(layout.offsetformat, pointer)[0] >= handle.size
    )


def _spans_files(ome: ElementTree.Element) -> bool:
    files = {uuid.get("FileName") for uuid in ome.iterfind(".//{*}TiffData/{*}UUID")}
    return len(files) > 1 or ome.find("{*}BinaryOnly") is not None


def _pyramids(file: tifffile.TiffFile) -> list[list[Any]]:
    """Each image in the file, with its reduced copies."""
    pyramids: list[list[Any]] = []
    for series in file.series:
        if pyramids and (series.name.lower() in _SLIDE_EXTRAS or series.keyframe.is_reduced):
            continue
        pyramids.append([series])
        own = pyramids[-1]
        for level in series.levels[1:]:
            # tifffile also takes for a level any page that happens to be half the size.
            page: Any = level.keyframe
            if page.is_reduced or page.is_subifd or page.is_tiled:
                own.append(level)
            else:
                pyramids.append([level])
    return pyramids


def _raster(path: Path, levels: list[Any], setting: str | None, raw: bool) -> Raster:
    series, page = levels[0], levels[0].keyframe
    guessed = series.kind == "shaped" and series.axes.endswith("QYX") and not raw
    axes = guessed_axes(series.shape).replace("S", "C") if guessed else series.axes
    colour, alpha, notice = _samples(series)
    if setting is not None and setting_applies(setting, axes, series.shape, guessed=guessed):
        samples = series.shape[setting.index("S")] if "S" in setting else 0
        if setting != axes or notice:
            colour, alpha = samples >= 3, samples in (2, 4)
        axes, notice = setting, None
    by_window = all(axes.index(axis) == series.axes.index(axis) for axis in "YX")
    raster = Raster(
        [series_data(path, level, by_window=by_window) for level in levels],
        axes,
        colour=colour,
        alpha=alpha,
        channel_names=_imagej_channel_names(series),
        pixel_size=_tagged_pixel_size(series),
        orientation=known_orientation(page.tags.valueof("Orientation")),
        notice=notice or ambiguity(axes, series.shape),
    )
    return raster if raw else _with_decoding(raster, series)


def _samples(series: Any) -> tuple[bool, bool, str | None]:
    """Whether a pixel's samples are colours, whether the last is alpha, and any doubt."""
    page = series.keyframe
    alpha = len(page.extrasamples) == 1 and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED
    jpeg = page.compression in (6, 7, 33003, 33005)  # whose decoders turn YCbCr into RGB
    rgb = page.photometric == PHOTOMETRIC.RGB or (page.photometric == PHOTOMETRIC.YCBCR and jpeg)
    if not rgb or page.samplesperpixel != 3 + alpha:
        return False, alpha, None
    deep, planar = series.dtype != np.uint8, page.axes == "SYX"
    if deep and series.parent.is_imagej:  # its colour images are always 8-bit
        return False, False, None
    if series.kind == "shaped" and (deep or planar):
        # tifffile tags any axis of length 3 or 4 as colours unless it is told otherwise.
        colour = deep + planar + alpha == 1
        return colour, False, colour_doubt(series.axes, read_as_colour=colour)
    return True, alpha, None


def _with_decoding(raster: Raster, series: Any) -> Raster:
    page, file = series.keyframe, series.parent
    # In microscopy formats a palette is only a way to show measurements.
    if page.photometric == PHOTOMETRIC.PALETTE and not (file.is_imagej or file.is_ome):
        table = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        decode = functools.partial(_from_palette, table)
        return replace(raster, colour=True, decode=decode, decoded_dtype="uint8")
    if page.photometric == PHOTOMETRIC.SEPARATED and len(raster.names) == 4:
        return replace(raster, colour=True, decode=_from_inks)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        if series.dtype.kind == "u":
            return replace(raster, decode=functools.partial(np.subtract, 2**page.bitspersample - 1))
        if series.dtype.kind == "b" and series.kind != "shaped":  # tifffile tags any mask so
            return replace(raster, decode=np.logical_not)
    return raster


def _from_palette(table: NDArray[np.uint8], indices: NDArray[Any]) -> NDArray[np.uint8]:
    return table.take(indices[..., 0], axis=0)


def _from_inks(inks: NDArray[Any]) -> NDArray[Any]:
    white = full_scale(inks.dtype)
    light = (white - inks[..., :3]) * (white - inks[..., 3:]) / white
    return np.asarray(light if inks.dtype.kind == "f" else light.round(), inks.dtype)


def _imagej_channel_names(series: Any) -> list[str]:
    labels = (series.parent.imagej_metadata or {}).get("Labels")
    if "C" not in series.axes or not isinstance(labels, list):
        return []
    count = series.shape[series.axes.index("C")]
    return [str(label).partition("\n")[0] for label in labels[:count]]


def _tagged_pixel_size(series: Any) -> tuple[float, float] | None:
    page = series.keyframe
    across, down = page.resolution
    if "XResolution" not in page.tags or not (across > 0 and down > 0):
        return None
    if unit := (series.parent.imagej_metadata or {}).get("unit"):
        return pixel_size(1 / down, 1 / across, unit)
    size = pixel_size(1 / down, 1 / across, getattr(page.resolutionunit, "name", None))
    return size if size and max(size) <= _COARSEST_TAGGED_PIXEL else None


def _with_ome(raster: Raster, pixels: ElementTree.Element) -> Raster:
    height, width = (
        micrometres(
            float(pixels.get(f"PhysicalSize{axis}", 0)), pixels.get(f"PhysicalSize{axis}Unit", "µm")
        )
        for axis in "YX"
    )
    size = pixel_size(height or width, width, "µm")
    names = [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
    return replace(raster, channel_names=names, pixel_size=size or raster.pixel_size)
