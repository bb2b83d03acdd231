"""The outlines of what will be searched: a small layer for each example."""

from collections.abc import Mapping, Sequence

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels

from napari_bpt_retrieval.images import Colour, bounding_box, fitted_shape, size_of, window_around
from napari_bpt_retrieval.plugin.layers import roles
from napari_bpt_retrieval.plugin.layers.placement import plane_matrix, window_matrix
from napari_bpt_retrieval.plugin.model.drafts import Meaning
from napari_bpt_retrieval.plugin.model.outlining import stamp

LONGEST_SIDE = 600  # contours are slow to draw, and one pixel of a large image is too thin to see


class Outlines:
    """The layers are used again from query to query, because napari takes long to remove one."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._layers: list[Labels] = []
        self._shown: dict[Labels, object] = {}

    def show(self, examples: Sequence[tuple[Image, Meaning | None, Mapping[int, Colour]]]) -> None:
        """Each example comes as its image, its reading if it is read yet, and its colours."""
        self._layers = [layer for layer in self._layers if layer in self._viewer.layers]
        while len(self._layers) > max(1, len(examples)):
            self._viewer.layers.remove(self._layers.pop())
        while len(self._layers) < len(examples):
            self._layers.append(self._add(examples[len(self._layers)][0]))
        self._shown = {layer: self._shown.get(layer) for layer in self._layers}
        for layer, example in zip(self._layers, examples, strict=False):
            self._draw(layer, *example)
        if self._layers and not examples and self._layers[0].visible:
            self._layers[0].visible, self._shown = False, {}

    def _add(self, image: Image) -> Labels:
        layer = Labels(
            np.zeros((2, 2), np.uint8),
            name="query outline",
            opacity=1,
            affine=plane_matrix(image),
            units=image.units[-2:],
            metadata=roles.tag("outline"),
        )
        with roles.selection_kept(self._viewer):
            self._viewer.add_layer(layer)
        layer.editable = False
        return layer

    def _draw(
        self, layer: Labels, image: Image, reading: Meaning | None, colours: Mapping[int, Colour]
    ) -> None:
        # Without a reading the old outline stays for a moment, rather than flicker.
        matrix = plane_matrix(image)
        if reading is None or self._shown[layer] == (look := (reading, colours, matrix.tobytes())):
            return
        self._shown[layer], layer.visible = look, False  # so that napari draws once, at the end
        box, shape, labels = bounding_box(reading.shown), reading.shown.shape, sorted(reading.sizes)
        window = window_around(box, shape, max(size_of(box)) + 8)
        small = np.zeros(fitted_shape(size_of(window), LONGEST_SIDE), reading.shown.dtype)
        stamp(small, window, reading.shown, (0, 0, shape[0], shape[1]))
        layer.data = np.searchsorted([0, *labels], small).astype(np.uint8)
        layer.affine, layer.units = matrix @ window_matrix(window, small.shape), image.units[-2:]
        layer.colormap = roles.colormap({i: colours[label] for i, label in enumerate(labels, 1)})
        layer.contour = 1 if max(shape) < 300 else 2
        layer.editable, layer.visible = False, True
        roles.raise_above_images(self._viewer, layer)
