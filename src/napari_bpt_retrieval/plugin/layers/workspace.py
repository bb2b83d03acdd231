"""One viewer's side of the dock: its layers, its mouse and its keys, wired to a session."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils.events import Event
from psygnal import Signal

from napari_bpt_retrieval import IndexSettings
from napari_bpt_retrieval.plugin.layers.controls import Click, Controls
from napari_bpt_retrieval.plugin.layers.images import ImageLayers
from napari_bpt_retrieval.plugin.layers.kept import KeptLayers
from napari_bpt_retrieval.plugin.layers.new_queries import NewQueries
from napari_bpt_retrieval.plugin.layers.placement import frame
from napari_bpt_retrieval.plugin.layers.preview import PreviewLayers
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.regions import RegionsLayer
from napari_bpt_retrieval.plugin.layers.roles import KEY, role_of
from napari_bpt_retrieval.plugin.layers.sheet_layer import SheetLayer
from napari_bpt_retrieval.plugin.model.classes import ObjectClass
from napari_bpt_retrieval.plugin.model.mending import Tool
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import Session

_TRANSFORMS = ("scale", "translate", "rotate", "shear", "affine", "units")
#: Undo and redo announce themselves only as `set_data`.
_PAINT = ("paint", "set_data", "colormap")
LIKELY = 0.5  # the grade of a mark made with Shift
CLASS_KEYS = 9
TOOL_KEYS = {Tool.ADD: "O", Tool.BOX: "H", Tool.SPLIT: "D", Tool.PIECE: "T", Tool.JOIN: "C"}


class Workspace:
    """Watches the viewer, and holds the parts that keep its layers."""

    #: Layers have come, gone or been renamed.
    layers_changed = Signal()

    def __init__(self, viewer: ViewerModel, session: Session) -> None:
        self.viewer, self.session = viewer, session
        self.images = ImageLayers(viewer, session)
        self.query = QueryLayers(viewer, session, self.images)
        self.new = NewQueries(viewer, session, self.images, self.query)
        review = session.review
        self.keys: dict[str, Callable[[], object]] = {
            "A": lambda: review.mark_and_advance(1),
            "R": session.reject,
            "W": lambda: review.mark_and_advance(-1, outline_wrong=True),
            "Shift+A": lambda: review.mark_and_advance(LIKELY),
            "Shift+R": lambda: review.mark_and_advance(-LIKELY),
            **{str(place + 1): partial(session.give_class, place) for place in range(CLASS_KEYS)},
            "Y": session.approve,
            "U": session.undo,
            "Shift+E": session.edit_image,
            "J": lambda: review.step_hit(1),
            "K": lambda: review.step_hit(-1),
            "Shift+J": lambda: self.step_image(1),
            "Shift+K": lambda: self.step_image(-1),
            "Z": lambda: review.show_slice(review.z + 1),
            "Shift+Z": lambda: review.show_slice(review.z - 1),
            "I": lambda: review.set_all_in_image(not review.all_in_image),
            **{key: partial(self.choose_tool, tool) for tool, key in TOOL_KEYS.items()},
            "P": self._take_brush,
            "G": lambda: session.resize(1),
            "S": lambda: session.resize(-1),
            "N": session.query.next_reading,
            "Q": self.back_to_query,
        }
        self.preview = PreviewLayers(viewer, session, self.images, self.query, self.keys)
        self.sheet = SheetLayer(viewer, session, self.preview)
        self.regions = RegionsLayer(viewer, session, self.preview)
        self.kept = KeptLayers(viewer, session, self.images)
        review.stepped.connect(self._on_stepped)
        self.before_removal: Callable[[], object] = lambda: None
        self._edited: list[Labels] = []
        self._arrived: list[Layer] = []
        self.controls = Controls(viewer, self.keys, self.click, self.sheet.drag)
        self.controls.attach()
        for emitter, callback in self._viewer_events():
            emitter.connect(callback)
        for layer in viewer.layers:
            self._watch(layer)

    def search(self) -> None:
        self.sync()
        self.query.use_likeliest()
        self.session.searcher.search()

    def click(self, world: Any, kind: Click = "left") -> None:
        if self.session.review.step is Step.CHECK:
            self.sheet.click(world, kind)
        elif self.session.review.step is Step.EXAMPLE and kind == "left":
            self.query.click(world)
        elif (
            self.session.review.step is Step.RESULT and (matrix := self.preview.matrix) is not None
        ):
            pixel = np.linalg.solve(matrix, (*world[-2:], 1))[:2]
            self.session.review.select_at(np.rint(pixel).astype(int).tolist())

    def choose_tool(self, tool: Tool) -> None:
        if self.session.review.step is Step.CHECK:
            self.sheet.put_brush_down()
            self.session.mending.choose(tool)

    def new_job(self) -> None:
        """Start clean. What has been corrected stays in its automatic copy."""
        self.new.clear()
        offer = self.session.notices.get("reopen")
        self.session.library.choose(None)
        self.preview.close()
        self.regions.close()
        self.query.close()
        self.session.notices.clear(*(notice.topic for notice in self.session.notices))
        if offer:
            self.session.notices.tell(offer.topic, offer.text, offer.offer)

    def select_class(self, chosen: ObjectClass) -> None:
        self.session.checking.select(None)
        self.session.classes.select(chosen)
        self.new.follow_class()

    def step_image(self, steps: int) -> None:
        review = self.session.review
        if review.step is Step.EXAMPLE:
            self.new.step_file(steps)
        elif review.step is Step.CHECK:
            self.session.checking.step_image(steps)
        elif review.step is Step.RESULT and (image := review.image_beside(steps)):
            review.show_image(image)

    def back_to_query(self) -> None:
        self.session.review.go_to(Step.EXAMPLE)
        self._on_stepped()

    def sync(self) -> None:
        """Tell the model what has happened in the viewer."""
        edited, self._edited = self._edited, []
        arrived, self._arrived = self._arrived, []
        self.images.publish()
        self.query.sync()
        self.kept.sync(edited)
        for layer in arrived:
            if layer in self.viewer.layers:
                self._welcome(layer)
        self.layers_changed.emit()

    def close(self, *, remove_layers: bool) -> None:
        """Let go of the viewer. The query's paint and the kept layers are the user's, and stay."""
        if self.session.background.closed:
            return
        self.session.close()
        if remove_layers:
            self.preview.close()
            self.regions.close()
            self.query.close()
        for emitter, callback in self._viewer_events():
            emitter.disconnect(callback)
        for layer in self.viewer.layers:
            self._unwatch(layer)
        self.controls.detach()

    def _take_brush(self) -> None:
        if self.session.review.step is Step.CHECK:
            self.sheet.take_brush()
        elif isinstance(layer := self.viewer.layers.selection.active, Labels):
            layer.mode = "paint"

    def _viewer_events(self) -> list[tuple[Any, Callable[[Event], None]]]:
        layers = self.viewer.layers
        return [
            (layers.events.inserted, self._on_inserted),
            (layers.events.removing, self._on_removing),
            (layers.events.removed, self._on_removed),
            (layers.events.moved, self._on_change),
            (layers.selection.events.active, self._on_selection),
            (self.viewer.dims.events.point, self._on_slider),
        ]

    def _layer_events(self, layer: Layer) -> list[tuple[Any, Callable[[Event], None]]]:
        if role_of(layer) in ("preview", "outline") or not isinstance(layer, Image | Labels):
            return []
        own = ("blending",) if isinstance(layer, Image) else _PAINT
        events: list[tuple[Any, Callable[[Event], None]]] = [
            (layer.events[name], self._on_change) for name in ("data", "name", *_TRANSFORMS, *own)
        ]
        if isinstance(layer, Labels):
            events.append((layer.events.selected_label, self._on_selection))
        return events

    def _watch(self, layer: Layer) -> None:
        for emitter, callback in self._layer_events(layer):
            emitter.connect(callback)
        self._arrived.append(layer)
        self.session.background.later(self.sync)

    def _unwatch(self, layer: Layer) -> None:
        for emitter, callback in self._layer_events(layer):
            emitter.disconnect(callback)

    def _welcome(self, layer: Layer) -> None:
        library = self.session.library
        if isinstance(layer, Image) and layer.source.path:
            library.offer_collection_of(Path(layer.source.path))
        # A sample comes as a query that knows its folder. Only a painted one is indexed unasked.
        if folder := layer.metadata.get(KEY, {}).pop("folder", None):
            self.query.use(layer)
            library.choose(Path(folder), IndexSettings() if layer.data.any() else None)

    def _on_stepped(self) -> None:
        if self.session.review.step is Step.EXAMPLE and (painted := self.query.active):
            self.new.follow_class()
            frame(self.viewer, [painted.image])

    def _on_inserted(self, event: Event) -> None:
        self._watch(event.value)

    def _on_removing(self, _: Event) -> None:
        self.before_removal()

    def _on_removed(self, event: Event) -> None:
        self._unwatch(event.value)
        if self.session.checking.sheet:  # which cannot be edited without its layer
            self.session.background.later(self.preview.redraw)
        self.session.background.later(self.sync)

    def _on_change(self, event: Event) -> None:
        if isinstance(event.source, Labels) and event.source not in self._edited:
            self._edited.append(event.source)
        # Not now: napari announces some painting before it changes the pixels.
        self.session.background.later(self.sync)

    def _on_slider(self, _: Event) -> None:
        self.preview.follow_slider()

    def _on_selection(self, _: Event) -> None:
        self.query.follow_selection()
