"""Pixel size, z spacing and channel names, from wherever a TIFF's maker put them."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_bpt_retrieval.engine.images.metadata import Metadata, to_microns

NDTIFF_INDEX = "NDTiff.index"

_COARSEST_TAGGED_PIXEL = 20.0  # µm; a coarser resolution tag is for screens and printers
_UNSAID_SPACING = "no z spacing is stated, which ImageJ takes for 1 µm; if not, set z_spacing"
_POSITION_KEYS = "{Y}PositionUm", "{Y}Position_um_Intended"  # Micro-Manager's, Pycro-Manager's


def read_metadata(series: Any, ome: Metadata) -> Metadata:
    """OME's word comes first, as in Bio-Formats, then ImageJ's, a maker's, and the plain tags."""
    file = series.parent
    accounts = [ome]
    for flag, read in _READERS.items():
        # Makers' fields come and go between versions, and no field is worth losing the image for.
        with contextlib.suppress(LookupError, TypeError, ValueError, ArithmeticError, SyntaxError):
            if getattr(file, flag) or getattr(series.keyframe, flag, False):
                accounts.append(read(series))
    accounts += [_read_digital_micrograph(series), _read_resolution_tags(series)]
    return Metadata.merge(accounts)


def _read_tagged_size(page: Any, unit: object) -> tuple[float, float] | None:
    across, down = page.resolution
    is_stated = "XResolution" in page.tags and across > 0 and down > 0
    return Metadata.of(unit, 1 / down, 1 / across).pixel_size if is_stated else None


def _read_resolution_tags(series: Any) -> Metadata:
    page = series.keyframe
    size = _read_tagged_size(page, getattr(page.resolutionunit, "name", None))
    return Metadata(size if size and max(size) <= _COARSEST_TAGGED_PIXEL else None)


def _read_imagej(series: Any) -> Metadata:
    page, stated = series.keyframe, series.parent.imagej_metadata
    unit = stated.get("unit")
    size = _read_tagged_size(page, unit)
    down = _read_tagged_size(page, stated.get("yunit", unit))
    size = (down[0], size[1]) if size and down else None
    # The description's unit overrules the tag's, except that ImageJ takes pixels a centimetre
    # with "um" at their word: Micro-Manager writes that. Bio-Formats does so with any unit.
    in_centimetres = page.resolutionunit == tifffile.RESUNIT.CENTIMETER
    if in_centimetres and (unit == "um" or _read_resolution_tags(series).pixel_size):
        size = _read_tagged_size(page, "cm")
    # ImageJ leaves a spacing of 1 unsaid. In a unit other than µm, that is only its default.
    unsaid = 1 if size and to_microns(1, unit) == 1 else None
    depth = to_microns(stated.get("spacing", unsaid), stated.get("zunit", unit))
    labels = stated.get("Labels")
    count = series.shape[series.axes.index("C")] if "C" in series.axes else 0
    names = [str(each).partition("\n")[0] for each in labels] if isinstance(labels, list) else []
    is_guess = unsaid and "spacing" not in stated and "Z" in series.axes
    return Metadata(size, depth, names[:count], notice=_UNSAID_SPACING if is_guess else None)


def _read_micromanager(series: Any) -> Metadata:
    summary = (series.parent.micromanager_metadata or {}).get("Summary", {})
    own = series.keyframe.tags.valueof("MicroManagerMetadata", {})
    stated = [each.get(key) for each in (own, summary) for key in ("PixelSizeUm", "PixelSize_um")]
    side = next(filter(None, stated), None)
    names = summary.get("ChNames", ()) if "C" in series.axes else []
    positions = _read_stage_position(own, *_POSITION_KEYS)
    if series.kind == "ndtiff":
        index = Path(series.parent.filehandle.dirname, NDTIFF_INDEX)
        entries = [*tifffile.read_ndtiff_index(index)]
        channels = dict.fromkeys(entry[0].get("channel") for entry in entries)
        names = [name for name in channels if isinstance(name, str)] or names
        positions = _read_ndtiff_positions(series, entries)
    elif "C" not in series.axes and own.get("Channel"):
        names = [own["Channel"]]
    depth = summary.get("z-step_um")
    return Metadata.of("µm", side, side, depth, channel_names=names, stage_positions=positions)


def _read_stage_position(stated: Any, *keys: str) -> list[float]:
    """Y and X, under the first of the keys that has them."""
    pairs = ([stated.get(key.format(Y=a, y=a.lower())) for a in "YX"] for key in keys)
    return next(([*map(float, pair)] for pair in pairs if None not in pair), [])


def _read_ndtiff_positions(series: Any, entries: list[Any]) -> Any:
    """Each position, row and column is an axis, and each frame has metadata of its own."""
    spans = {(entry[1], entry[2]): entry[7:9] for entry in entries}
    shape = series.shape[: -series.keyframe.ndim]
    is_tiled = np.array([axis not in "TZC" for axis in series.axes[: len(shape)]], bool)
    positions = np.zeros((*np.where(is_tiled, shape, 1), 2))
    pages = zip(np.ndindex(*shape), series.pages, strict=True)
    for tile, page in {tuple(is_tiled * index): page for index, page in pages if page}.items():
        start, size = spans[page.parent.filename, page.dataoffsets[0]]
        stated = np.fromfile(page.parent.filehandle.path, "u1", size, offset=start).tobytes()
        positions[tile] = _read_stage_position(json.loads(stated), *_POSITION_KEYS) or 0
    return positions.tolist()


def _read_metaseries(series: Any) -> Metadata:
    plane = series.parent.metaseries_metadata["PlaneInfo"]
    height, width = (plane.get(f"spatial-calibration-{axis}") for axis in "yx")
    unit = plane.get("spatial-calibration-state") and plane.get("spatial-calibration-units")
    names = [str(light)] if (light := plane.get("_IllumSetting_")) else []
    position = _read_stage_position(plane, "stage-position-{y}")
    return Metadata.of(unit, height, width, channel_names=names, stage_positions=position)


def _read_stk(series: Any) -> Metadata:
    with np.errstate(all="ignore"):  # tifffile divides by denominators that may be 0
        stated = series.parent.stk_metadata
    unit = stated.get("SpatialCalibration") and stated.get("CalibrationUnits")
    size = Metadata.of(unit, stated.get("YCalibration"), stated.get("XCalibration")).pixel_size
    light = re.search(r"^Illumination: *(\S.*?)\s*$", series.keyframe.description, re.M)
    depth = to_microns(stated.get("ZDistance", [0])[0], "µm")
    position = np.ravel(stated.get("StagePosition", ()))[1::-1].tolist()
    return Metadata(size, depth, [light[1]] if light else (), "", position)


def _read_svs(series: Any) -> Metadata:
    side = tifffile.tifffile.svs_description_metadata(series.keyframe.description).get("MPP")
    return Metadata.of("µm", side, side)


def _read_qpi(series: Any) -> Metadata:
    pages = series.pages if "C" in series.axes else []
    described = [ElementTree.fromstring(page.aspage().description) for page in pages]
    return Metadata(channel_names=[each.findtext("Name", "") for each in described])


def _read_lsm(series: Any) -> Metadata:
    stated = series.parent.lsm_metadata
    # Its tiles, or else its positions, are its first axis.
    places = stated.get({"M": "TilePositions", "P": "Positions"}.get(series.axes[0]), ())
    places = np.reshape(places, (-1, 3))[: series.shape[0]]
    return Metadata.of("m", *(stated[f"VoxelSize{axis}"] for axis in "YXZ"))._replace(
        channel_names=(stated.get("ChannelColors") or {}).get("ColorNames", ()),
        stage_positions=(1e6 * places[:, 1::-1]).tolist() if len(places) == series.shape[0] else (),
    )


def _read_fluoview(series: Any) -> Metadata:
    dimensions = series.parent.fluoview_metadata["Dimensions"]
    steps = {name.upper(): to_microns(step, unit) for name, _, _, step, unit in dimensions}
    return Metadata.of("µm", steps["Y"], steps["X"], steps.get("Z"))


def _read_fei(series: Any) -> Metadata:
    stated = series.parent.fei_metadata
    if "IRBeam" in stated:  # the navigation camera states only its field's width
        side = stated["IRBeam"]["HFW"] / series.keyframe.imagewidth
        return Metadata.of("m", side, side)
    return Metadata.of("m", stated["Scan"]["PixelHeight"], stated["Scan"]["PixelWidth"])


def _read_sem(series: Any) -> Metadata:
    stated = series.parent.sem_metadata
    if "ap_image_pixel_size" in stated:
        _, side, unit = stated["ap_image_pixel_size"]
    else:  # its "Pixel Size" is that of an image 1,024 px wide, whatever this one's width
        _, width, unit = stated["ap_width"]
        side = width / series.keyframe.imagewidth
    return Metadata.of(unit, side, side)


def _read_sis(series: Any) -> Metadata:
    stated = series.keyframe.tags.valueof("OlympusSIS")
    return Metadata.of("m", stated["pixelsizey"], stated["pixelsizex"])


def _read_digital_micrograph(series: Any) -> Metadata:
    """Gatan's private tags, for which tifffile has no names."""
    unit, width, height = map(series.keyframe.tags.valueof, (65003, 65009, 65010))
    return Metadata.of(unit, height, width)


# By tifffile's flags. ImageJ leads, since its files have the scale that their user set.
_READERS = {
    "is_imagej": _read_imagej,
    "is_micromanager": _read_micromanager,
    "is_metaseries": _read_metaseries,
    "is_stk": _read_stk,
    "is_svs": _read_svs,
    "is_qpi": _read_qpi,
    "is_lsm": _read_lsm,
    "is_fluoview": _read_fluoview,
    "is_fei": _read_fei,
    "is_sem": _read_sem,
    "is_sis": _read_sis,
}
