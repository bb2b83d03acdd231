"""The Check step's side of the Labels layer: napari's brush and undo, and the dock's tools."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels

from napari_bpt_retrieval.plugin.layers.preview import PreviewLayers
from napari_bpt_retrieval.plugin.model import checking, mending
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.sheet import Pixels, Point, Sheet

Click = Literal["left", "right", "shift"]

_BRUSH = 0.3  # of the example's width
_CLICKS = {"left": mending.click, "right": mending.remove_at, "shift": mending.click_off}


class SheetLayer:
    """The layer paints straight into the sheet's label image. This is the sheet's `Pen`."""

    def __init__(self, viewer: ViewerModel, session: Session, preview: PreviewLayers) -> None:
        self._viewer, self._session, self._preview = viewer, session, preview
        self._read = session.doing(checking.read)
        self._watched: Labels | None = None
        self._aim: object = None
        self._is_undrawn = False

    @property
    def layer(self) -> Labels | None:
        """The layer, while it shows the sheet in hand."""
        return self._find_layer_of(self._session.state.checking.open_sheet)

    def set_brush(self, on: bool) -> None:
        if layer := self.layer:
            self._viewer.layers.selection.active = layer
            layer.mode = "paint" if on and layer.mode != "paint" else "pan_zoom"

    def click(self, world: Any, kind: Click) -> None:
        if points := self._find_pixels([world], clip=False):
            self._session.do(mending.in_turn, _CLICKS[kind], points[0])

    def drag(self, worlds: Sequence[Any], has_ended: bool) -> None:
        tool = self._session.state.checking.tool
        if tool.drags and (points := self._find_pixels(worlds, clip=True)):
            action = mending.drag if has_ended else mending.follow_drag
            self._session.do(mending.in_turn, action, points)

    def paint(self, sheet: Sheet, where: Pixels, values: Any) -> None:
        if layer := self._find_layer_of(sheet):
            # It is drawn together with its outlines, which saves a redraw of the canvas.
            layer.data_setitem(where, values, refresh=False)
            self._is_undrawn = True

    def undo(self, sheet: Sheet) -> None:
        if layer := self._find_layer_of(sheet):
            layer.undo()

    def show(self) -> None:
        state, regions, layer = self._session.state, self._preview.regions, self.layer
        own, name = state.checking, state.new_class
        if regions and regions.mode == "pan_zoom":
            regions.mouse_pan = not (layer and own.tool.drags)
        if regions and regions.editable != bool(layer):
            regions.editable = bool(layer)
        if regions and self._is_undrawn and "preview" not in state.pending:
            self._is_undrawn = False
            regions.refresh()
        if layer is None or own.sheet is None:
            return
        own.sheet.pen = self
        if self._watched != layer:
            self._watched, layer.brush_size = layer, max(2, _BRUSH * own.sheet.example_width)
            layer.events.paint.connect(self._on_paint)
            layer.events.set_data.connect(self._on_paint)  # undo and redo
        # The brush adds to the selected object, and with none selected it paints a new one.
        chosen = own.selected
        label = own.part or min(state.palette(chosen.class_name if chosen else name))
        if (aim := (own.sheet, chosen and chosen.key, label, name)) != self._aim:
            self._aim, layer.selected_label = aim, own.sheet.value_of(chosen, label, name)

    def _find_layer_of(self, sheet: Sheet | None) -> Labels | None:
        layer = self._preview.regions
        return layer if layer and sheet and layer.data is sheet.labels else None

    def _find_pixels(self, worlds: Sequence[Any], *, clip: bool) -> list[Point]:
        """The image's pixels under the mouse, unless one of napari's own tools has the mouse."""
        layer, sheet = self.layer, self._session.state.checking.sheet
        active = self._viewer.layers.selection.active
        if not (layer and sheet) or (active and active.mode != "pan_zoom"):
            return []
        places = np.rint([layer.world_to_data(world) for world in worlds]).astype(int)
        inside = np.clip(places, 0, np.subtract(sheet.labels.shape, 1))
        if not (clip or np.array_equal(places, inside)):
            return []
        return list(map(tuple, (inside + sheet.window[: layer.ndim]).tolist()))

    def _on_paint(self) -> None:
        # Not now: napari announces some painting before it changes the pixels.
        if self.layer:
            self._session.scheduler.later(self._read)
