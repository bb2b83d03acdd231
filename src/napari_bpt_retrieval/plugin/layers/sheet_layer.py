"""The Check step's side of the Labels layer: napari's brush and undo, and the dock's tools."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels

from napari_bpt_retrieval.plugin.layers.controls import Click
from napari_bpt_retrieval.plugin.layers.preview import PreviewLayers
from napari_bpt_retrieval.plugin.model.mending import Point
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.sheet import Pixels

_BRUSH = 0.3  # of the example's width


class SheetLayer:
    """The layer paints straight into the sheet's label image."""

    def __init__(self, viewer: ViewerModel, session: Session, preview: PreviewLayers) -> None:
        self._viewer, self._session, self._preview = viewer, session, preview
        self._checking, self._mending = session.checking, session.mending
        self._watched: Labels | None = None
        self._aim: object = None
        self._checking.painting.connect(self._paint)
        self._checking.undoing.connect(self._undo)
        self._checking.changed.connect(self._follow_sheet)
        session.classes.changed.connect(self._follow_sheet)
        session.previewer.changed.connect(self._follow_sheet)
        self._mending.changed.connect(self._follow_tool)

    @property
    def layer(self) -> Labels | None:
        """The layer, while it shows the sheet in hand."""
        layer, sheet = self._preview.regions, self._checking.sheet
        return layer if layer and sheet and layer.data is sheet.labels else None

    def take_brush(self) -> None:
        if layer := self.layer:
            self._viewer.layers.selection.active = layer
            layer.mode = "pan_zoom" if layer.mode == "paint" else "paint"

    def put_brush_down(self) -> None:
        if layer := self.layer:
            self._viewer.layers.selection.active, layer.mode = layer, "pan_zoom"

    def click(self, world: Any, kind: Click) -> None:
        if points := self._points([world], clip=False):
            mending = self._mending
            acts = {"left": mending.click, "right": mending.remove_at, "shift": mending.click_off}
            acts[kind](points[0])

    def drag(self, worlds: Sequence[Any], has_ended: bool) -> None:
        if self._mending.tool.drags and (points := self._points(worlds, clip=True)):
            (self._mending.drag if has_ended else self._mending.follow_drag)(points)

    def _points(self, worlds: Sequence[Any], *, clip: bool) -> list[Point]:
        """The image's pixels under the mouse, unless one of napari's own tools has the mouse."""
        layer, sheet, active = (
            self.layer,
            self._checking.sheet,
            self._viewer.layers.selection.active,
        )
        if not (layer and sheet) or (active and active.mode != "pan_zoom"):
            return []
        self._checking.read()
        places = np.rint([layer.world_to_data(world) for world in worlds]).astype(int)
        inside = np.clip(places, 0, np.subtract(sheet.labels.shape, 1))
        if not (clip or np.array_equal(places, inside)):
            return []
        return list(map(tuple, (inside + sheet.window[: layer.ndim]).tolist()))

    def _paint(self, where: Pixels, values: Any) -> None:
        if layer := self.layer:
            layer.data_setitem(where, values, refresh=False)
            layer.refresh()

    def _undo(self) -> None:
        if layer := self.layer:
            layer.undo()

    def _on_paint(self) -> None:
        # Not now: napari announces some painting before it changes the pixels.
        self._session.background.later(self._checking.read)

    def _follow_sheet(self) -> None:
        layer, checking = self.layer, self._checking
        if layer is None or checking.sheet is None:
            if regions := self._preview.regions:
                regions.editable = False
            return
        if self._watched != layer:
            self._watched = layer
            layer.brush_size = max(2, _BRUSH * checking.sheet.example_width)
            layer.events.paint.connect(self._on_paint)
            layer.events.set_data.connect(self._on_paint)  # undo and redo
        self._follow_tool()
        # The brush adds to the selected object, and with none selected it paints a new one.
        chosen, name = checking.selected, checking.class_name
        label = checking.part or min(
            self._session.query.palette(chosen.class_name if chosen else name)
        )
        if (aim := (checking.sheet, chosen and chosen.key, label, name)) != self._aim:
            self._aim = aim
            layer.selected_label = checking.sheet.value_of(chosen, label, name)

    def _follow_tool(self) -> None:
        if (layer := self._preview.regions) and layer.mode == "pan_zoom":
            layer.mouse_pan = not (self.layer and self._mending.tool.drags)
