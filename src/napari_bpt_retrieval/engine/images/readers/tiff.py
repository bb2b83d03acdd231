"""The images in a TIFF, of which only the strips or tiles under a window are decoded."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import metadata
from napari_bpt_retrieval.engine.images.files import FileSet
from napari_bpt_retrieval.engine.images.geometry import parse_orientation
from napari_bpt_retrieval.engine.images.metadata import Metadata, explain_guess, make_raster
from napari_bpt_retrieval.engine.images.picture import Plane, full_scale
from napari_bpt_retrieval.engine.images.raster import (
    Frames,
    Key,
    Raster,
    cache_frames,
    check_size,
    map_file,
    watch,
)
from napari_bpt_retrieval.engine.images.readers import tiff_metadata
from napari_bpt_retrieval.engine.images.readers.ome import OmeSet, find_ome_files, read_ome_set

_PLAIN_FLAGS = frozenset({"shaped", "uniform", "multipage", "bigtiff", "geotiff", "gdal"})
_FEWEST_RAMP_STEPS = 128  # half of an 8-bit table, since a display range may flatten the rest
_LONGEST_PREVIEW = 320  # px
_LEAST_REDUCTION = 4
_ASPECT_TOLERANCE = 0.1  # previews are rounded to whole pixels, or padded to a fixed size
_CACHE_BYTES = 128 * 2**20  # holds the strips under one row of tiles


def read_rasters(path: Path, setting: str | None, raw: bool) -> list[Raster]:
    with _open_tiff(path) as (file, ome):
        pyramids = _list_pyramids(file)
        if not pyramids:
            raise ImageError("it holds no image")
        if _is_cut_off(file):
            raise ImageError("it is cut off")
        full_sized = [levels[0] for levels in pyramids]
        images = [(ome and ome.image_of(each)) or Metadata(name=each.name) for each in full_sized]
        found = []
        for number in _drop_previews(full_sized, [image.name for image in images]):
            series = full_sized[number]
            stated = tiff_metadata.read_metadata(series, images[number])
            raster = stated.apply_to(_wrap(pyramids[number], setting, raw))
            found.append(_locate_frames(raster, series))
    return found


def read_file_set(path: Path) -> FileSet | None:
    """The files, by name, that this one's metadata joins it with; None for a plain TIFF."""
    with tifffile.TiffFile(path, is_mmstack=False) as file:
        if file.is_ndtiff:
            entries = tifffile.read_ndtiff_index(path.with_name(tiff_metadata.NDTIFF_INDEX))
            files = dict.fromkeys(Path(entry[1]).name for entry in entries)
            return FileSet(tuple(files), sidecars=(tiff_metadata.NDTIFF_INDEX,))
        xml = file.ome_metadata
    return None if xml is None else find_ome_files(path, xml)


@contextlib.contextmanager
def _open_tiff(path: Path) -> Iterator[tuple[tifffile.TiffFile, OmeSet | None]]:
    # tifffile would take all of Micro-Manager's positions for one series; its OME-XML parts them.
    with tifffile.TiffFile(path, is_mmstack=False) as file:
        ome = read_ome_set(path, file.ome_metadata)
        if ome is None:
            file.is_ome = False
            # Micro-Manager marks these for ImageJ too, which sees only the pages of one file.
            if file.is_ndtiff:
                file.is_imagej = False  # type: ignore[attr-defined]
            yield file, None
            return
    with tifffile.TiffFile(path, is_mmstack=False, omexml=ome.xml) as file:
        yield file, ome


def _is_cut_off(file: tifffile.TiffFile) -> bool:
    """Whether the last page points to one past the end; tifffile only logs that, and reads on."""
    handle, layout = file.filehandle, file.tiff
    handle.seek(file.pages.next_page_offset or 0)
    pointer = handle.read(layout.offsetsize)
    offset = int.from_bytes(pointer, "big" if layout.byteorder == ">" else "little")
    return len(pointer) < layout.offsetsize or offset >= handle.size


def _list_pyramids(file: tifffile.TiffFile) -> list[list[Any]]:
    """Each image in the file, with its reduced copies."""
    pyramids: list[list[Any]] = []
    for series in file.series:
        pyramids.append(own := [series])
        for level in series.levels[1:]:
            # tifffile also takes for a level any page that happens to be half the size.
            page: Any = level.keyframe
            if page.is_reduced or page.is_subifd or page.is_tiled:
                own.append(level)
            else:
                pyramids.append([level])
    return pyramids


def _drop_previews(series: Sequence[Any], names: Sequence[str]) -> list[int]:
    """The numbers of the tifffile series that are images to search. There is always one."""
    largest = max((each.keyframe for each in series), key=lambda p: p.imagelength * p.imagewidth)
    tests: list[Callable[[int], bool]] = [
        lambda number: not metadata.is_extra(names[number] or ""),
        lambda number: not series[number].keyframe.is_reduced,
        lambda number: not _is_unmarked_preview(series[number], largest),
        # tifffile's name for the scan in a slide format, beside its maps and photographs.
        lambda number: names[number] == "Baseline",
        # Olympus stores a rendering for viewers before the measurements, which bear its tag.
        lambda number: series[number].keyframe.is_sis,
    ]
    kept = list(range(len(series)))
    for is_image in tests:
        kept = [number for number in kept if is_image(number)] or kept
    return kept


def _is_unmarked_preview(series: Any, largest: Any) -> bool:
    """One small 8-bit page with the proportions of the file's image, of which nothing is said."""
    if series.kind == "ome" or len(series) > 1 or series.dtype != "uint8":
        return False
    rows, columns = series.keyframe.imagelength, series.keyframe.imagewidth
    aspect = largest.imagelength / largest.imagewidth
    is_small = max(rows, columns) <= _LONGEST_PREVIEW
    is_small &= rows * _LEAST_REDUCTION <= largest.imagelength
    return is_small and math.isclose(rows / columns, aspect, rel_tol=_ASPECT_TOLERANCE)


def _wrap(levels: list[Any], setting: str | None, raw: bool) -> Raster:
    series, page = levels[0], levels[0].keyframe
    guessed = series.kind == "shaped" and series.axes.endswith("QYX") and not raw
    axes = metadata.guess_axes(series.shape).replace("S", "C") if guessed else series.axes
    raster = make_raster(levels, axes, setting, guessed=guessed)
    colour, alpha, notice = _judge_samples(series)
    notice = explain_guess(axes) if guessed and axes[-1] == "C" else notice
    if raster.axes == axes and not (notice and setting == axes):  # the setting has had no say
        raster = replace(raster, colour=colour, alpha=alpha, notice=notice or raster.notice)
    by_window = all(raster.axes.index(axis) == series.axes.index(axis) for axis in "YX")
    data = [_open_series(level, by_window=by_window) for level in levels]
    orientation = parse_orientation(page.tags.valueof("Orientation"))
    raster = replace(raster, levels=data, no_data=_read_no_data(page), orientation=orientation)
    return raster if raw else _add_decoding(raster, series)


def _judge_samples(series: Any) -> tuple[bool, bool, str | None]:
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
        axes = series.axes if colour else series.axes.replace("S", "C")
        return colour, False, explain_guess(axes)
    return True, alpha, None


def _read_no_data(page: Any) -> float | None:
    """GDAL's tag. tifffile's own `nodata` is 0 where there is none."""
    try:
        return float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    except ValueError:
        return None


def _locate_frames(raster: Raster, series: Any) -> Raster:
    """Note the planes that no file holds, which tifffile fills with zeros, and this file's own."""
    if series.kind not in ("ome", "ndtiff") or series.ndim == series.keyframe.ndim:
        return raster
    pages, shape = list(series.pages), series.shape[: -series.keyframe.ndim]
    raster = replace(raster, taken=np.reshape([page is not None for page in pages], shape))
    is_own = [page is not None and page.parent is series.parent for page in pages]
    places = [position for position in raster.plane_positions if position < len(shape)]
    frames = np.argwhere(np.reshape(is_own, shape))
    if raster.flat_planes and len(frames) == 1:  # it may be the file of a flat channel
        plane = tuple(frames[0, [*places, raster.axes.index("C")]].tolist())
        if plane in raster.flat_planes:
            return replace(raster, home=plane)
    own = set(map(tuple, frames[:, places].tolist()))
    return replace(raster, home=own.pop() if len(own) == 1 and own <= {*raster.planes} else None)


def _add_decoding(raster: Raster, series: Any) -> Raster:
    page = series.keyframe
    # Where a tag tells of an instrument or of ImageJ, a lookup table only shows measurements.
    has_table = page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)
    measured = has_table and bool(series.parent.flags - _PLAIN_FLAGS)  # which are slow to gather
    if page.photometric == PHOTOMETRIC.PALETTE and not (measured or _is_ramp(page.colormap)):
        table = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        raster = replace(raster, decode=lambda indices: table.take(indices[..., 0], axis=0))
        return replace(raster, colour=True, decoded_dtype="uint8")
    if page.photometric == PHOTOMETRIC.SEPARATED and len(raster.names) == 4:
        return replace(raster, colour=True, decode=_mix_inks)
    # tifffile tags any mask as white-is-zero; a fax or a scanned page means it.
    is_scan = series.dtype.kind == "b" and series.kind != "shaped"
    if page.photometric == PHOTOMETRIC.MINISWHITE and is_scan:
        return replace(raster, decode=np.logical_not)
    if page.photometric == PHOTOMETRIC.MINISWHITE and series.dtype == np.uint8 and not measured:
        return replace(raster, negated_from=2**page.bitspersample - 1)
    return raster


def _is_ramp(colormap: NDArray[Any]) -> bool:
    """Whether a palette only tints or inverts grey: each primary runs one way, in many steps."""
    steps = np.diff(colormap.astype(np.int32), axis=1)
    one_way = ((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)).all()
    return bool(one_way and steps.any(axis=0).sum() >= _FEWEST_RAMP_STEPS)


def _mix_inks(inks: NDArray[Any]) -> NDArray[Any]:
    white = full_scale(inks.dtype)
    light = (white - inks[..., :3]) * (white - inks[..., 3:]) / white
    return np.asarray(light if inks.dtype.kind == "f" else light.round(), inks.dtype)


def _open_series(series: Any, *, by_window: bool) -> Frames:
    """A tifffile series as an array that reads on demand and holds no file open in between."""
    page = series.keyframe
    if not series.is_multifile and series.dataoffset is not None:
        handle = page.parent.filehandle
        if series.dataoffset + series.nbytes > handle.size:
            raise ImageError("it is cut off")
        dtype = series.dtype.newbyteorder(page.parent.byteorder)
        return map_file(Path(handle.path), series.dataoffset, series.shape, dtype)
    pages = series.pages if series.is_multifile else [page]
    paths = {each.parent.filehandle.path for each in pages if each is not None}
    checks = {path: watch(Path(path)) for path in paths}

    def open_file_of(page: Any) -> contextlib.closing[Any]:
        checks[page.parent.filehandle.path]()
        page.parent.filehandle.open()
        return contextlib.closing(page.parent.filehandle)

    def read_whole(index: Plane) -> NDArray[Any]:
        with open_file_of(page):
            return np.asarray(series.asarray(maxworkers=1))

    def read_window(index: Plane, key: Key) -> NDArray[Any]:
        with open_file_of(page):  # tifffile may have yet to read the page's tags
            stored = get_page(int(np.ravel_multi_index((0, *index), (1, *outer))))
        with open_file_of(page if stored is None else stored):
            return _paste_segments(page, key, functools.partial(decode, stored))

    if not (by_window and page.imagedepth == 1 and series.shape[-page.ndim :] == page.shape):
        check_size((series.size // series.shape[-1], series.shape[-1]))  # its pages are no planes
        return cache_frames(series.shape, series.dtype, 0, read_whole)
    check_size(_segment_shape(page))
    get_page = functools.cache(series.__getitem__)  # the same object, as the key of its segments
    outer, n_kept = series.shape[: -page.ndim], _CACHE_BYTES // math.prod(page.chunks)
    decode = functools.lru_cache(max(1, n_kept // series.dtype.itemsize))(_decode_segment)
    return Frames(series.shape, series.dtype, len(outer), read_window)


def _paste_segments(page: Any, key: Key, decode: Callable[[int], Any]) -> NDArray[Any]:
    within: dict[str, Any] = dict(zip(page.axes, key, strict=True))
    separate, _, length, width, interleaved = page.shaped
    rows, columns = range(length)[within["Y"]], range(width)[within["X"]]
    window = np.full((separate, len(rows), len(columns), interleaved), page.nodata, page.dtype)
    height, breadth = _segment_shape(page)
    down, across = math.ceil(length / height), math.ceil(width / breadth)
    for sample, (i, to_rows, from_rows), (j, to_columns, from_columns) in itertools.product(
        range(separate), _cross_segments(rows, height), _cross_segments(columns, breadth)
    ):
        if (segment := decode((sample * down + i) * across + j)) is not None:
            window[sample, to_rows, to_columns] = segment[0, from_rows, from_columns]
    lengths = {"Y": len(rows), "X": len(columns), "S": page.samplesperpixel}
    rest = tuple(slice(None) if axis in "YX" else within[axis] for axis in page.axes)
    return window.reshape([lengths[axis] for axis in page.axes])[rest]


def _decode_segment(page: Any, number: int) -> Any:
    """One strip or tile; None where a sparse file has none, or an OME file has no such page."""
    if page is None:
        return None
    handle, size = page.parent.filehandle, page.databytecounts[number]
    handle.seek(page.dataoffsets[number])
    if len(data := handle.read(size)) < size:
        raise ImageError("it is cut off")
    tables = {"jpegtables": page.jpegtables, "jpegheader": page.keyframe.jpegheader}
    return page.keyframe.decode(data or None, number, **tables)[0]


def _segment_shape(page: Any) -> tuple[int, int]:
    rows = page.tilelength or min(page.rowsperstrip, page.imagelength)
    return rows, page.tilewidth or page.imagewidth


def _cross_segments(wanted: range, length: int) -> Iterator[tuple[Any, ...]]:
    """Yield each segment's number, and what it shares: as a part of the window, and of itself."""
    for number in range(wanted.start // length, math.ceil(wanted.stop / length)):
        start, stop = max(wanted.start, number * length), min(wanted.stop, (number + 1) * length)
        yield number, *(slice(start - at, stop - at) for at in (wanted.start, number * length))
