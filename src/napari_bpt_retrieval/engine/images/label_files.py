"""Label images in files: a segmentation, or the mask of a query.

Labels are taken as upright. Only those that fit nothing but the stored pixels are turned.
"""

import functools
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Longs
from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images import geometry
from napari_bpt_retrieval.engine.images.files import FileSet, is_export, open_file
from napari_bpt_retrieval.engine.images.geometry import Shape, Window, fitted_shape, size_of
from napari_bpt_retrieval.engine.images.mosaic import OPEN_TILES, clip_boxes, connect
from napari_bpt_retrieval.engine.images.picture import Plane, PlaneInfo
from napari_bpt_retrieval.engine.images.raster import Raster, explain_errors
from napari_bpt_retrieval.engine.images.source import nearest_indices, read_nearest
from napari_bpt_retrieval.engine.mask import Mask

_FIRST_COLOUR = 2**16  # above every grey
_LONGEST_MASK_SIDE = 4096  # a longer mask is reduced before it is looked at
_ONE_HUE = 0.1  # how far the colours of one paint spread, as a share of its brightest channel
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_DIMMEST_WHITE = 64  # lower whole numbers are labels, however they lie
_FEWEST_SHADES = 2
_UNEVEN_SHARE = 0.7  # of the shades: in a label image, most pixels are like all their neighbours
_FLAT_SHARE = 0.2  # of the middle shades: more in flat patches, and they are a region of their own
_FLAT, _RIPPLE = 0.05, 0.2  # of white
_SAME_OBJECT = 0.25  # IoU in the overlap of two tiles; low, since a stage is some pixels off


class LabelFile:
    """An open label image. As with a Source, keep one for all its windows; threads may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).expanduser()
        self._name, self._lock = path.name, threading.Lock()
        self._find_white = functools.cache(_find_white)
        self._is_export = is_export(path)  # then one value is one object, in however many pieces
        with explain_errors(self._name):
            self._rasters = [_as_stack(each) for each in open_file(path, None, raw=True)]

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
        if info.is_flat_channel and len(self.shape) > 2:  # the objects are those of its stack
            return np.zeros(shape or size_of(window or (0, 0, *info.shape)), np.int32)
        with self._lock, explain_errors(self._name):
            raster, plane = self._find_plane(info.plane)
            turn = raster.orientation
            if turn == 1 or geometry.turned_shape(raster.shape(), turn) != info.shape:
                turn = find_orientation(raster.shape(), info)
            if not turn:
                raise ImageError(f"it has shape {raster.shape()}, but its image has {info.shape}")
            stored = geometry.stored_window(window or (0, 0, *info.shape), info.shape, turn)
            shape = geometry.turned_shape(shape, turn) if shape else size_of(stored)
            labels = _pack_colours(read_nearest(raster, plane, stored, shape), raster)
            if as_pieces and not self._is_export and labels.any():
                labels = self._to_pieces(labels, raster, plane, stored)
            if not are_labels(labels):
                raise ImageError("its values are not labels, which are whole numbers from 0")
        return np.ascontiguousarray(geometry.reorient(labels, turn), np.int32)

    def whole(self) -> NDArray[Any]:
        """All of it, with an axis for each of its planes' indices."""
        with explain_errors(self._name):
            labels = np.stack([*self.planes()]).reshape(self.shape)
        if self._rasters[0].colour and labels.max() >= _FIRST_COLOUR:
            return np.searchsorted(np.union1d(labels, [0]), labels)  # as a palette would number
        return labels

    @property
    def shape(self) -> tuple[int, ...]:
        first, count = self._rasters[0], len(self._rasters)
        flat = geometry.turned_shape(first.shape(), first.orientation)
        return (count,) * (count > 1) + first.plane_counts + flat

    @property
    def is_grey_stack(self) -> bool:
        """Whether it has several planes, each of which can be read without the others."""
        return len(self.shape) > 2 and not self._rasters[0].colour

    def planes(self) -> Iterator[NDArray[Any]]:
        """Its planes, one at a time. Colours are not numbered yet."""
        for raster in self._rasters:
            for plane in np.ndindex(*raster.plane_counts):
                with self._lock, explain_errors(self._name):
                    block = raster.block(plane, (0, 0, *raster.shape()))
                    if _has_one_hue(block, raster) and _has_soft_edges(_to_shades(block, raster)):
                        labels = binarize(_to_shades(block, raster))
                    else:
                        labels = self._refuse_lossy(_pack_colours(block, raster))
                yield geometry.reorient(labels, raster.orientation)

    def _to_pieces(self, labels: Any, raster: Raster, plane: Plane, window: Window) -> NDArray[Any]:
        if (white := self._find_white(raster, plane)) is None:
            return self._refuse_lossy(labels)
        # Before it is reduced, or the thin lines between objects would close.
        finest = fitted_shape(size_of(window), max(_LONGEST_MASK_SIDE, *labels.shape))
        is_white = _to_shades(read_nearest(raster, plane, window, finest), raster) > white / 2
        return label_pieces(is_white)[np.ix_(*map(nearest_indices, finest, labels.shape))]

    def _refuse_lossy(self, labels: NDArray[Any]) -> NDArray[Any]:
        if self._name.lower().endswith(_JPEG_SUFFIXES) and len(np.unique(labels)) > 2:
            raise ImageError(
                "JPEG has changed its labels, and it is no plain black and white mask; "
                "save it from the original as PNG or TIFF"
            )
        return labels

    def _find_plane(self, plane: Plane) -> tuple[Raster, Plane]:
        raster = self._rasters[0]
        if len(self._rasters) > 1 and plane and plane[0] < len(self._rasters):
            raster, plane = self._rasters[plane[0]], plane[1:]
        counts = raster.plane_counts
        if len(counts) != len(plane) or any(i >= n for i, n in zip(plane, counts, strict=True)):
            raise ImageError("it does not have the same planes as its image")
        return raster, plane


class TileLabels:
    """The label files of a mosaic's tiles, read as one. Each has numbers of its own."""

    def __init__(self, files: FileSet) -> None:
        self._files = files
        self._open = functools.lru_cache(OPEN_TILES)(LabelFile)

    def read(
        self,
        info: PlaneInfo,
        window: Window | None = None,
        shape: Shape | None = None,
        *,
        as_pieces: bool = True,
    ) -> NDArray[Any]:
        """As `LabelFile.read`. With `as_pieces`, an object that two tiles show has one label."""
        files, corners = self._files, np.array(self._files.corners)
        if len(files.files) == 1 and (whole := self._open(files.files[0])).shape[-2:] == info.shape:
            return whole.read(info, window, shape, as_pieces=as_pieces)
        window = window or (0, 0, *info.shape)
        tile = replace(info, shape=tuple((info.shape - corners.max(axis=0)).tolist()))
        labels, pairs = np.zeros(shape or size_of(window), np.int64), [np.zeros((0, 2), np.int64)]
        rows, columns = map(np.add, window, map(nearest_indices, size_of(window), labels.shape))
        covered, boxes = np.zeros(labels.shape, bool), np.hstack([corners, corners + tile.shape])
        for number, part, _ in clip_boxes(boxes, geometry.slices_of(window)):
            down = slice(*np.searchsorted(rows, part[::2]))
            across = slice(*np.searchsorted(columns, part[1::2]))
            for file in files.tiles[number].files:
                within = tuple((part - np.tile(corners[number], 2)).tolist())
                values = self._open(file).read(tile, within, as_pieces=as_pieces)
                values = values[np.ix_(rows[down] - part[0], columns[across] - part[1])]
                own = np.where(values, values.astype(np.int64) * len(corners) + number, 0)
                overlap = covered[down, across]
                pairs.append(_match_objects(labels[down, across][overlap], own[overlap]))
                np.copyto(labels[down, across], own, where=own > 0)
                covered[down, across] = True
        if not as_pieces:
            return labels
        known = np.union1d(labels, np.append(same := np.concatenate(pairs), 0))
        objects = connect(np.searchsorted(known, same), len(known))
        return objects[np.searchsorted(known, labels)].astype(np.int32)


def open_labels(files: Path | FileSet) -> LabelFile | TileLabels:
    """Open an image's segmentation."""
    return TileLabels(files) if isinstance(files, FileSet) else LabelFile(files)


def are_labels(values: NDArray[Any]) -> bool:
    kind = values.dtype.kind
    whole = kind in "biu" or (kind == "f" and np.array_equal(values, np.floor(values)))
    return whole and values.min(initial=0) >= 0 and float(values.max(initial=0)) < 2**31


def find_orientation(shape: tuple[int, ...], info: PlaneInfo) -> int:
    """The orientation that turns labels of `shape` onto the upright plane, or 0 if none does."""
    if shape == info.shape:
        return 1
    return info.orientation if shape == geometry.turned_shape(info.shape, info.orientation) else 0


def binarize(values: NDArray[Any]) -> NDArray[Any]:
    """A 2-D mask with smoothed edges or JPEG's ripples, as 0 and 1. Anything else is unchanged."""
    return np.asarray(values > values.max() / 2, np.uint8) if _has_soft_edges(values) else values


def label_pieces(mask: NDArray[Any]) -> NDArray[np.int32]:
    """A label for each piece. Pixels join at corners too, as in ImageJ's Analyze Particles."""
    return np.asarray(ndimage.label(mask, np.ones((3, 3)))[0], np.int32)


def _match_objects(one: Longs, other: Longs) -> Longs:
    """Return the pairs of labels that two labellings of the same pixels give to one object."""
    pairs, shared = np.unique(np.c_[one, other], axis=0, return_counts=True)
    owners = (np.unique(side, return_inverse=True)[1] for side in pairs.T)
    union = sum(np.bincount(owner, shared)[owner] for owner in owners) - shared
    return np.asarray(pairs[pairs.all(axis=1) & (shared > _SAME_OBJECT * union)])


def _has_soft_edges(values: NDArray[Any]) -> bool:
    """Whether the values between black and white are only the blur between those two."""
    white = float(values.max(initial=0))
    fractions = values.dtype.kind == "f" and 0 < white <= 1
    if not (fractions or _DIMMEST_WHITE <= white < np.inf) or values.min() < 0:
        return False
    pixels = values.size
    values = values[geometry.slices_of(Mask.around(values).box)].astype(np.float32)
    shades = (values > 0) & (values < white)
    if len(np.unique(values[shades])) < _FEWEST_SHADES:
        return False
    highest = ndimage.maximum_filter(values, 3)
    uneven = highest > ndimage.minimum_filter(np.where(values > 0, values, white), 3)
    flat = highest - ndimage.minimum_filter(values, 3) < _FLAT * white
    shades &= values > _RIPPLE * white
    middle = shades & (values < (1 - _RIPPLE) * white)
    return bool(
        shades.any()
        and middle.sum() < pixels / 2
        and uneven[shades].sum() >= _UNEVEN_SHARE * shades.sum()
        and flat[middle].sum() <= _FLAT_SHARE * middle.sum()
    )


def _find_white(raster: Raster, plane: Plane) -> float | None:
    """The value of the objects, if the plane tells them from background but not from each other."""
    shape = fitted_shape(raster.shape(), _LONGEST_MASK_SIDE)
    block = read_nearest(raster, plane, (0, 0, *raster.shape()), shape)
    shades = _to_shades(block, raster)
    is_mask = ((shades == 0) | (shades == shades.max())).all() or _has_soft_edges(shades)
    return float(shades.max()) if is_mask and _has_one_hue(block, raster) else None


def _as_stack(raster: Raster) -> Raster:
    """Writers tag a short stack as colours or channels, which labels do not have."""
    if raster.axes[-2:] != "YX":
        return raster
    axes = "YX".rjust(len(raster.axes), "Q")
    return Raster(raster.levels, axes, orientation=raster.orientation, file_name=raster.file_name)


def _pack_colours(block: NDArray[Any], raster: Raster) -> NDArray[Any]:
    """One number a pixel: its value, or its colour's. Transparent pixels are background."""
    if not raster.colour:
        return _to_shades(block, raster)
    block = _hide_clear(block, raster)
    red, green, blue = np.moveaxis(block.astype(np.int32), 2, 0)
    packed = _FIRST_COLOUR + (red << 16 | green << 8 | blue)
    return np.asarray(np.where((red == green) & (green == blue), red, packed))


def _hide_clear(block: NDArray[Any], raster: Raster) -> NDArray[Any]:
    return np.where(block[..., -1:] > 0, block[..., :-1], 0) if raster.alpha else block


def _to_shades(block: NDArray[Any], raster: Raster) -> NDArray[Any]:
    return np.asarray(_hide_clear(block, raster).max(axis=2))


def _has_one_hue(block: NDArray[Any], raster: Raster) -> bool:
    shades = _to_shades(block, raster)
    if not raster.colour or not (painted := shades > shades.max() / 2).any():
        return True
    hues = _hide_clear(block, raster)[painted] / shades[painted, None]
    spread = hues.std(axis=0).max()
    # Flat colours are exact: there, the smallest difference is another label.
    return bool(spread == 0 or (spread < _ONE_HUE and _has_soft_edges(shades)))
