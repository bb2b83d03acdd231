"""Label images: a painted query, and the segmentation of an indexed image.

Labels are taken as upright. Only those that fit nothing but the stored pixels are turned.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import ImageError, QueryError
from napari_bpt_retrieval.engine.images.files import file_rasters
from napari_bpt_retrieval.engine.images.orientation import stored_window, turned_shape, upright
from napari_bpt_retrieval.engine.images.picture import Plane, PlaneInfo, Shape, Window
from napari_bpt_retrieval.engine.images.raster import Raster
from napari_bpt_retrieval.engine.images.resampling import nearest_indices
from napari_bpt_retrieval.engine.images.source import Source, explained, open_source

_BAND_PIXELS = 2**22
_FIRST_COLOUR = 2**16  # above every grey


def read_example(
    image: Any, labels: Any, axes: str | None = None
) -> tuple[Source, Plane, NDArray[np.integer[Any]]]:
    """A query's source, its painted plane, and upright 2-D labels that fit that plane.

    The labels of a stack have the stack's shape, and are painted in one plane.
    """
    source = open_source(image, axes)
    painted = _whole_numbers(_whole_file(Path(labels)) if _is_path(labels) else np.asarray(labels))
    if painted.ndim == 3 and painted.shape[2] == 1:
        painted = painted[..., 0]
    if not painted.any():
        raise QueryError("The query is empty. Paint at least one region, with a label above 0.")
    if painted.ndim == 2 and source.notice and source.path is None:
        source = _as_channels(source)
    plane, flat = _painted_plane(source, painted)
    info = source.info(plane)
    orientation = _orientation_to_fit(flat.shape, info)
    if orientation is None:
        raise QueryError(_misfit(painted.shape, info))
    return source, plane, np.ascontiguousarray(upright(flat, orientation))


def read_labels(
    path: str | os.PathLike[str],
    info: PlaneInfo,
    window: Window | None = None,
    shape: Shape | None = None,
) -> NDArray[np.int32]:
    """A window of the segmentation of the plane `info`, resized to `shape` by nearest pixel."""
    path = Path(path)
    with explained(path.name):
        raster, plane = _matching_plane(file_rasters(path, None, raw=True), info)
        turn = raster.orientation
        if turn == 1 or turned_shape(raster.shape(), turn) != info.shape:
            fitting = _orientation_to_fit(raster.shape(), info)
            if fitting is None:
                raise ImageError(f"it has shape {raster.shape()}, but its image has {info.shape}")
            turn = fitting
        stored = stored_window(window or (0, 0, *info.shape), info.shape, turn)
        top, left, bottom, right = stored
        size = turned_shape(shape, turn) if shape else (bottom - top, right - left)
        rows = top + nearest_indices(bottom - top, size[0])
        columns = nearest_indices(right - left, size[1])
        band_of_row = (rows - top) // max(1, _BAND_PIXELS // (right - left))
        bands = []
        for wanted in np.split(rows, np.flatnonzero(np.diff(band_of_row)) + 1):
            block = raster.block(plane, (int(wanted[0]), left, int(wanted[-1]) + 1, right))
            bands.append(_label_values(block[wanted - wanted[0]][:, columns], raster))
        try:
            labels = _whole_numbers(np.concatenate(bands))
        except QueryError:
            raise ImageError("its values are not labels, which are whole numbers from 0") from None
    return np.ascontiguousarray(upright(labels, turn), np.int32)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _whole_file(path: Path) -> NDArray[Any]:
    with explained(path.name):
        rasters = [_as_stack(raster) for raster in file_rasters(path, None, raw=True)]
        raster = rasters[0]
        window = (0, 0, *raster.shape())
        planes = [
            upright(_label_values(each.block(plane, window), each), each.orientation)
            for each in rasters
            for plane in each.planes()
        ]
        leading = [len(rasters)] * (len(rasters) > 1)
        leading += [raster.levels[0].shape[i] for i in raster.plane_positions]
        labels = np.stack(planes).reshape(*leading, *planes[0].shape)
    if raster.colour and labels.max() >= _FIRST_COLOUR:  # number them, as a palette would
        return np.searchsorted(np.union1d(labels, [0]), labels)
    return labels


def _as_stack(raster: Raster) -> Raster:
    """Writers tag a short stack as colours or channels, which labels do not have."""
    if raster.axes[-2:] != "YX":
        return raster
    return Raster(
        raster.levels, "Q" * (len(raster.axes) - 2) + "YX", orientation=raster.orientation
    )


def _label_values(block: NDArray[Any], raster: Raster) -> NDArray[Any]:
    """One number a pixel: its value, or its colour's. Transparent pixels are background."""
    if raster.alpha:
        block = np.where(block[..., -1:] > 0, block[..., :-1], 0)
    if not raster.colour:
        return np.asarray(block.max(axis=2))
    red, green, blue = np.moveaxis(block.astype(np.int32), 2, 0)
    packed = _FIRST_COLOUR + (red << 16 | green << 8 | blue)
    return np.asarray(np.where((red == green) & (green == blue), red, packed))


def _whole_numbers(labels: NDArray[Any]) -> NDArray[np.integer[Any]]:
    if labels.dtype.kind == "b":
        return labels.astype(np.uint8)
    whole = labels.dtype.kind in "iu" or (
        labels.dtype.kind == "f" and np.array_equal(labels, np.floor(labels))
    )
    if (
        not whole
        or labels.ndim < 2
        or not 0 <= labels.min(initial=0) <= labels.max(initial=0) < 2**31
    ):
        raise QueryError(
            "The labels must be an image of whole numbers: 0 for background, 1 and up for regions."
        )
    return labels.astype(np.int32) if labels.dtype.kind == "f" else labels


def _as_channels(source: Source) -> Source:
    """One flat mask over a bare stack says that the stack's planes are channels."""
    raster = source.rasters[0]
    if raster.axes != "QYX":
        return source
    return Source([replace(raster, axes="CYX", notice=None)])


def _painted_plane(source: Source, painted: NDArray[Any]) -> tuple[Plane, NDArray[Any]]:
    first = source.planes[0]
    lengths = [index + 1 for index in source.planes[-1].plane]
    raster = source.rasters[0]
    # napari shows channels as a slider, so its labels have that axis too.
    stored = tuple(raster.levels[0].shape)
    if painted.shape == stored and raster.channel_axis is not None and len(source.rasters) == 1:
        painted = painted.max(axis=raster.channel_axis)
    leading = [length for length in painted.shape[:-2] if length > 1]
    if leading != [length for length in lengths if length > 1]:
        if not lengths:
            raise QueryError(_misfit(painted.shape, first))
        raise QueryError(
            f"The image is a stack of shape {(*lengths, *first.shape)}, but the labels have shape "
            f"{painted.shape}. Give labels of the stack's shape, painted in one plane; or if the "
            "planes are channels, say so with the axes setting."
        )
    painted = painted.reshape(*lengths, *painted.shape[-2:])
    planes = np.argwhere(painted.any(axis=(-2, -1))) if lengths else [()]
    if len(planes) > 1:
        raise QueryError(
            f"The labels are painted in {len(planes)} planes. Paint in one, and give the others "
            "as further examples."
        )
    plane = tuple(int(index) for index in planes[0])
    return plane, painted[plane]


def _matching_plane(rasters: list[Raster], info: PlaneInfo) -> tuple[Raster, Plane]:
    wanted = info.plane
    if len(rasters) > 1 and wanted and wanted[0] < len(rasters):
        rasters, wanted = [rasters[wanted[0]]], wanted[1:]
    raster = _as_stack(rasters[0]) if wanted else rasters[0]
    shape = raster.levels[0].shape
    lengths = [shape[i] for i in raster.plane_positions]
    if len(lengths) != len(wanted) or any(i >= n for i, n in zip(wanted, lengths, strict=True)):
        raise ImageError("it does not have the same planes as its image")
    return raster, wanted


def _orientation_to_fit(shape: tuple[int, ...], info: PlaneInfo) -> int | None:
    if shape == info.shape:
        return 1
    return info.orientation if shape == turned_shape(info.shape, info.orientation) else None


def _misfit(shape: tuple[int, ...], info: PlaneInfo) -> str:
    return (
        f"The labels have shape {shape}, but the image has {info.shape}. "
        "Paint them on this image, at its full size."
    )
