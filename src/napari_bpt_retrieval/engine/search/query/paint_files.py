"""A query as it is given: an image and its labels, each a path or an array."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images.geometry import reorient, size_of
from napari_bpt_retrieval.engine.images.label_files import (
    LabelFile,
    are_labels,
    binarize,
    find_orientation,
)
from napari_bpt_retrieval.engine.images.picture import Plane, PlaneInfo
from napari_bpt_retrieval.engine.images.source import Source, open_source
from napari_bpt_retrieval.engine.mask import Mask

_EMPTY = "The query is empty. Paint at least one region, with a label above 0."


def read_example(
    image: Any, labels: Any, axes: str | None = None
) -> tuple[Source, Plane, NDArray[np.integer[Any]]]:
    """Return a query's source, its most painted plane, and upright flat labels for that plane.

    Parameters
    ----------
    image, labels, axes
        Each an array or a path, and the setting `axes`.

    Examples
    --------
    >>> source, plane, labels = read_example("query.png", "query-labels.png")
    >>> int(labels.max())
    3
    """
    source, paint = read_paint(image, labels, axes)
    plane = max(paint, key=lambda plane: paint[plane].area)
    return source, plane, paint[plane].within((0, 0, *source.info(plane).shape))


def read_paint(
    image: Any, labels: Any, axes: str | None = None
) -> tuple[Source, dict[Plane, Mask]]:
    """A query's source, and its upright paint in each plane that has some.

    The labels of a stack have the stack's shape, and are painted in one plane or in several slices
    of one z-stack. They are read a plane at a time, so they need not fit in memory.
    """
    source, (shape, planes) = open_source(image, axes), _planes_of(labels)
    raster = source.rasters[0]
    if len(shape) == 2 and raster.axes == "QYX" and source.path is None:
        # One flat mask over a bare stack says that its planes are channels.
        source = Source([replace(raster, axes="CYX", notice=None)])
    paint: dict[Plane, Mask] = {}
    for number, flat in enumerate(planes):
        if not flat.any():
            continue
        plane = _plane_at(source, shape, number)
        info = source.info(plane)
        if raster.home_tile and flat.shape == size_of(raster.home_tile):  # of the file named
            own = Mask.around(flat, raster.home_tile[:2])
        elif orientation := find_orientation(flat.shape, info):
            own = Mask.around(reorient(flat, orientation))
        else:
            raise _misfit(shape, info)
        own = Mask(own.box, _whole_numbers(own.labels))
        paint[plane] = Mask.laid_over([paint[plane], own]) if plane in paint else own
    if not paint:
        raise QueryError(_EMPTY)
    _check_one_stack(list(paint), source)
    return source, paint


def query_labels(labels: Any) -> NDArray[np.integer[Any]]:
    """The labels of a query as one array."""
    is_path = isinstance(labels, str | os.PathLike)
    painted = LabelFile(labels).whole() if is_path else np.asarray(labels)
    if painted.ndim == 2 and painted.dtype.kind in "iuf":
        painted = binarize(painted)
    painted = _whole_numbers(painted)
    if not painted.any():
        raise QueryError(_EMPTY)
    return painted


def _planes_of(labels: Any) -> tuple[tuple[int, ...], Iterable[NDArray[Any]]]:
    """The shape of some labels, and their planes in order."""
    if isinstance(labels, str | os.PathLike):
        file = LabelFile(labels)
        if file.is_grey_stack:
            return file.shape, file.planes()
        labels = file.whole()
    if not hasattr(labels, "shape"):
        labels = np.asarray(labels)
    shape = tuple(labels.shape)
    if len(shape) <= 2:
        return shape, [query_labels(labels)]
    return shape, (np.asarray(labels[index]) for index in np.ndindex(*shape[:-2]))


def _whole_numbers(values: NDArray[Any]) -> NDArray[np.integer[Any]]:
    if values.ndim < 2 or not are_labels(values):
        raise QueryError(
            "The labels must be an image of whole numbers: 0 for background, 1 and up for regions."
        )
    return values if values.dtype.kind in "iu" else values.astype(np.int32)


def _plane_at(source: Source, shape: tuple[int, ...], number: int) -> Plane:
    """The image's plane under one of the planes of labels of this shape."""
    if len(shape) == 2 and source.home_plane:  # a mask for the one file that was named
        return source.home_plane
    if len(shape) == 2 and source.flat_planes:
        return source.flat_planes[0].plane
    first, raster = source.planes[0], source.rasters[0]
    counts, lengths = [index + 1 for index in source.planes[-1].plane], list(shape[:-2])
    channel = raster.channel_axis
    if channel is not None and channel < len(lengths) and shape == tuple(raster.levels[0].shape):
        # napari gives labels a channel slider too, and paint under any channel counts for all.
        inner = math.prod(lengths[channel + 1 :])
        number = number // (inner * lengths.pop(channel)) * inner + number % inner
    if [n for n in lengths if n > 1] != [n for n in counts if n > 1]:
        if not counts:
            raise _misfit(shape, first)
        raise QueryError(
            f"The image is a stack of shape {(*counts, *first.shape)}, but the labels have shape "
            f"{shape}. Give labels of the stack's shape; or if the planes are channels, say so "
            "with the axes setting."
        )
    return tuple(int(index) for index in np.unravel_index(number, counts)) if counts else ()


def _check_one_stack(planes: list[Plane], source: Source) -> None:
    z_axis = source.info(planes[0]).z_axis
    stacks = {tuple(n for axis, n in enumerate(plane) if axis != z_axis) for plane in planes}
    if len(stacks) > 1:
        raise QueryError(
            f"The labels are painted in {len(planes)} planes that are not slices of one z-stack. "
            "Paint in one, and give the others as further examples; or if they are slices, say "
            "so with the axes setting, such as ZYX."
        )


def _misfit(shape: tuple[int, ...], info: PlaneInfo) -> QueryError:
    return QueryError(
        f"The labels have shape {shape}, but the image has {info.shape}. "
        "Paint them on this image, at its full size."
    )
