"""The Shapes layer in which the user draws regions to count within."""

from itertools import count
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Shapes

from napari_bpt_retrieval.frontend import ImageKey
from napari_bpt_retrieval.plugin.layers.preview import PreviewLayers
from napari_bpt_retrieval.plugin.layers.roles import tag
from napari_bpt_retrieval.plugin.model import tabulation
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import Step

NAME = "counted regions"
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)  # of an ellipse's corners
_LINE_WIDTH = 1 / 200  # of the image


class RegionsLayer:
    """It holds the regions of the image on show, at the Result step."""

    def __init__(self, viewer: ViewerModel, session: Session, preview: PreviewLayers) -> None:
        self._viewer, self._session, self._preview = viewer, session, preview
        self._layer: Shapes | None = None
        self._image: ImageKey | None = None

    def draw(self) -> None:
        """Take up the tool that draws a region."""
        self.show(wanted=True)
        if self._layer and self._image:
            self._viewer.layers.selection.active = self._layer
            self._layer.mode = "add_polygon_lasso"

    def show(self, *, wanted: bool = False) -> None:
        state = self._session.state
        preview, matrix = state.preview, self._preview.matrix
        image = preview.image if preview and state.step is Step.RESULT else None
        layer = self._layer if self._layer in self._viewer.layers else None
        if image == self._image and (layer or not wanted):
            return
        shapes = tabulation.regions_of(state, image) if image else []
        self._image = None if layer or wanted or shapes else image  # filling it is no drawing
        if layer:
            layer.mode, layer.data, layer.visible = "pan_zoom", [], False
        if preview is None or matrix is None or image is None or not (layer or wanted or shapes):
            return
        if layer is None:
            units = self._preview.regions.units[-2:] if self._preview.regions else None
            self._layer = layer = self._viewer.add_shapes(
                name=NAME,
                ndim=2,
                features={"name": np.array([], object)},
                text={"string": "{name}", "color": "yellow"},
                face_color="transparent",
                edge_color="yellow",
                metadata=tag("preview"),
                units=units,
            )
            layer.events.data.connect(self._on_change)
        layer.affine, layer.current_edge_width = matrix, _LINE_WIDTH * max(preview.window)
        if shapes:
            layer.add_polygons([corners for _, corners in shapes])
        self._name(layer, [name for name, _ in shapes])
        layer.visible, self._image = True, image

    def _on_change(self, event: Any) -> None:
        if self._image and str(event.action) in ("added", "changed", "removed"):
            self._session.scheduler.later(self._read)

    def _read(self) -> None:
        if (layer := self._layer) is None or self._image is None:
            return
        # napari gives a new shape the name of the last one that was selected, or none.
        given = [name if isinstance(name, str) else "" for name in layer.features["name"]]
        known = len(tabulation.regions_of(self._session.state, self._image))
        free = (f"region {n}" for n in count(1) if f"region {n}" not in given)
        names = [name if name and n < known else next(free) for n, name in enumerate(given)]
        self._name(layer, names)
        shapes = zip(names, layer.shape_type, layer.data, strict=True)
        polygons = [(name, _list_corners(kind, np.array(points))) for name, kind, points in shapes]
        self._session.do(tabulation.set_regions, self._image, polygons)

    @staticmethod
    def _name(layer: Shapes, names: list[str]) -> None:
        layer.features = {"name": np.array(names, object)}
        layer.feature_defaults = {"name": ""}


def _list_corners(kind: str, points: Any) -> Any:
    if kind != "ellipse":
        return points
    circle = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    return points.mean(axis=0) + circle @ (points[[1, 3]] - points[0]) / 2
