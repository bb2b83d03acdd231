"""The layers that show the search: an image's channels, its objects' masks, and their outlines."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_bpt_retrieval.plugin.layers.images import ImageLayers
from napari_bpt_retrieval.plugin.layers.placement import (
    GAP,
    Matrix,
    beside,
    frame,
    plane_matrix,
    rectangle_of,
    window_matrix,
    world_matrix,
)
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.roles import raise_above_images, selection_kept, tag
from napari_bpt_retrieval.plugin.model.backdrop import Channel
from napari_bpt_retrieval.plugin.model.previewer import Preview
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import Session

IMAGE, REGIONS, OUTLINES = "hit image", "hit regions", "hit outlines"
_APART = 0.5  # a gap, in sizes of the example, that keeps it out of view
_PAINT_OPACITY = 0.2  # the picture has to show through, since the outlines are judged on it
_TINTS = {1: ("gray",), 2: ("magenta", "green")}
_MORE_TINTS = ("red", "green", "blue", "cyan", "magenta", "yellow")


class PreviewLayers:
    """They lie beside the example, or on it where they show what is found in its own image.

    Their data is swapped, because napari takes long to add or remove a layer.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        session: Session,
        images: ImageLayers,
        query: QueryLayers,
        keys: Mapping[str, Callable[[], object]],
    ) -> None:
        self._viewer, self._session, self._query, self._keys = viewer, session, query, keys
        self._images = images
        self._layers: dict[str, Layer] = {}
        self._limits: dict[Layer, object] = {}  # the contrast that each was last given here
        self._hidden: set[Layer] = set()  # by the dock, and not by the user
        self._shown: Preview | None = None
        self._takes_selection = False
        session.previewer.changed.connect(self._show)
        session.review.stepped.connect(self._on_stepped)
        session.review.moved.connect(self._move_slider)

    @property
    def regions(self) -> Labels | None:
        return self._present().get(REGIONS)

    @property
    def matrix(self) -> Matrix | None:
        """From the full-size pixels of the image on show to the world."""
        preview, outlines = self._shown, self._present().get(OUTLINES)
        if preview is None or outlines is None:
            return None
        onto_image = window_matrix(preview.window, preview.outlines.shape[:2])
        return np.asarray(plane_matrix(outlines) @ np.linalg.inv(onto_image))

    def follow_slider(self) -> None:
        """Show the outlines of the slice that napari's slider is at."""
        if layer := self._stack_layer():
            self._session.review.show_slice(self._images.position(layer)[-1])

    def redraw(self) -> None:
        self._show(False)

    def close(self) -> None:
        for layer in self._present().values():
            self._viewer.layers.remove(layer)

    def _present(self) -> dict[str, Layer]:
        return {name: layer for name, layer in self._layers.items() if layer in self._viewer.layers}

    def _stack_layer(self) -> Layer | None:
        """The layer whose slider goes through the stack on show."""
        preview, review, painted = self._shown, self._session.review, self._query.active
        if preview is None or preview.stack is None or preview.stack != review.stack:
            return None
        layer = next((each for name, each in self._present().items() if IMAGE in name), None)
        layer = painted.image if painted and review.shows_example else layer
        return layer if layer and layer.ndim > 2 else None

    def _move_slider(self) -> None:
        layer, review = self._stack_layer(), self._session.review
        if layer and not review.shows_example and self._images.position(layer)[-1] != review.z:
            self._images.go_to_slice(layer, review.z)

    def _on_stepped(self) -> None:
        self._takes_selection = self._session.review.step is not Step.EXAMPLE

    def _show(self, asked: bool) -> None:
        before, self._shown, preview = self._shown, None, self._session.previewer.preview
        if preview is None:
            for layer in self._present().values():
                self._hide(layer, True)
            return
        anchor = [self._query.active.image] if self._query.active else []
        on_example, sheet = preview.is_of_example and bool(anchor), preview.sheet
        matrix, shape = self._place(preview, anchor, on_example), preview.labels.shape
        labels = sheet.labels if sheet else preview.labels
        pictures = {f"{IMAGE} {each.name}".strip(): each for each in preview.backdrop}
        data = {name: each.values for name, each in pictures.items()}
        data |= {REGIONS: labels, OUTLINES: preview.outlines}
        self._provide(data, pictures, anchor)
        for name, values in data.items():
            layer = self._layers[name]
            plane = values.shape[layer.ndim - 2 : layer.ndim]
            own = matrix @ window_matrix((0, 0, shape[0], shape[1]), plane)
            is_hidden = on_example if name in pictures else name == REGIONS and sheet is None
            if is_hidden and (name != REGIONS or before is None or before.sheet):
                self._hide(layer, True)
            _update(layer, values, _with_slices(own, anchor) if layer.ndim > 2 else own, anchor)
            if name in pictures:
                self._set_contrast(layer, pictures[name].limits)
            if not is_hidden:
                self._hide(layer, False)
            raise_above_images(self._viewer, layer)
        self._shown, regions = preview, self._layers[REGIONS]
        regions.editable = sheet is not None and sheet is self._session.checking.sheet
        image = self._layers[next(iter(pictures))]
        if self._takes_selection or (sheet and not (before and before.sheet is sheet)):
            # The keys then reach the dock, and napari shows the brush or the contrast slider.
            self._viewer.layers.selection.active = regions if sheet else image
            self._takes_selection = False
        self._move_slider()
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

    def _hide(self, layer: Layer, hidden: bool) -> None:
        """A channel that the user has switched off stays off."""
        if hidden and layer.visible:
            self._hidden.add(layer)
            layer.visible = False
        elif not hidden and layer in self._hidden:
            self._hidden.remove(layer)
            layer.visible = True

    def _set_contrast(self, layer: Image, limits: tuple[float, float]) -> None:
        """Follow each image's own range, until the user has moved the slider."""
        now = tuple(layer.contrast_limits)
        if self._limits.setdefault(layer, now) == now and limits != now:
            low, high = limits
            layer.contrast_limits_range = min(low, 0), 255 if layer.rgb else 2 * high - low
            layer.contrast_limits = limits
            self._limits[layer] = tuple(layer.contrast_limits)

    def _provide(
        self, data: Mapping[str, Any], pictures: Mapping[str, Channel], anchor: list[Image]
    ) -> None:
        """Have a layer for each array, in their order, and no others."""
        layers = self._viewer.layers
        for name, layer in self._present().items():
            is_rgb = name in pictures and pictures[name].is_rgb
            is_alike = name in data and layer.data.ndim == data[name].ndim
            if not is_alike or (name in pictures and layer.rgb != is_rgb):
                with selection_kept(self._viewer):
                    layers.remove(layer)
        self._layers, place = self._present(), len(layers)
        self._limits = {layer: own for layer, own in self._limits.items() if layer in layers}
        self._hidden = {layer for layer in self._hidden if layer in layers}
        for number, name in reversed(list(enumerate(data))):
            if name not in self._layers:
                self._layers[name] = layer = _new_layer(name, data[name], pictures, number)
                layer.units = _units(layer, anchor)
                self._hidden |= set() if layer.visible else {layer}
                # A layer's own keys come first, and napari has given it the digits.
                for key, action in self._keys.items():
                    if name != REGIONS or key != "Z":  # which puts the brush down
                        layer.bind_key(key, lambda _, action=action: action(), overwrite=True)
                with selection_kept(self._viewer):
                    layers.insert(place, layer)
            place = layers.index(self._layers[name])


def _new_layer(name: str, values: Any, pictures: Mapping[str, Channel], number: int) -> Layer:
    common = {"name": name, "metadata": tag("preview")}
    if name == REGIONS:  # napari draws a Labels layer slowly, so it shows only where it is edited
        return Labels(values, opacity=_PAINT_OPACITY, visible=False, **common)
    if name == OUTLINES or pictures[name].is_rgb:
        return Image(values, rgb=True, **common)
    tints = _TINTS.get(len(pictures), _MORE_TINTS)
    style = {"colormap": tints[number % len(tints)], "contrast_limits": pictures[name].limits}
    blending = "additive" if number else "translucent_no_depth"
    return Image(values, rgb=False, blending=blending, **style, **common)


def _with_slices(plane: Matrix, anchor: list[Image]) -> Matrix:
    """Slices lie where the example's do, so that one slider serves both."""
    matrix = np.eye(4)
    matrix[1:, 1:] = plane
    if anchor and anchor[0].ndim > 2:
        matrix[0, [0, 3]] = world_matrix(anchor[0])[-4, [-4, -1]]
    return matrix


def _units(layer: Layer, anchor: list[Image]) -> Any:
    return (anchor[0].units[:1] + anchor[0].units)[-layer.ndim :] if anchor else layer.units


def _update(layer: Layer, data: Any, matrix: Matrix, anchor: list[Image]) -> None:
    """Assign only what differs: napari redraws after each assignment, even of the same value."""
    if layer.data is not data:
        if isinstance(layer, Labels):
            layer.editable = False  # which empties its undo history
        layer.data = data
    if not np.array_equal(layer.affine.affine_matrix, matrix):
        layer.affine = matrix
    if layer.units != _units(layer, anchor):
        layer.units = _units(layer, anchor)
