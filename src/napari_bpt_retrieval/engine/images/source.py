"""Any image, file or array, as upright 2-D planes that are read a window at a time."""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import geometry
from napari_bpt_retrieval.engine.images.axes import checked_axes, guess_raster
from napari_bpt_retrieval.engine.images.file_sets import FileSet, open_rasters
from napari_bpt_retrieval.engine.images.geometry import (
    Shape,
    Window,
    size_of,
    turned_shape,
    upright,
)
from napari_bpt_retrieval.engine.images.picture import Picture, Plane, PlaneInfo, full_scale
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.engine.images.resampling import AreaAverage
from napari_bpt_retrieval.engine.images.unreadable import explain_errors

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Drop the reduced copies that it keeps. It can still be read."""
        self._overviews = {}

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
            raise ImageError(
                f"{self._name} has no plane {plane}; choose one from {first} to {last}."
            )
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
            if shape is None or tuple(shape) == size_of(window):
                values, valid = raster.pixels(within, stored)
            else:
                wanted = turned_shape((int(shape[0]), int(shape[1])), info.orientation)
                values, valid = _resample(raster, within, stored, wanted, draft)
        return Picture(
            np.ascontiguousarray(upright(values, info.orientation)),
            None if valid is None else np.ascontiguousarray(upright(valid, info.orientation)),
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


def open_source(image: Any, axes: str | None = None) -> Source:
    """Open an image. Only its headers are read.

    Parameters
    ----------
    image
        A path, what `with_siblings` gives, an array (NumPy, Dask or Zarr), a Picture or a Source.
    axes
        What its axes are, such as "ZCYX", if it has as many. Otherwise it is read as usual.

    Examples
    --------
    >>> len(open_source(np.zeros((5, 32, 32)), "ZYX").planes)
    5
    """
    if isinstance(image, Source):
        return image
    if isinstance(image, Picture):
        return Source([picture_raster(image)])
    if isinstance(image, str | os.PathLike):
        path, setting = Path(image).expanduser().absolute(), checked_axes(axes) if axes else None
        return Source(open_rasters(image if isinstance(image, FileSet) else path, setting), path)
    return array_source([image], axes)


def array_source(
    levels: Sequence[Any],
    axes: str | None = None,
    *,
    channel_names: Sequence[str] = (),
    pixel_size: tuple[float, float] | None = None,
    z_spacing: float | None = None,
    orientation: int = 1,
) -> Source:
    """Open an array with what a file's header would have said.

    Parameters
    ----------
    levels, axes, channel_names
        The array and any smaller levels of its pyramid, its axes' letters, and its channels' names.
    pixel_size, z_spacing, orientation
        As a `PlaneInfo` has them.

    Examples
    --------
    >>> array_source([np.zeros((2, 8, 8))], "CYX", channel_names=["a", "b"]).info().channel_names
    ('a', 'b')
    """
    setting = checked_axes(axes) if axes else None
    with explain_errors("the array"):
        is_array = isinstance(getattr(levels[0], "dtype", None), np.dtype)
        raster = guess_raster(levels if is_array else [*map(np.asarray, levels)], setting)
    raster = replace(
        raster, channel_names=channel_names, pixel_size=pixel_size, z_spacing=z_spacing
    )
    return Source([replace(raster, orientation=orientation, keeps_single_axes=True)])


def picture_raster(picture: Picture) -> Raster:
    """Pixels that were read before, as an image of their own."""
    values, valid = picture.values, picture.valid
    opaque = np.array(full_scale(values.dtype), values.dtype)
    return Raster(
        [values if valid is None else np.dstack([values, valid * opaque])],
        "YXC",
        colour=picture.colour,
        alpha=valid is not None,
        channel_names=picture.channel_names,
        decoded_dtype=picture.dtype,
    )


def _resample(
    raster: Raster, plane: Plane, window: Window, shape: Shape, draft: bool
) -> tuple[NDArray[np.float32], NDArray[np.bool_] | None]:
    """Average the smallest level of the pyramid that still has `shape` pixels in the window."""
    for level in reversed(
        range(len(raster.levels) if draft or not raster.levels_are_drafts else 1)
    ):
        scales = np.tile(np.divide(raster.shape(level), raster.shape()), 2)
        top, left, bottom, right = (int(edge) for edge in np.rint(scales * window))
        if bottom - top >= shape[0] and right - left >= shape[1]:
            break
    channels = len(raster.channels_of(plane))
    average = AreaAverage((bottom - top, right - left), shape, channels)
    step = max(1, _BAND_VALUES // ((right - left) * channels))
    data = raster.levels[level]  # a dask or zarr array decodes a whole chunk to give one row
    if chunk := getattr(data, "chunksize", None) or getattr(data, "chunks", None):
        step = min(max(step, chunk[raster.axes.index("Y")]), 16 * step)
    for row in range(top, bottom, step):
        band = (row, left, min(row + step, bottom), right)
        average.add(row - top, *raster.pixels(plane, band, level))
    return average.result()
