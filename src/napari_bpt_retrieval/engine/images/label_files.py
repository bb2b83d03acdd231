"""Label images in files: a segmentation, or the mask of a query.

Labels are taken as upright. Only those that fit nothing but the stored pixels are turned.
"""

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.files import file_rasters, is_export
from napari_bpt_retrieval.engine.images.masks import (
    hardened,
    has_soft_edges,
    is_black_and_white,
    pieces_of,
)
from napari_bpt_retrieval.engine.images.orientation import stored_window, turned_shape, upright
from napari_bpt_retrieval.engine.images.picture import Plane, PlaneInfo, Shape, Window
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.engine.images.resampling import nearest_indices
from napari_bpt_retrieval.engine.images.unreadable import explained
from napari_bpt_retrieval.engine.images.windows import fitted_shape, size_of

_BAND_PIXELS = 2**22
_FIRST_COLOUR = 2**16  # above every grey
_LONGEST_MASK_SIDE = 4096  # a longer mask is reduced before it is looked at
_ONE_HUE = 0.1  # how far the colours of one paint spread, as a share of its brightest channel
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")


class LabelFile:
    """An open label image. As with a Source, keep one for all its windows; threads may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).expanduser()
        self._name = path.name
        self._lock = threading.Lock()
        self._whites: dict[tuple[Raster, Plane], float | None] = {}
        with explained(self._name):
            self._is_export = is_export(
                path
            )  # then one value is one object, in however many pieces
            self._rasters = [_as_stack(each) for each in file_rasters(path, None, raw=True)]

    def read(
        self,
        info: PlaneInfo,
        window: Window | None = None,
        shape: Shape | None = None,
        *,
        as_pieces: bool = True,
    ) -> NDArray[np.int32]:
        """A window of the labels of the plane `info`, resized to `shape` by nearest pixel.

        In a black and white mask, each connected piece gets a label, if `as_pieces`.
        """
        with self._lock, explained(self._name):
            raster, plane = self._matching(info.plane)
            turn = raster.orientation
            if turn == 1 or turned_shape(raster.shape(), turn) != info.shape:
                turn = orientation_to_fit(raster.shape(), info)
            if not turn:
                raise ImageError(f"it has shape {raster.shape()}, but its image has {info.shape}")
            stored = stored_window(window or (0, 0, *info.shape), info.shape, turn)
            shape = turned_shape(shape, turn) if shape else size_of(stored)
            if as_pieces and not self._is_export:
                labels = self._objects(raster, plane, stored, shape)
            else:
                labels = _label_values(_nearest(raster, plane, stored, shape), raster)
            if not are_labels(labels):
                raise ImageError("its values are not labels, which are whole numbers from 0")
        return np.ascontiguousarray(upright(labels, turn), np.int32)

    def whole(self) -> NDArray[Any]:
        """All of it, with an axis for each of its planes' indices."""
        planes = list(self.planes())
        with explained(self._name):
            labels = np.stack(planes).reshape(self.shape)
        if self._rasters[0].colour and labels.max() >= _FIRST_COLOUR:
            return np.searchsorted(np.union1d(labels, [0]), labels)  # as a palette would number
        return labels

    @property
    def shape(self) -> tuple[int, ...]:
        first, count = self._rasters[0], len(self._rasters)
        series = [count] if count > 1 else []
        return *series, *first.plane_counts, *turned_shape(first.shape(), first.orientation)

    @property
    def is_grey_stack(self) -> bool:
        """Whether it has several planes, each of which can be read without the others."""
        return len(self.shape) > 2 and not self._rasters[0].colour

    def planes(self) -> Iterator[NDArray[Any]]:
        """Its planes, one at a time. Colours are not numbered yet."""
        for raster in self._rasters:
            for plane in raster.planes():
                with self._lock, explained(self._name):
                    labels = self._regions(raster.block(plane, (0, 0, *raster.shape())), raster)
                yield upright(labels, raster.orientation)

    def _regions(self, block: NDArray[Any], raster: Raster) -> NDArray[Any]:
        if _has_one_hue(block, raster) and has_soft_edges(shades := _shades(block, raster)):
            return hardened(shades)
        labels = _label_values(block, raster)
        self._refuse_spoiled(labels)
        return labels

    def _objects(self, raster: Raster, plane: Plane, window: Window, shape: Shape) -> NDArray[Any]:
        labels = _label_values(_nearest(raster, plane, window, shape), raster)
        if not labels.any() or (white := self._white(raster, plane)) is None:
            self._refuse_spoiled(labels)
            return labels
        # Before it is reduced, or the thin lines between objects would close.
        finest = fitted_shape(size_of(window), max(_LONGEST_MASK_SIDE, *shape))
        pieces = pieces_of(_shades(_nearest(raster, plane, window, finest), raster) > white / 2)
        return pieces[np.ix_(*map(nearest_indices, finest, shape))]

    def _white(self, raster: Raster, plane: Plane) -> float | None:
        """The value of the objects, if the whole plane is a black and white mask."""
        if (raster, plane) not in self._whites:
            shape = fitted_shape(raster.shape(), _LONGEST_MASK_SIDE)
            block = _nearest(raster, plane, (0, 0, *raster.shape()), shape)
            shades = _shades(block, raster)
            is_mask = _has_one_hue(block, raster) and is_black_and_white(shades)
            self._whites[raster, plane] = float(shades.max()) if is_mask else None
        return self._whites[raster, plane]

    def _refuse_spoiled(self, labels: NDArray[Any]) -> None:
        if self._name.lower().endswith(_JPEG_SUFFIXES) and len(np.unique(labels)) > 2:
            raise ImageError(
                "JPEG has changed its labels, and it is no plain black and white mask; "
                "save it from the original as PNG or TIFF"
            )

    def _matching(self, plane: Plane) -> tuple[Raster, Plane]:
        raster = self._rasters[0]
        if len(self._rasters) > 1 and plane and plane[0] < len(self._rasters):
            raster, plane = self._rasters[plane[0]], plane[1:]
        counts = raster.plane_counts
        if len(counts) != len(plane) or any(i >= n for i, n in zip(plane, counts, strict=True)):
            raise ImageError("it does not have the same planes as its image")
        return raster, plane


def are_labels(values: NDArray[Any]) -> bool:
    kind = values.dtype.kind
    whole = kind in "biu" or (kind == "f" and np.array_equal(values, np.floor(values)))
    return whole and values.min(initial=0) >= 0 and float(values.max(initial=0)) < 2**31


def orientation_to_fit(shape: tuple[int, ...], info: PlaneInfo) -> int:
    """The orientation that turns labels of `shape` onto the upright plane, or 0 if none does."""
    if shape == info.shape:
        return 1
    return info.orientation if shape == turned_shape(info.shape, info.orientation) else 0


def _as_stack(raster: Raster) -> Raster:
    """Writers tag a short stack as colours or channels, which labels do not have."""
    if raster.axes[-2:] != "YX":
        return raster
    return Raster(raster.levels, "YX".rjust(len(raster.axes), "Q"), orientation=raster.orientation)


def _nearest(raster: Raster, plane: Plane, window: Window, shape: Shape) -> NDArray[Any]:
    """The stored values of a window, resized by nearest pixel."""
    top, left, bottom, right = window
    rows = top + nearest_indices(bottom - top, shape[0])
    columns = nearest_indices(right - left, shape[1])
    band_of_row = (rows - top) // max(1, _BAND_PIXELS // (right - left))
    bands = []
    for wanted in np.split(rows, np.flatnonzero(np.diff(band_of_row)) + 1):
        block = raster.block(plane, (int(wanted[0]), left, int(wanted[-1]) + 1, right))
        bands.append(block[wanted - wanted[0]][:, columns])
    return np.concatenate(bands)


def _label_values(block: NDArray[Any], raster: Raster) -> NDArray[Any]:
    """One number a pixel: its value, or its colour's. Transparent pixels are background."""
    if not raster.colour:
        return _shades(block, raster)
    block = _visible(block, raster)
    red, green, blue = np.moveaxis(block.astype(np.int32), 2, 0)
    packed = _FIRST_COLOUR + (red << 16 | green << 8 | blue)
    return np.asarray(np.where((red == green) & (green == blue), red, packed))


def _visible(block: NDArray[Any], raster: Raster) -> NDArray[Any]:
    return np.where(block[..., -1:] > 0, block[..., :-1], 0) if raster.alpha else block


def _shades(block: NDArray[Any], raster: Raster) -> NDArray[Any]:
    return np.asarray(_visible(block, raster).max(axis=2))


def _has_one_hue(block: NDArray[Any], raster: Raster) -> bool:
    if not raster.colour:
        return True
    shades = _shades(block, raster)
    if not (painted := shades > shades.max() / 2).any():
        return True
    hues = _visible(block, raster)[painted] / shades[painted, None]
    spread = hues.std(axis=0).max()
    # Flat colours are exact: there, the smallest difference is another label.
    return bool(spread == 0 or (spread < _ONE_HUE and has_soft_edges(shades)))
