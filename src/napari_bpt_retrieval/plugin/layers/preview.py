"""The three layers that show the search: an image, its hits' masks, and their outlines."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_bpt_retrieval.plugin.layers.placement import (
    GAP,
    Matrix,
    beside,
    frame,
    plane_matrix,
    rectangle_of,
    window_matrix,
)
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.roles import raise_above_images, selection_kept, tag
from napari_bpt_retrieval.plugin.model.previewer import Preview
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import Session

IMAGE, REGIONS, OUTLINES = "hit image", "hit regions", "hit outlines"
_APART = 0.5  # a gap, in sizes of the example, that keeps it out of view


class PreviewLayers:
    """They lie beside the example, or on it where they show what is found in its own image."""

    def __init__(
        self,
        viewer: ViewerModel,
        session: Session,
        query: QueryLayers,
        keys: Mapping[str, Callable[[], object]],
    ) -> None:
        self._viewer, self._session, self._query, self._keys = viewer, session, query, keys
        self._layers: dict[str, Layer] = {}
        self._shown: Preview | None = None
        self._matrix: Matrix = np.eye(3)
        self._takes_selection = False
        session.previewer.changed.connect(self._show)
        session.review.stepped.connect(self._on_stepped)

    def click(self, world: Any) -> None:
        """Pass a click on to the mending tools, if it falls on the preview."""
        if self._shown is None or not any(layer.visible for layer in self._present().values()):
            return
        position = np.linalg.solve(self._matrix, (*world[-2:], 1))[:2]
        if np.all((position >= -0.5) & (position < np.subtract(self._shown.labels.shape, 0.5))):
            self._session.mending.click(self._shown.source_pixel(*position))

    def close(self) -> None:
        for layer in self._present().values():
            self._viewer.layers.remove(layer)

    def _present(self) -> dict[str, Layer]:
        return {name: layer for name, layer in self._layers.items() if layer in self._viewer.layers}

    def _on_stepped(self) -> None:
        self._takes_selection = self._session.review.step is not Step.EXAMPLE

    def _show(self, asked: bool) -> None:
        self._shown = preview = self._session.previewer.preview
        if preview is None:
            for layer in self._present().values():
                layer.visible = False
            return
        anchor = [self._query.active.image] if self._query.active else []
        on_example = preview.is_of_example and bool(anchor)
        self._matrix = matrix = self._place(preview, anchor, on_example)
        rows, columns = preview.labels.shape
        finer = window_matrix((0, 0, rows, columns), preview.outlines.shape[:2])
        self._add_missing(preview, anchor)
        image, regions, outlines = (self._layers[name] for name in (IMAGE, REGIONS, OUTLINES))
        _update(image, preview.backdrop, matrix, anchor, visible=not on_example)
        _update(regions, preview.labels, matrix, anchor, visible=regions.visible)
        _update(outlines, preview.outlines, matrix @ finer, anchor, visible=True)
        regions.editable = False
        for layer in (image, regions, outlines):
            raise_above_images(self._viewer, layer)
        if self._takes_selection:  # so that the keys reach the dock, and no brush is in hand
            self._viewer.layers.selection.active, self._takes_selection = outlines, False
        if asked and not on_example:
            frame(self._viewer, [image, *(anchor if self._compares else [])])

    @property
    def _compares(self) -> bool:
        """Whether the example is to be in view too."""
        return self._session.review.step in (Step.EXAMPLE, Step.RANKING)

    def _place(self, preview: Preview, anchor: list[Image], on_example: bool) -> Matrix:
        shape = preview.labels.shape
        if on_example:
            return plane_matrix(anchor[0]) @ window_matrix(preview.window, shape)
        alone = np.array([np.negative(shape), (0, 0)], float)
        rectangle, gap = (
            rectangle_of(anchor) if anchor else alone,
            GAP if self._compares else _APART,
        )
        return beside(rectangle, shape, self._viewer.canvas.size, gap)

    def _add_missing(self, preview: Preview, anchor: list[Image]) -> None:
        common = {"metadata": tag("preview"), "units": anchor[0].units[-2:] if anchor else None}
        makers: dict[str, Callable[[], Layer]] = {
            IMAGE: lambda: Image(preview.backdrop, name=IMAGE, rgb=True, **common),
            # Hidden, because napari draws a Labels layer slowly, and the outlines tell the same.
            REGIONS: lambda: Labels(preview.labels, name=REGIONS, visible=False, **common),
            OUTLINES: lambda: Image(preview.outlines, name=OUTLINES, rgb=True, **common),
        }
        layers, place = self._viewer.layers, len(self._viewer.layers)
        for name, make in reversed(makers.items()):
            if name not in self._present():
                self._layers[name] = layer = make()
                # A layer's own keys come first, and napari has given it the digits.
                for key, action in self._keys.items():
                    layer.bind_key(key, lambda _, action=action: action(), overwrite=True)
                with selection_kept(self._viewer):
                    layers.insert(place, layer)
            place = layers.index(self._layers[name])


def _update(layer: Layer, data: Any, matrix: Matrix, anchor: list[Image], visible: bool) -> None:
    """Assign only what differs: napari redraws after each assignment, even of the same value."""
    if layer.visible and not visible:
        layer.visible = False
    if layer.data is not data:
        layer.data = data
    if not np.array_equal(layer.affine.affine_matrix, matrix):
        layer.affine = matrix
    if anchor and layer.units != anchor[0].units[-2:]:
        layer.units = anchor[0].units[-2:]
    if visible and not layer.visible:
        layer.visible = True
