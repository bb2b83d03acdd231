"""Reading a window of a TIFF, decoding only the strips or tiles under it."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.arrays import MappedFile
from napari_bpt_retrieval.engine.images.raster import (
    MAX_DECODED_PIXELS,
    Key,
    Sliceable,
    check_size,
)
from napari_bpt_retrieval.engine.images.readers.lazy import WatchedFile

_CACHE_BYTES = 128 * 2**20  # holds the strips under one row of tiles
_CURE = "save it as a tiled TIFF"


def series_data(series: Any, *, by_window: bool) -> Sliceable:
    """A tifffile series as an array that reads on demand and holds no file open in between."""
    page = series.keyframe
    if not series.is_multifile and series.dataoffset is not None:
        handle = page.parent.filehandle
        if series.dataoffset + series.nbytes > handle.size:
            raise ImageError("it is cut off")
        dtype = series.dtype.newbyteorder(page.parent.byteorder)
        return MappedFile(Path(handle.path), series.dataoffset, series.shape, dtype)
    if by_window and page.imagedepth == 1 and series.shape[-page.ndim :] == page.shape:
        check_size(_segment_shape(page), MAX_DECODED_PIXELS, _CURE)
        return _SegmentedSeries(series)
    check_size((series.size // series.shape[-1], series.shape[-1]), MAX_DECODED_PIXELS, _CURE)
    return _WholeSeries(series)


class _Series:
    def __init__(self, series: Any) -> None:
        self.shape, self.dtype = tuple(series.shape), series.dtype
        self._series = series
        pages = series.pages if series.is_multifile else [series.keyframe]
        paths = {page.parent.filehandle.path for page in pages if page is not None}
        self._files = {path: WatchedFile(Path(path)) for path in paths}

    @contextlib.contextmanager
    def _opened(self, page: Any) -> Iterator[None]:
        """Open the file that holds `page`."""
        handle = page.parent.filehandle
        self._files[handle.path].check()
        was_closed = handle.closed
        handle.open()
        try:
            yield
        finally:
            if was_closed:
                handle.close()


class _WholeSeries(_Series):
    """For the odd series whose pages are not its planes."""

    _pixels: NDArray[Any] | None = None

    def __getitem__(self, key: Key) -> NDArray[Any]:
        with self._opened(self._series.keyframe):
            if self._pixels is None:
                self._pixels = np.asarray(self._series.asarray(maxworkers=1))
        return self._pixels[key]


class _SegmentedSeries(_Series):
    def __init__(self, series: Any) -> None:
        super().__init__(series)
        self._segments: dict[tuple[int, int], NDArray[Any]] = {}  # oldest first
        self._cached_bytes = 0

    def __getitem__(self, key: Key) -> NDArray[Any]:
        page = self._series.keyframe
        split = len(self.shape) - page.ndim
        numbers = np.arange(math.prod(self.shape[:split])).reshape(self.shape[:split])[key[:split]]
        within = dict(zip(page.axes, key[split:], strict=True))
        rows = range(page.imagelength)[cast("slice", within["Y"])]
        columns = range(page.imagewidth)[cast("slice", within["X"])]
        windows = [self._window(int(number), rows, columns) for number in numbers.flat]
        rest = tuple(slice(None) if axis in "YX" else within[axis] for axis in page.axes)
        lengths = {"Y": len(rows), "X": len(columns), "S": page.samplesperpixel}
        parts = [window.reshape([lengths[axis] for axis in page.axes])[rest] for window in windows]
        return np.stack(parts).reshape(numbers.shape + parts[0].shape)

    def _window(self, number: int, rows: range, columns: range) -> NDArray[Any]:
        """Part of a page, as (separate samples, rows, columns, interleaved samples)."""
        page = self._series.keyframe
        separate, _, length, width, interleaved = page.shaped
        window = np.full((separate, len(rows), len(columns), interleaved), page.nodata, self.dtype)
        height, breadth = _segment_shape(page)
        down, across = math.ceil(length / height), math.ceil(width / breadth)
        with self._opened(page):  # tifffile may have yet to read the page's tags
            stored = self._series[number]
        if stored is None:  # OME files may leave planes out
            return window
        with self._opened(stored):
            for sample, i, j in itertools.product(
                range(separate),
                range(rows.start // height, math.ceil(rows.stop / height)),
                range(columns.start // breadth, math.ceil(columns.stop / breadth)),
            ):
                segment = self._segment(stored, number, (sample * down + i) * across + j)
                if segment is not None:
                    to_rows, from_rows = _overlap(rows, i * height, height)
                    to_columns, from_columns = _overlap(columns, j * breadth, breadth)
                    window[sample, to_rows, to_columns] = segment[0, from_rows, from_columns]
        return window

    def _segment(self, stored: Any, number: int, index: int) -> NDArray[Any] | None:
        if (number, index) not in self._segments:
            size = stored.databytecounts[index]
            if size == 0:  # a sparse file
                return None
            handle = stored.parent.filehandle
            handle.seek(stored.dataoffsets[index])
            data = handle.read(size)
            if len(data) < size:
                raise ImageError("it is cut off")
            segment = stored.keyframe.decode(
                data, index, jpegtables=stored.jpegtables, jpegheader=stored.keyframe.jpegheader
            )[0]
            while self._segments and self._cached_bytes + segment.nbytes > _CACHE_BYTES:
                self._cached_bytes -= self._segments.pop(next(iter(self._segments))).nbytes
            self._segments[number, index] = segment
            self._cached_bytes += segment.nbytes
        return self._segments[number, index]


def _segment_shape(page: Any) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def _overlap(wanted: range, start: int, length: int) -> tuple[slice, slice]:
    """What a segment shares with the window: its place in the window, and in the segment."""
    first, stop = max(wanted.start, start), min(wanted.stop, start + length)
    return slice(first - wanted.start, stop - wanted.start), slice(first - start, stop - start)
