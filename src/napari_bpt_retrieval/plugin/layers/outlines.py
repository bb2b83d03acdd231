"""The outlines of what will be searched: a small layer for each example."""

from collections.abc import Sequence

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels

from napari_bpt_retrieval.images import bounding_box, fitted_shape, size_of, window_around
from napari_bpt_retrieval.plugin.layers.placement import plane_matrix, window_matrix
from napari_bpt_retrieval.plugin.layers.roles import (
    colormap,
    raise_above_images,
    selection_kept,
    tag,
)
from napari_bpt_retrieval.plugin.model.drafts import Draft, Reading
from napari_bpt_retrieval.plugin.model.stamping import stamp

LONGEST_SIDE = 600  # contours are slow to draw, and one pixel of a large image is too thin to see


class Outlines:
    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._layers: list[Labels] = []
        self._shown: dict[Labels, object] = {}

    def show(self, examples: Sequence[tuple[Image, Draft, Reading | None]]) -> None:
        """Each example comes as its image, its draft, and the reading in use."""
        self._layers = [layer for layer in self._layers if layer in self._viewer.layers]
        # One layer stays between queries, because napari takes long to remove one.
        while len(self._layers) > max(1, len(examples)):
            self._viewer.layers.remove(self._layers.pop())
        while len(self._layers) < len(examples):
            self._layers.append(self._add(examples[len(self._layers)][0]))
        self._shown = {layer: self._shown.get(layer) for layer in self._layers}
        for layer, example in zip(self._layers, examples, strict=False):
            self._draw(layer, *example)
        if self._layers and not examples:
            self._layers[0].visible, self._shown = False, {}

    def remove(self) -> None:
        for layer in self._layers:
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)

    def _add(self, image: Image) -> Labels:
        layer = Labels(
            np.zeros((2, 2), np.uint8),
            name="query outline",
            opacity=1,
            affine=plane_matrix(image),
            units=image.units[-2:],
            metadata=tag("outline"),
        )
        with selection_kept(self._viewer):
            self._viewer.add_layer(layer)
        layer.editable = False
        return layer

    def _draw(self, layer: Labels, image: Image, draft: Draft, reading: Reading | None) -> None:
        if draft.waiting and draft.painting.colours:
            return  # the old outline stays for a moment, rather than flicker
        matrix = plane_matrix(image)
        state = reading, matrix.tobytes()
        if self._shown[layer] == state:
            return
        self._shown[layer] = state
        layer.visible = False  # so that napari draws once, at the end
        if reading is not None:
            box, shape = bounding_box(reading.shown), reading.shown.shape
            window = window_around(box, shape, max(size_of(box)) + 8)
            small = np.zeros(fitted_shape(size_of(window), LONGEST_SIDE), reading.shown.dtype)
            stamp(small, window, reading.shown, (0, 0, shape[0], shape[1]))
            labels = sorted(reading.sizes)
            layer.data = np.searchsorted([0, *labels], small).astype(np.uint8)
            layer.affine = matrix @ window_matrix(window, small.shape)
            layer.units = image.units[-2:]
            layer.colormap = colormap(
                {i: draft.painting.colours[label] for i, label in enumerate(labels, 1)}
            )
            layer.contour = 1 if max(shape) < 300 else 2
            layer.editable, layer.visible = False, True
            raise_above_images(self._viewer, layer)
