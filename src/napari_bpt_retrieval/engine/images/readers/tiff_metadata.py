"""Pixel size, z spacing and channel names, from wherever a TIFF's maker put them."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_bpt_retrieval.engine.images.readers.metadata import (
    Metadata,
    first_stated,
    micrometres,
    pixel_size,
)

NDTIFF_INDEX = "NDTiff.index"

_COARSEST_TAGGED_PIXEL = 20.0  # µm; a coarser resolution tag is for screens and printers


def tiff_metadata(series: Any, ome: Metadata) -> Metadata:
    """OME's word comes first, as in Bio-Formats, then ImageJ's, a maker's, and the plain tags."""
    file = series.parent
    accounts = [ome]
    for kind, read in _READERS.items():
        # Makers' fields come and go between versions, and no field is worth losing the image for.
        with contextlib.suppress(LookupError, TypeError, ValueError, ArithmeticError, SyntaxError):
            if getattr(file, f"is_{kind}") or getattr(series.keyframe, f"is_{kind}", False):
                accounts.append(read(series))
    return first_stated([*accounts, _digital_micrograph(series), _resolution_tags(series)])


def ndtiff_files(folder: Path) -> tuple[str, ...]:
    """The files of a Micro-Manager NDTiff set."""
    entries = tifffile.read_ndtiff_index(folder / NDTIFF_INDEX)
    return tuple(dict.fromkeys(Path(entry[1]).name for entry in entries))


def _tagged_size(page: Any, unit: object) -> tuple[float, float] | None:
    across, down = page.resolution
    if "XResolution" not in page.tags or not (across > 0 and down > 0):
        return None
    return pixel_size(1 / down, 1 / across, unit)


def _resolution_tags(series: Any) -> Metadata:
    page = series.keyframe
    size = _tagged_size(page, getattr(page.resolutionunit, "name", None))
    return Metadata(size if size and max(size) <= _COARSEST_TAGGED_PIXEL else None)


def _imagej(series: Any) -> Metadata:
    page, stated = series.keyframe, series.parent.imagej_metadata
    unit = stated.get("unit")
    size = _tagged_size(page, unit)
    down = _tagged_size(page, stated.get("yunit", unit))
    size = (down[0], size[1]) if size and down else None
    # The description's unit overrules the tag's, except that ImageJ takes pixels a centimetre
    # with "um" at their word: Micro-Manager writes that. Bio-Formats does so with any unit.
    in_centimetres = page.resolutionunit == tifffile.RESUNIT.CENTIMETER
    if in_centimetres and (unit == "um" or _resolution_tags(series).pixel_size):
        size = _tagged_size(page, "cm")
    # ImageJ leaves a spacing of 1 unsaid. In a unit other than µm, that is only its default.
    unsaid = 1 if size and micrometres(1, unit) == 1 else None
    depth = micrometres(stated.get("spacing", unsaid), stated.get("zunit", unit))
    return Metadata(size, depth, _slice_labels(series, stated.get("Labels")))


def _slice_labels(series: Any, labels: Any) -> list[str]:
    if "C" not in series.axes or not isinstance(labels, list):
        return []
    count = series.shape[series.axes.index("C")]
    return [str(label).partition("\n")[0] for label in labels[:count]]


def _micromanager(series: Any) -> Metadata:
    summary = (series.parent.micromanager_metadata or {}).get("Summary", {})
    own = series.keyframe.tags.valueof("MicroManagerMetadata", {})
    stated = [each.get(key) for each in (own, summary) for key in ("PixelSizeUm", "PixelSize_um")]
    side = next(filter(None, stated), None)
    names = summary.get("ChNames", ()) if "C" in series.axes else []
    if series.kind == "ndtiff":
        entries = tifffile.read_ndtiff_index(Path(series.parent.filehandle.dirname, NDTIFF_INDEX))
        channels = dict.fromkeys(entry[0].get("channel") for entry in entries)
        names = [name for name in channels if isinstance(name, str)] or names
    elif "C" not in series.axes and own.get("Channel"):
        names = [own["Channel"]]
    return Metadata(
        pixel_size(side, side, "µm"), micrometres(summary.get("z-step_um"), "µm"), names
    )


def _metaseries(series: Any) -> Metadata:
    plane = series.parent.metaseries_metadata["PlaneInfo"]
    height, width = (plane.get(f"spatial-calibration-{axis}") for axis in "yx")
    unit = plane.get("spatial-calibration-state") and plane.get("spatial-calibration-units")
    light = plane.get("_IllumSetting_")
    return Metadata(pixel_size(height, width, unit), None, [str(light)] if light else ())


def _stk(series: Any) -> Metadata:
    with np.errstate(all="ignore"):  # tifffile divides by denominators that may be 0
        stated = series.parent.stk_metadata
    unit = stated.get("SpatialCalibration") and stated.get("CalibrationUnits")
    size = pixel_size(stated.get("YCalibration"), stated.get("XCalibration"), unit)
    light = re.search(r"^Illumination: *(\S.*?)\s*$", series.keyframe.description, re.M)
    depth = micrometres(stated.get("ZDistance", [0])[0], "µm")
    return Metadata(size, depth, [light[1]] if light else ())


def _aperio(series: Any) -> Metadata:
    side = tifffile.tifffile.svs_description_metadata(series.keyframe.description).get("MPP")
    return Metadata(pixel_size(side, side, "µm"))


def _akoya(series: Any) -> Metadata:
    pages = series.pages if "C" in series.axes else []
    described = [ElementTree.fromstring(page.aspage().description) for page in pages]
    return Metadata(channel_names=[each.findtext("Name", "") for each in described])


def _lsm(series: Any) -> Metadata:
    stated = series.parent.lsm_metadata
    return Metadata(
        pixel_size(stated["VoxelSizeY"], stated["VoxelSizeX"], "m"),
        micrometres(stated["VoxelSizeZ"], "m"),
        (stated.get("ChannelColors") or {}).get("ColorNames", ()),
    )


def _fluoview(series: Any) -> Metadata:
    dimensions = series.parent.fluoview_metadata["Dimensions"]
    steps = {name.upper(): micrometres(step, unit) for name, _, _, step, unit in dimensions}
    return Metadata(pixel_size(steps["Y"], steps["X"], "µm"), steps.get("Z"))


def _fei(series: Any) -> Metadata:
    stated = series.parent.fei_metadata
    if "IRBeam" in stated:  # the navigation camera states only its field's width
        side = stated["IRBeam"]["HFW"] / series.keyframe.imagewidth
        return Metadata(pixel_size(side, side, "m"))
    return Metadata(pixel_size(stated["Scan"]["PixelHeight"], stated["Scan"]["PixelWidth"], "m"))


def _zeiss_sem(series: Any) -> Metadata:
    stated = series.parent.sem_metadata
    if "ap_image_pixel_size" in stated:
        _, side, unit = stated["ap_image_pixel_size"]
    else:  # its "Pixel Size" is that of an image 1,024 px wide, whatever this one's width
        _, width, unit = stated["ap_width"]
        side = width / series.keyframe.imagewidth
    return Metadata(pixel_size(side, side, unit))


def _olympus_sis(series: Any) -> Metadata:
    stated = series.keyframe.tags.valueof("OlympusSIS")
    return Metadata(pixel_size(stated["pixelsizey"], stated["pixelsizex"], "m"))


def _digital_micrograph(series: Any) -> Metadata:
    """Gatan's private tags, for which tifffile has no names."""
    unit, width, height = map(series.keyframe.tags.valueof, (65003, 65009, 65010))
    return Metadata(pixel_size(height, width, unit))


# By tifffile's flag. ImageJ leads, since a file that it saved has the scale that its user set.
_READERS: dict[str, Callable[[Any], Metadata]] = {
    "imagej": _imagej,
    "micromanager": _micromanager,
    "metaseries": _metaseries,
    "stk": _stk,
    "svs": _aperio,
    "qpi": _akoya,
    "lsm": _lsm,
    "fluoview": _fluoview,
    "fei": _fei,
    "sem": _zeiss_sem,
    "sis": _olympus_sis,
}
