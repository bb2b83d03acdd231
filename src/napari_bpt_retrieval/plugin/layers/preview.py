"""The one pair of layers that shows the selected hit beside the query."""

from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_bpt_retrieval.plugin.layers.placement import beside, frame, rectangle_of
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.roles import (
    colormap,
    raise_above_images,
    selection_kept,
    tag,
)
from napari_bpt_retrieval.plugin.model.scene import Display
from napari_bpt_retrieval.plugin.model.session import Session


class Preview:
    def __init__(self, viewer: ViewerModel, session: Session, query: QueryLayers) -> None:
        self.image: Image | None = None
        self.regions: Labels | None = None
        self._viewer, self._session, self._query = viewer, session, query
        self._shown: Display | None = None
        session.stage.changed.connect(self._show)

    def click(self, world: Any) -> bool:
        """Pass a click on to the review, if it falls on the preview."""
        if self._shown is None or self.image is None or self.image not in self._layers():
            return False
        position = self.image.world_to_data(world)
        if (
            not self.image.visible
            or np.any(position < -0.5)
            or np.any(position >= np.subtract(self._shown.labels.shape, 0.5))
        ):
            return False
        self._session.click_result(*self._shown.source_pixel(*position))
        return True

    def close(self) -> None:
        for layer in self._layers():
            self._viewer.layers.remove(layer)

    def _layers(self) -> list[Layer]:
        pair = (self.image, self.regions)
        return [layer for layer in pair if layer is not None and layer in self._viewer.layers]

    def _show(self, asked: bool) -> None:
        scene, before = self._session.stage.scene, self._shown
        self._shown = scene
        if scene is None:
            for layer in self._layers():
                layer.visible = False
            return
        anchor = [self._query.active.image] if self._query.active else []
        shape = scene.labels.shape
        rectangle = (
            rectangle_of(anchor) if anchor else np.array([np.negative(shape), (0, 0)], float)
        )
        matrix = beside(rectangle, shape, self._viewer.canvas.size)
        self._add_missing(scene, anchor)
        assert self.image is not None and self.regions is not None
        # napari redraws after each assignment, even of the same value.
        if self.image.data is not scene.backdrop.pixels:
            self.image.data = scene.backdrop.pixels
        self.regions.data, self.regions.editable = scene.labels, False
        if before is None or before.colours != scene.colours:
            self.regions.colormap = colormap(scene.colours)
        if self.regions.contour != (width := min(3, 1 + max(shape) // 350)):
            self.regions.contour = width
        for layer in (self.image, self.regions):
            if not np.array_equal(layer.affine.affine_matrix, matrix):
                layer.affine = matrix
            if anchor and layer.units != anchor[0].units[-2:]:
                layer.units = anchor[0].units[-2:]
            if not layer.visible:
                layer.visible = True
            raise_above_images(self._viewer, layer)
        if asked:
            alone = self._session.review.by_image
            frame(self._viewer, [self.image, *([] if alone else anchor)])

    def _add_missing(self, scene: Display, anchor: list[Image]) -> None:
        present, layers = self._layers(), self._viewer.layers
        common = {"metadata": tag("preview"), "units": anchor[0].units[-2:] if anchor else None}
        if len(present) == 2:
            return
        with selection_kept(self._viewer):
            if self.regions not in present:
                colours = colormap(scene.colours)
                self.regions = Labels(
                    scene.labels, name="hit regions", opacity=1, colormap=colours, **common
                )
            if self.image not in present:
                self.image = Image(scene.backdrop.pixels, name="hit image", rgb=True, **common)
                below = layers.index(self.regions) if self.regions in layers else len(layers)
                layers.insert(below, self.image)
            if self.regions not in layers:
                layers.append(self.regions)
