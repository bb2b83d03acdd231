"""Any image, file or array, as upright 2-D planes that are read a window at a time."""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import geometry
from napari_bpt_retrieval.engine.images.files import FileSet, open_rasters
from napari_bpt_retrieval.engine.images.geometry import Shape, Window, reorient, turned_shape
from napari_bpt_retrieval.engine.images.metadata import check_axes, guess_raster
from napari_bpt_retrieval.engine.images.picture import Picture, Plane, PlaneInfo, full_scale
from napari_bpt_retrieval.engine.images.raster import Raster, explain_errors
from napari_bpt_retrieval.engine.kernels import kernel

_BAND_VALUES = 2**22
_OVERVIEW_SIDE = 1000


class Source:
    """An open image. Threads may share it, and it holds no file open between reads.

    Keep one for all the windows of a file: it remembers what it decoded last.

    Attributes
    ----------
    path, planes
        Its file, if it has one, and a `PlaneInfo` for each plane.

    Examples
    --------
    >>> open_source("query.png").info().shape
    (512, 512)
    """

    def __init__(self, rasters: Sequence[Raster], path: Path | None = None) -> None:
        self.path, self._name = path, rasters[0].file_name
        self.rasters = tuple(rasters)
        self.planes: Sequence[PlaneInfo] = [*self._describe_planes(flat=False)]
        #: The pictures of any channels that were not taken all through a z-stack.
        self.flat_planes: Sequence[PlaneInfo] = [*self._describe_planes(flat=True)]
        self.all_planes = [*self.planes, *self.flat_planes]
        self._by_plane = {info.plane: info for info in self.all_planes}
        self._overviews: dict[Plane, Picture] = {}
        self._lock = threading.RLock()

    @property
    def notice(self) -> str | None:
        """What had to be guessed about the axes, and the setting that settles it."""
        return next((raster.notice for raster in self.rasters if raster.notice), None)

    @property
    def home_plane(self) -> Plane:
        """The plane meant where none is given: of a stack in many files, that of the one opened."""
        return (len(self.rasters) == 1 and self.rasters[0].home) or ()

    def info(self, plane: Plane = ()) -> PlaneInfo:
        """Return what the header says of a `plane`."""
        if plane not in self._by_plane:
            first, last = self.planes[0].plane, self.planes[-1].plane
            raise ImageError(f"{self._name} has no plane {plane}; choose from {first} to {last}.")
        return self._by_plane[plane]

    def read(
        self,
        plane: Plane = (),
        window: Window | None = None,
        shape: Shape | None = None,
        *,
        draft: bool = False,
    ) -> Picture:
        """Return the upright pixels of a `plane`, or of a `window` of it, averaged to any `shape`.

        With `draft`, a JPEG is decoded at reduced size, which is quicker and good for looking at.
        """
        plane = tuple(int(index) for index in plane)
        info = self.info(plane)
        whole = (0, 0, *info.shape)
        top, left, bottom, right = map(int, whole if window is None else window)
        if not (0 <= top < bottom <= info.shape[0] and 0 <= left < right <= info.shape[1]):
            raise ImageError(f"The window {window} does not lie in an image of shape {info.shape}.")
        window, several = (top, left, bottom, right), len(self.rasters) > 1
        raster, within = self.rasters[plane[0] if several else 0], plane[several:]
        stored = geometry.stored_window(window, info.shape, info.orientation)
        with self._lock, explain_errors(self._name):
            if shape is None or tuple(shape) == geometry.size_of(window):
                values, valid = raster.pixels(within, stored)
            else:
                wanted = turned_shape((int(shape[0]), int(shape[1])), info.orientation)
                values, valid = _read_averaged(raster, within, stored, wanted, draft)
        return Picture(
            np.ascontiguousarray(reorient(values, info.orientation)),
            None if valid is None else np.ascontiguousarray(reorient(valid, info.orientation)),
            info.colour,
            info.dtype,
            info.channel_names,
            None if window == whole else functools.partial(self._overview, plane),
        )

    def _overview(self, plane: Plane) -> Picture:
        with self._lock:
            if plane not in self._overviews:
                shape = geometry.fitted_shape(self.info(plane).shape, _OVERVIEW_SIDE)
                self._overviews = {plane: self.read(plane, None, shape)}
            return self._overviews[plane]

    def _describe_planes(self, *, flat: bool) -> Iterator[PlaneInfo]:
        several = len(self.rasters) > 1
        for series, raster in enumerate(self.rasters):
            axes = raster.plane_axes.replace("Z", "z") + "C" if flat else raster.plane_axes
            turn, size = raster.orientation, raster.pixel_size
            for plane, channels in (raster.flat_planes if flat else raster.planes).items():
                yield PlaneInfo(
                    plane=(series,) * several + plane,
                    plane_axes="P" * several + axes,
                    shape=turned_shape(raster.shape(), turn),
                    colour=raster.colour,
                    channel_names=tuple(raster.names[channel] for channel in channels),
                    dtype=raster.dtype,
                    pixel_size=size and turned_shape(size, turn),
                    orientation=turn,
                    z_spacing=raster.z_spacing if "Z" in axes else None,
                    scene=raster.scene,
                    negated_from=raster.negated_from,
                    is_gap=raster.is_gap(plane),
                )


def open_source(image: Any, axes: str | None = None, *, levels: Any = (), **stated: Any) -> Source:
    """Open an image. Only its headers are read.

    Parameters
    ----------
    image
        A path, what `with_siblings` gives, an array (NumPy, Dask or Zarr), a Picture or a Source.
    axes
        What its axes are, such as "ZCYX", if it has as many. Otherwise it is read as usual.
    levels, **stated
        Of an array: the smaller levels of its pyramid, and what a header would have said, which is
        `channel_names`, `pixel_size` and `z_spacing` as a `PlaneInfo` has them.

    Examples
    --------
    >>> open_source(np.zeros((2, 8, 8)), "CYX", channel_names=["a", "b"]).info().channel_names
    ('a', 'b')
    """
    if isinstance(image, Source):
        return image
    if isinstance(image, Picture):
        return Source([replace(_wrap_picture(image), **stated)])
    setting = check_axes(axes) if axes else None
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser().absolute()
        return Source(open_rasters(image if isinstance(image, FileSet) else path, setting), path)
    with explain_errors("the array"):
        is_array = isinstance(getattr(image, "dtype", None), np.dtype)
        raster = guess_raster([image if is_array else np.asarray(image), *levels], setting)
    return Source([replace(raster, keeps_single_axes=True, **stated)])


def _wrap_picture(picture: Picture) -> Raster:
    values, valid = picture.values, picture.valid
    if valid is not None:  # it becomes alpha
        values = np.dstack([values, valid * np.array(full_scale(values.dtype), values.dtype)])
    raster = Raster([values], "YXC", picture.colour, valid is not None, picture.channel_names)
    return replace(raster, decoded_dtype=picture.dtype)


def _read_averaged(
    raster: Raster, plane: Plane, window: Window, shape: Shape, draft: bool
) -> tuple[NDArray[np.float32], NDArray[np.bool_] | None]:
    """Return a window's area averages, and which are at least half made of valid pixels.

    It reads the smallest level of the pyramid that still has `shape` pixels there. The weights are
    whole numbers, so integer pixels give the very same result however they are banded or turned.
    """
    n_levels = len(raster.levels) if draft or not raster.levels_are_drafts else 1
    for level in reversed(range(n_levels)):
        scales = np.tile(np.divide(raster.shape(level), raster.shape()), 2)
        top, left, bottom, right = (int(edge) for edge in np.rint(scales * window))
        if bottom - top >= shape[0] and right - left >= shape[1]:
            break
    sums, lost = np.zeros((*shape, len(raster.channels_of(plane)))), np.zeros((*shape, 1))
    step = max(1, _BAND_VALUES // ((right - left) * sums.shape[2]))
    data = raster.levels[level]  # a dask or zarr array decodes a whole chunk to give one row
    if chunk := getattr(data, "chunksize", None) or getattr(data, "chunks", None):
        step = min(max(step, chunk[raster.axes.index("Y")]), 16 * step)
    for row in range(top, bottom, step):
        values, valid = raster.pixels(plane, (row, left, min(row + step, bottom), right), level)
        _add_band(values.astype(np.float32, order="C"), row - top, bottom - top, sums)
        if valid is not None:
            _add_band((~valid[..., None]).astype("f4", order="C"), row - top, bottom - top, lost)
    whole = float((bottom - top) * (right - left))
    if not lost.any():
        return (sums / whole).astype(np.float32), None
    valid = 2 * lost <= whole
    return np.divide(sums, whole - lost, out=0 * sums, where=valid).astype("f4"), valid[..., 0]


def read_nearest(raster: Raster, plane: Plane, window: Window, shape: Shape) -> NDArray[Any]:
    """Return the stored values of a window, resized by nearest pixel."""
    top, left, bottom, right = window
    rows = top + nearest_indices(bottom - top, shape[0])
    columns = nearest_indices(right - left, shape[1])
    band_of_row = (rows - top) // max(1, _BAND_VALUES // (right - left))
    bands = []
    for wanted in np.split(rows, np.flatnonzero(np.diff(band_of_row)) + 1):
        block = raster.block(plane, (int(wanted[0]), left, int(wanted[-1]) + 1, right))
        bands.append(block[wanted - wanted[0]][:, columns])
    return np.concatenate(bands)


def nearest_indices(length: int, count: int) -> NDArray[np.intp]:
    """The pixels, of `length`, that lie under the centres of `count` equal cells."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


@kernel
def _add_band(
    band: NDArray[np.float32], first_row: int, source_rows: int, sums: NDArray[np.float64]
) -> None:
    # On a common axis, source row r spans [r, r + 1) * rows and output row i spans
    # [i, i + 1) * source_rows; a weight is the length of their overlap.
    band_rows, source_columns, channels = band.shape
    rows, columns = sums.shape[0], sums.shape[1]
    flat = band.reshape(band_rows, source_columns * channels)
    line = np.empty(source_columns * channels)
    stop_row = first_row + band_rows
    for i in range(first_row * rows // source_rows, (stop_row * rows - 1) // source_rows + 1):
        start, stop = i * source_rows, (i + 1) * source_rows
        line[:] = 0.0
        for r in range(max(first_row, start // rows), min(stop_row, (stop - 1) // rows + 1)):
            weight = float(min(stop, (r + 1) * rows) - max(start, r * rows))
            pixels = flat[r - first_row]
            for k in range(line.size):
                line[k] += weight * pixels[k]
        for j in range(columns):
            start, stop = j * source_columns, (j + 1) * source_columns
            for c in range(start // columns, (stop - 1) // columns + 1):
                weight = float(min(stop, (c + 1) * columns) - max(start, c * columns))
                for k in range(channels):
                    sums[i, j, k] += weight * line[c * channels + k]
