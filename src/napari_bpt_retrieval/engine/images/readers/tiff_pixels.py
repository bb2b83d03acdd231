"""Reading a window of a TIFF, decoding only the strips or tiles under it."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.frames import (
    Frames,
    Index,
    Key,
    cache_frames,
    map_file,
    watch,
)
from napari_bpt_retrieval.engine.images.raster import check_size

_CACHE_BYTES = 128 * 2**20  # holds the strips under one row of tiles


def open_series(series: Any, *, by_window: bool) -> Frames:
    """A tifffile series as an array that reads on demand and holds no file open in between."""
    page = series.keyframe
    if not series.is_multifile and series.dataoffset is not None:
        handle = page.parent.filehandle
        if series.dataoffset + series.nbytes > handle.size:
            raise ImageError("it is cut off")
        dtype = series.dtype.newbyteorder(page.parent.byteorder)
        return map_file(Path(handle.path), series.dataoffset, series.shape, dtype)
    pages = _Pages(series)
    if by_window and page.imagedepth == 1 and series.shape[-page.ndim :] == page.shape:
        check_size(_segment_shape(page))
        return Frames(series.shape, series.dtype, series.ndim - page.ndim, pages.window)
    check_size((series.size // series.shape[-1], series.shape[-1]))
    return cache_frames(series.shape, series.dtype, 0, pages.whole)


class _Pages:
    def __init__(self, series: Any) -> None:
        self._series = series
        pages = series.pages if series.is_multifile else [series.keyframe]
        paths = {page.parent.filehandle.path for page in pages if page is not None}
        self._checks = {path: watch(Path(path)) for path in paths}
        outer = series.shape[: -series.keyframe.ndim]
        self._numbers = np.arange(math.prod(outer)).reshape(outer)
        self._page = functools.cache(series.__getitem__)  # the same object, as the key of segments
        segment_bytes = math.prod(series.keyframe.chunks) * series.dtype.itemsize
        self._segment = functools.lru_cache(max(1, _CACHE_BYTES // segment_bytes))(_decode_segment)

    def whole(self, index: Index) -> NDArray[Any]:
        """For the odd series whose pages are not its planes."""
        with self._open_file_of(self._series.keyframe):
            return np.asarray(self._series.asarray(maxworkers=1))

    def window(self, index: Index, key: Key) -> NDArray[Any]:
        page = self._series.keyframe
        within: dict[str, Any] = dict(zip(page.axes, key, strict=True))
        separate, _, length, width, interleaved = page.shaped
        rows, columns = range(length)[within["Y"]], range(width)[within["X"]]
        window = np.full((separate, len(rows), len(columns), interleaved), page.nodata, page.dtype)
        height, breadth = _segment_shape(page)
        down, across = math.ceil(length / height), math.ceil(width / breadth)
        with self._open_file_of(page):  # tifffile may have yet to read the page's tags
            stored = self._page(int(self._numbers[index]))
        with self._open_file_of(page if stored is None else stored):
            for sample, i, j in itertools.product(
                range(separate if stored is not None else 0),  # OME files may leave planes out
                range(rows.start // height, math.ceil(rows.stop / height)),
                range(columns.start // breadth, math.ceil(columns.stop / breadth)),
            ):
                segment = self._segment(stored, (sample * down + i) * across + j)
                if segment is not None:
                    to_rows, from_rows = _overlap(rows, i * height, height)
                    to_columns, from_columns = _overlap(columns, j * breadth, breadth)
                    window[sample, to_rows, to_columns] = segment[0, from_rows, from_columns]
        lengths = {"Y": len(rows), "X": len(columns), "S": page.samplesperpixel}
        rest = tuple(slice(None) if axis in "YX" else within[axis] for axis in page.axes)
        return window.reshape([lengths[axis] for axis in page.axes])[rest]

    @contextlib.contextmanager
    def _open_file_of(self, page: Any) -> Iterator[None]:
        """Open the file that holds `page`."""
        handle = page.parent.filehandle
        self._checks[handle.path]()
        was_closed = handle.closed
        handle.open()
        try:
            yield
        finally:
            if was_closed:
                handle.close()


def _decode_segment(page: Any, number: int) -> Any:
    """One strip or tile; None where a sparse file has none."""
    handle, size = page.parent.filehandle, page.databytecounts[number]
    handle.seek(page.dataoffsets[number])
    if len(data := handle.read(size)) < size:
        raise ImageError("it is cut off")
    tables = {"jpegtables": page.jpegtables, "jpegheader": page.keyframe.jpegheader}
    return page.keyframe.decode(data or None, number, **tables)[0]


def _segment_shape(page: Any) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def _overlap(wanted: range, start: int, length: int) -> tuple[slice, slice]:
    """What a segment shares with the window: its place in the window, and in the segment."""
    first, stop = max(wanted.start, start), min(wanted.stop, start + length)
    return slice(first - wanted.start, stop - wanted.start), slice(first - start, stop - start)
