"""A query as it is given: an image and its labels, each a path or an array."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images.label_files import LabelFile, are_labels, orientation_to_fit
from napari_bpt_retrieval.engine.images.masks import hardened
from napari_bpt_retrieval.engine.images.orientation import upright
from napari_bpt_retrieval.engine.images.picture import Plane, PlaneInfo
from napari_bpt_retrieval.engine.images.source import Source, open_source


def read_example(
    image: Any, labels: Any, axes: str | None = None
) -> tuple[Source, Plane, NDArray[np.integer[Any]]]:
    """A query's source, its painted plane, and upright 2-D labels that fit that plane.

    The labels of a stack have the stack's shape, and are painted in one plane.
    """
    source, painted = open_source(image, axes), query_labels(labels)
    raster = source.rasters[0]
    if painted.ndim == 2 and raster.axes == "QYX" and source.path is None:
        # One flat mask over a bare stack says that its planes are channels.
        source = Source([replace(raster, axes="CYX", notice=None)])
    plane, flat = _painted_plane(source, painted)
    info = source.info(plane)
    if not (orientation := orientation_to_fit(flat.shape, info)):
        raise _misfit(painted.shape, info)
    return source, plane, np.ascontiguousarray(upright(flat, orientation))


def query_labels(labels: Any) -> NDArray[np.integer[Any]]:
    is_path = isinstance(labels, str | os.PathLike)
    painted = LabelFile(labels).whole() if is_path else np.asarray(labels)
    if painted.ndim == 2 and painted.dtype.kind in "iuf":
        painted = hardened(painted)
    if painted.ndim < 2 or not are_labels(painted):
        raise QueryError(
            "The labels must be an image of whole numbers: 0 for background, 1 and up for regions."
        )
    if not painted.any():
        raise QueryError("The query is empty. Paint at least one region, with a label above 0.")
    return painted if painted.dtype.kind in "iu" else painted.astype(np.int32)


def _painted_plane(source: Source, painted: NDArray[Any]) -> tuple[Plane, NDArray[Any]]:
    if painted.ndim == 2 and source.home_plane:  # a mask for the one file that was named
        return source.home_plane, painted
    first, raster = source.planes[0], source.rasters[0]
    counts = [index + 1 for index in source.planes[-1].plane]
    if raster.channel_axis is not None and painted.shape == tuple(raster.levels[0].shape):
        painted = painted.max(axis=raster.channel_axis)  # napari gives labels a channel slider too
    if [n for n in painted.shape[:-2] if n > 1] != [n for n in counts if n > 1]:
        if not counts:
            raise _misfit(painted.shape, first)
        raise QueryError(
            f"The image is a stack of shape {(*counts, *first.shape)}, but the labels have shape "
            f"{painted.shape}. Give labels of the stack's shape, painted in one plane; or if the "
            "planes are channels, say so with the axes setting."
        )
    painted = painted.reshape(*counts, *painted.shape[-2:])
    planes = np.argwhere(painted.any(axis=(-2, -1))) if counts else [()]
    if len(planes) > 1:
        raise QueryError(
            f"The labels are painted in {len(planes)} planes. Paint in one, and give the others "
            "as further examples."
        )
    plane = tuple(int(index) for index in planes[0])
    return plane, painted[plane]


def _misfit(shape: tuple[int, ...], info: PlaneInfo) -> QueryError:
    return QueryError(
        f"The labels have shape {shape}, but the image has {info.shape}. "
        "Paint them on this image, at its full size."
    )
