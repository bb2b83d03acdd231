"""Where layers lie. Every transform is a homogeneous matrix from pixels to the world."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from numpy.typing import NDArray

from napari_bpt_retrieval.images import Window, size_of
from napari_bpt_retrieval.plugin.layers.roles import role_of

Matrix = NDArray[np.float64]
#: Two corners in the world's last two axes: [[top, left], [bottom, right]].
Rectangle = NDArray[np.float64]

GAP = 0.03  # between images, as a share of their size


def world_matrix(layer: Layer) -> Matrix:
    origin, matrix = np.asarray(layer.data_to_world(np.zeros(layer.ndim))), np.eye(layer.ndim + 1)
    steps = [layer.data_to_world(step) - origin for step in np.eye(layer.ndim)]
    matrix[:-1] = np.column_stack([*steps, origin])
    return matrix


def plane_matrix(layer: Layer) -> Matrix:
    """The matrix of the layer's planes, in the world's last two axes."""
    return world_matrix(layer)[-3:, -3:]


def stretch_over(corner: Any, size: Any, shape: Sequence[int]) -> Matrix:
    """The matrix under which pixels of `shape` fill `size` from the outer `corner` on."""
    step = np.divide(size, shape)
    matrix = np.diag([*step, 1.0])
    matrix[:2, 2] = corner + step / 2
    return matrix


def window_matrix(window: Window, shape: Sequence[int]) -> Matrix:
    """From a resampled window's pixels to those of its image."""
    return stretch_over(np.subtract(window[:2], 0.5), size_of(window), shape)


def as_arguments(matrix: Matrix) -> dict[str, Any]:
    """A layer's arguments: scale and translation if they suffice, as other plugins read those."""
    linear, ndim = matrix[:-1, :-1], len(matrix) - 1
    scale = np.diag(linear).copy()
    if np.allclose(linear, np.diag(scale), atol=0) and (scale > 0).all():
        return {"scale": scale, "translate": matrix[:-1, -1], "affine": np.eye(ndim + 1)}
    return {"scale": np.ones(ndim), "translate": np.zeros(ndim), "affine": matrix}


def rectangle_of(layers: Sequence[Layer]) -> Rectangle:
    corners = []
    for layer in layers:
        half = np.abs(plane_matrix(layer)[:2, :2]).sum(axis=1) / 2
        world = layer.extent.world[:, -2:]
        corners += [world[0] - half, world[1] + half]
    return np.array([np.nanmin(corners, axis=0), np.nanmax(corners, axis=0)])


def frame(
    viewer: ViewerModel, layers: Sequence[Layer], *, only_if_out_of_view: bool = False
) -> None:
    """Fill the canvas with `layers`. napari's `fit_to_view` fails on flat ones beside a stack."""
    dims, corners = viewer.dims, rectangle_of(layers)
    if shows_last_two_axes(viewer):
        corners = corners[:, np.subtract(dims.displayed, dims.ndim - 2)]
        centre = viewer.scene.camera.center[-2:]
        if only_if_out_of_view and np.all((corners[0] <= centre) & (centre <= corners[1])):
            return
        viewer.scene.camera.center = (0, *corners.mean(axis=0))
        zooms = np.divide(viewer.canvas.viewbox_size(viewer.layers), corners[1] - corners[0])
        viewer.scene.camera.zoom = (1 - GAP) * zooms.min()


def shows_last_two_axes(viewer: ViewerModel) -> bool:
    return set(viewer.dims.displayed) == {viewer.dims.ndim - 2, viewer.dims.ndim - 1}


def beside(
    anchor: Rectangle, shape: Sequence[int], canvas: Sequence[int], gap: float = GAP
) -> Matrix:
    """A place right of `anchor`, or under it if both then show larger on `canvas`."""
    size = anchor[1] - anchor[0]
    zooms = [np.min(np.divide(canvas, size * doubled)) for doubled in ((2, 1), (1, 2))]
    along = 0 if zooms[0] > 1.15 * zooms[1] else 1
    room = size.copy()
    room[along] = max(size[along], 0.75 * size[1 - along])
    fitted = np.multiply(shape, np.min(room / shape))
    corner = anchor[0] + (size - fitted) / 2
    corner[along] = anchor[1, along] + gap * size.max()
    return stretch_over(corner, fitted, shape)


def find_free_spot(viewer: ViewerModel, shape: Sequence[int]) -> dict[str, Any]:
    """Arguments that put a new image clear of the others, with room for a preview beside it."""
    others = (layer for layer in viewer.layers if role_of(layer) != "preview")
    solid = [layer for layer in others if np.isfinite(layer.extent.world).all()]
    if not solid:
        return {}
    top, left = rectangle_of(solid)[0]
    return {"translate": (top, left - 2.1 * max(shape)), "units": solid[0].units[-2:]}
