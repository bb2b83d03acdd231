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
from napari_bpt_retrieval.engine.images.arrays import array_raster, picture_raster
from napari_bpt_retrieval.engine.images.axes import checked_axes
from napari_bpt_retrieval.engine.images.file_sets import FileSet, joined_raster
from napari_bpt_retrieval.engine.images.files import file_rasters
from napari_bpt_retrieval.engine.images.orientation import stored_window, turned_shape, upright
from napari_bpt_retrieval.engine.images.picture import Picture, Plane, PlaneInfo, Shape, Window
from napari_bpt_retrieval.engine.images.raster import Raster, Sliceable
from napari_bpt_retrieval.engine.images.resampling import AreaAverage
from napari_bpt_retrieval.engine.images.unreadable import explained
from napari_bpt_retrieval.engine.images.windows import fitted_shape, size_of

_BAND_VALUES = 2**22
_OVERVIEW_SIDE = 1000


class Source:
    """An open image. Threads may share it, and it holds no file open between reads.

    Keep one for all the windows of a file: it remembers what it decoded last.
    """

    def __init__(self, rasters: Sequence[Raster], path: Path | None = None) -> None:
        self.path = path
        self.rasters = tuple(rasters)
        self.planes: Sequence[PlaneInfo] = [
            info for series, raster in enumerate(rasters) for info in self._infos(series, raster)
        ]
        self._by_plane = {info.plane: info for info in self.planes}
        self._overviews: dict[Plane, Picture] = {}
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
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
        """Upright pixels of a plane, or of a window of it, area-averaged to `shape` if given.

        With `draft`, a JPEG is decoded at reduced size, which is quicker and good for looking at.
        """
        plane = tuple(int(index) for index in plane)
        info = self.info(plane)
        whole = (0, 0, *info.shape)
        window = whole if window is None else _checked_window(window, info.shape)
        raster = self.rasters[plane[0] if len(self.rasters) > 1 else 0]
        within = plane[1:] if len(self.rasters) > 1 else plane
        stored = stored_window(window, info.shape, info.orientation)
        with self._lock, explained(self._name):
            if shape is None or tuple(shape) == size_of(window):
                values, valid = raster.pixels(within, stored)
            else:
                wanted = turned_shape((int(shape[0]), int(shape[1])), info.orientation)
                values, valid = _resampled(raster, within, stored, wanted, draft)
        return Picture(
            np.ascontiguousarray(upright(values, info.orientation)),
            None if valid is None else np.ascontiguousarray(upright(valid, info.orientation)),
            info.colour,
            info.dtype,
            info.channel_names,
            None if window == whole else functools.partial(self._overview, plane),
        )

    @property
    def _name(self) -> str:
        return "the array" if self.path is None else self.path.name

    def _overview(self, plane: Plane) -> Picture:
        with self._lock:
            if plane not in self._overviews:
                shape = fitted_shape(self.info(plane).shape, _OVERVIEW_SIDE)
                self._overviews = {plane: self.read(plane, None, shape)}
            return self._overviews[plane]

    def _infos(self, series: int, raster: Raster) -> Iterator[PlaneInfo]:
        several = len(self.rasters) > 1
        size, shape = raster.pixel_size, raster.shape()
        turned = turned_shape((0, 1), raster.orientation)
        plane_axes = "P" * several + raster.plane_axes
        first = PlaneInfo(
            plane=(),
            plane_axes=plane_axes,
            shape=turned_shape(shape, raster.orientation),
            colour=raster.colour,
            channel_names=raster.names,
            dtype=raster.dtype,
            pixel_size=size and (size[turned[0]], size[turned[1]]),
            orientation=raster.orientation,
            z_spacing=raster.z_spacing if "Z" in plane_axes else None,
            scene=raster.scene,
            negated_from=raster.negated_from,
        )
        for plane in raster.planes():
            names = tuple(raster.names[place] for place in raster.channels_in(plane))
            yield replace(first, plane=(series,) * several + plane, channel_names=names)


def open_source(image: Any, axes: str | None = None) -> Source:
    """Open a path, a FileSet, an array (NumPy, dask or zarr), a Picture or a Source.

    Only headers are read. `axes` says what the axes are, for an image that has as many; others
    are read as usual.
    """
    if isinstance(image, Source):
        return image
    if isinstance(image, Picture):
        return Source([picture_raster(image)])
    if isinstance(image, str | os.PathLike):
        path, setting = Path(image).expanduser().absolute(), checked_axes(axes) if axes else None
        with explained(path.name):
            if isinstance(image, FileSet) and image.is_by_name:
                return Source([joined_raster(image, setting)], path)
            return Source(file_rasters(path, setting), path)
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
    """Open an array, or the levels of a pyramid, with what a file's header would have said."""
    setting = checked_axes(axes) if axes else None
    with explained("the array"):
        arrays: list[Sliceable] = [
            level if isinstance(getattr(level, "dtype", None), np.dtype) else np.asarray(level)
            for level in levels
        ]
        raster = replace(
            array_raster(arrays, setting),
            channel_names=channel_names,
            pixel_size=pixel_size,
            z_spacing=z_spacing,
            orientation=orientation,
            keeps_single_axes=True,
        )
        return Source([raster])


def _checked_window(window: Window, shape: Shape) -> Window:
    top, left, bottom, right = (int(edge) for edge in window)
    if not (0 <= top < bottom <= shape[0] and 0 <= left < right <= shape[1]):
        raise ImageError(f"The window {window} does not lie in an image of shape {shape}.")
    return top, left, bottom, right


def _resampled(
    raster: Raster, plane: Plane, window: Window, shape: Shape, draft: bool
) -> tuple[NDArray[np.float32], NDArray[np.bool_] | None]:
    level, (top, left, bottom, right) = _coarsest_level(raster, window, shape, draft)
    channels = len(raster.channels_in(plane))
    average = AreaAverage((bottom - top, right - left), shape, channels)
    step = max(1, _BAND_VALUES // ((right - left) * channels))
    step = min(max(step, raster.chunk_rows(level)), 16 * step)
    for row in range(top, bottom, step):
        band = (row, left, min(row + step, bottom), right)
        average.add(row - top, *raster.pixels(plane, band, level))
    return average.result()


def _coarsest_level(
    raster: Raster, window: Window, shape: Shape, draft: bool
) -> tuple[int, Window]:
    """The smallest level of the pyramid that still has `shape` pixels in the window."""
    usable = len(raster.levels) if draft or not raster.levels_are_drafts else 1
    for level in range(usable - 1, 0, -1):
        scales = np.tile(np.divide(raster.shape(level), raster.shape()), 2)
        top, left, bottom, right = (int(edge) for edge in np.rint(scales * window))
        if bottom - top >= shape[0] and right - left >= shape[1]:
            return level, (top, left, bottom, right)
    return 0, window
