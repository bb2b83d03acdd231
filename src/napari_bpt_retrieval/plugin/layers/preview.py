"""The layers that show the search: an image's channels, its objects' masks, and their outlines."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_bpt_retrieval.images import size_of
from napari_bpt_retrieval.plugin.layers import placement
from napari_bpt_retrieval.plugin.layers.images import ImageLayers
from napari_bpt_retrieval.plugin.layers.placement import Matrix, plane_matrix, window_matrix
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.roles import keep_selection, raise_above_images, tag
from napari_bpt_retrieval.plugin.model import review
from napari_bpt_retrieval.plugin.model.findings import Preview, Sides
from napari_bpt_retrieval.plugin.model.pictures import Channel, z_scale
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import Step

IMAGE, REGIONS, OUTLINES = "hit image", "hit regions", "hit outlines"
SIDES = "side view xz", "side view yz"
_APART = 0.5  # a gap, in sizes of the example, that keeps it out of view
#: The picture has to show through paint, since the outlines are judged on it.
_PAINT_OPACITY, _SOLID_OPACITY = 0.2, 0.8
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
        self._drawn: object = None
        self._framed: object = None
        #: From the full-size pixels of the image on show to the world.
        self.matrix: Matrix | None = None
        #: A step has begun, whose layer is to be selected once it shows.
        self.takes_selection = False

    @property
    def regions(self) -> Labels | None:
        return self._list_present().get(REGIONS)

    def follow_slider(self) -> None:
        """Show the outlines of the slice that napari's slider is at."""
        layer = self._find_stack_layer()
        if layer and (z := self._images.position(layer)[-1]) != self._session.state.view.z:
            self._session.do(review.show_slice, z)

    def show(self, *, again: bool = False) -> None:
        state = self._session.state
        if again or self._drawn != (state.preview, id(state.sides), state.is_turned):
            self._drawn = state.preview, id(state.sides), state.is_turned
            self._draw(state.preview)
        layer, view = self._find_stack_layer(), self._session.state.view
        if layer and not view.shows_example and self._images.position(layer)[-1] != view.z:
            self._images.go_to_slice(layer, view.z)

    def _list_present(self) -> dict[str, Layer]:
        return {name: layer for name, layer in self._layers.items() if layer in self._viewer.layers}

    def _find_stack_layer(self) -> Layer | None:
        """The layer whose slider goes through the stack on show."""
        preview, state, painted = self._shown, self._session.state, self._query.active
        if preview is None or preview.stack is None or preview.stack != state.stack:
            return None
        layer = next((each for name, each in self._list_present().items() if IMAGE in name), None)
        layer = painted.image if painted and state.view.shows_example else layer
        return layer if layer and layer.ndim > 2 else None

    def _draw(self, preview: Preview | None) -> None:
        before, self._shown, self.matrix, state = self._shown, None, None, self._session.state
        if preview is None:
            for layer in self._list_present().values():
                self._hide(layer, True)
            return
        anchor, dims = [self._query.active.image] if self._query.active else [], self._viewer.dims
        on_example = preview.is_of_example and bool(anchor)
        sheet = preview.sheet
        stack = preview.stack
        compares = state.step in (Step.EXAMPLE, Step.RANKING)
        is_solid = bool(stack and state.is_turned)
        matrix = plane_matrix(anchor[0]) if on_example else self._place(preview, anchor, compares)
        pictures = {f"{IMAGE} {each.name}".strip(): each for each in preview.backdrop}
        data = {name: each.values for name, each in pictures.items()}
        if stack:
            sides = state.sides if state.sides.place == (stack, preview.side_windows) else Sides()
            data |= zip(SIDES, sides.pictures, strict=True)
        data |= {REGIONS: sheet.labels if sheet else preview.labels, OUTLINES: preview.outlines}
        windows = dict(zip(SIDES, preview.side_windows, strict=False))
        hidden = {*(pictures if on_example else ()), *(() if windows else SIDES)}
        hidden |= {OUTLINES, *SIDES} if is_solid else set() if sheet else {REGIONS}
        # Labels that the user has switched on stay on from hit to hit.
        were_on = before is None or before.sheet or before.labels.ndim > 2
        self._provide(data, pictures, anchor)
        for name, values in data.items():
            layer = self._layers[name]
            plane = values.shape[layer.ndim - 2 : layer.ndim]
            own = matrix @ window_matrix(windows.get(name, preview.window), plane)
            if name in hidden and (name != REGIONS or were_on):
                self._hide(layer, True)
            if stack and layer.ndim > 2:
                depth = matrix[0, 0] * z_scale(stack, state.current.settings.z_spacing)
                own = _add_slice_axis(own, anchor, depth if is_solid and not on_example else None)
            # napari slices all layers anew when their extent changes, which only sliders need.
            with dims.events.blocker_all() if dims.ndim == 2 else nullcontext():
                _update(layer, values, own, anchor)
            if name in pictures:
                self._set_contrast(layer, pictures[name].limits)
            if name not in hidden:
                self._hide(layer, False)
            raise_above_images(self._viewer, layer)
        self._shown, self.matrix, regions = preview, matrix, self._layers[REGIONS]
        regions.editable = sheet is not None and sheet is state.checking.open_sheet
        if regions.opacity == (_PAINT_OPACITY if is_solid else _SOLID_OPACITY):
            regions.opacity = _SOLID_OPACITY if is_solid else _PAINT_OPACITY
        image = self._layers[next(iter(pictures))]
        if self.takes_selection or (sheet and not (before and before.sheet is sheet)):
            # The keys then reach the dock, and napari shows the brush or the contrast slider.
            self._viewer.layers.selection.active = regions if sheet else image
            self.takes_selection = False
        framed, self._framed = self._framed, (preview.framing, is_solid, bool(windows))
        if framed != self._framed and is_solid:
            whole = anchor[0] if on_example else image
            dims.set_point((-2, -1), whole.extent.world.mean(axis=0)[-2:])
            self._viewer.fit_to_view(layers=[whole])
        elif framed != self._framed and not on_example:
            beside = [*(self._layers[name] for name in windows), *(anchor if compares else [])]
            placement.frame(self._viewer, [image, *beside])

    def _place(self, preview: Preview, anchor: list[Image], compares: bool) -> Matrix:
        """Beside the example: near it where the two are compared, and else out of view."""
        ends = np.max([preview.window, *preview.side_windows], axis=0).tolist()
        extent = (*preview.window[:2], ends[2], ends[3])
        size, gap = size_of(extent), placement.GAP if compares else _APART
        alone = np.array([np.negative(size), (0, 0)], float)
        rectangle = placement.rectangle_of(anchor) if anchor else alone
        place = placement.beside(rectangle, size, self._viewer.canvas.size, gap)
        return np.asarray(place @ np.linalg.inv(window_matrix(extent, size)))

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
        for name, layer in self._list_present().items():
            is_rgb = name in pictures and pictures[name].is_rgb
            is_alike = name in data and layer.data.ndim == data[name].ndim
            if not is_alike or (name in pictures and layer.rgb != is_rgb):
                with keep_selection(self._viewer):
                    layers.remove(layer)
        self._layers, place = self._list_present(), len(layers)
        self._limits = {layer: own for layer, own in self._limits.items() if layer in layers}
        self._hidden = {layer for layer in self._hidden if layer in layers}
        for number, name in reversed(list(enumerate(data))):
            if name not in self._layers:
                self._layers[name] = layer = _make_layer(name, data[name], pictures, number)
                layer.units = _choose_units(layer, anchor)
                self._hidden |= set() if layer.visible else {layer}
                # A layer's own keys come first, and napari has given it the digits.
                for key, action in self._keys.items():
                    if name != REGIONS or key != "Z":  # which puts the brush down
                        layer.bind_key(key, lambda _, action=action: action(), overwrite=True)
                with keep_selection(self._viewer):
                    layers.insert(place, layer)
            place = layers.index(self._layers[name])


def _make_layer(name: str, values: Any, pictures: Mapping[str, Channel], number: int) -> Layer:
    common = {"name": name, "metadata": tag("preview")}
    if name == REGIONS:  # napari draws a Labels layer slowly, so it shows only where it is edited
        return Labels(values, opacity=_PAINT_OPACITY, visible=False, **common)
    if name not in pictures or pictures[name].is_rgb:
        return Image(values, rgb=True, **common)
    tints = _TINTS.get(len(pictures), _MORE_TINTS)
    style = {"colormap": tints[number % len(tints)], "contrast_limits": pictures[name].limits}
    blending = "additive" if number else "translucent_no_depth"
    return Image(values, rgb=False, blending=blending, **style, **common)


def _add_slice_axis(plane: Matrix, anchor: list[Image], spacing: float | None) -> Matrix:
    """Without a `spacing`, slices lie where the example's do, so that one slider serves both."""
    matrix = np.eye(4)
    matrix[1:, 1:] = plane
    if anchor and anchor[0].ndim > 2:
        matrix[0, [0, 3]] = placement.world_matrix(anchor[0])[-4, [-4, -1]]
    matrix[0, 0] = spacing or matrix[0, 0]
    return matrix


def _choose_units(layer: Layer, anchor: list[Image]) -> Any:
    return (anchor[0].units[:1] + anchor[0].units)[-layer.ndim :] if anchor else layer.units


def _update(layer: Layer, data: Any, matrix: Matrix, anchor: list[Image]) -> None:
    """Assign only what differs: napari redraws after each assignment, even of the same value."""
    if layer.data is not data:
        if isinstance(layer, Labels):
            layer.editable = False  # which empties its undo history
        layer.data = data
    if not np.array_equal(layer.affine.affine_matrix, matrix):
        layer.affine = matrix
    if layer.units != _choose_units(layer, anchor):
        layer.units = _choose_units(layer, anchor)
