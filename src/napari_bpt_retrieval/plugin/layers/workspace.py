"""One viewer's side of the dock: its layers, its mouse and its keys, wired to a session."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils.events import Event
from psygnal import Signal

from napari_bpt_retrieval import IndexSettings
from napari_bpt_retrieval.plugin.layers.images import ImageLayers
from napari_bpt_retrieval.plugin.layers.new_queries import NewQueries
from napari_bpt_retrieval.plugin.layers.placement import frame, shows_last_two_axes
from napari_bpt_retrieval.plugin.layers.preview import PreviewLayers
from napari_bpt_retrieval.plugin.layers.query_layers import QueryLayers
from napari_bpt_retrieval.plugin.layers.regions import RegionsLayer
from napari_bpt_retrieval.plugin.layers.roles import KEY, role_of
from napari_bpt_retrieval.plugin.layers.sheet_layer import Click, SheetLayer
from napari_bpt_retrieval.plugin.model import checking, examples, library, mending, review
from napari_bpt_retrieval.plugin.model.searching import search
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State, Step, Tool

_TRANSFORMS = ("scale", "translate", "rotate", "shear", "affine", "units")
#: Undo and redo announce themselves only as `set_data`.
_PAINT = ("paint", "set_data", "colormap")
LIKELY = 0.5  # the grade of a mark made with Shift
CLASS_KEYS = 9
TOOL_KEYS = {Tool.ADD: "O", Tool.BOX: "H", Tool.SPLIT: "D", Tool.PIECE: "T", Tool.JOIN: "C"}

_CLICKS: dict[object, Click] = {(1, ()): "left", (2, ()): "right", (1, ("Shift",)): "shift"}
_CLICK_SLACK = 4  # screen pixels that the mouse may move in a click


class Workspace:
    """Watches the viewer, and holds the parts that keep its layers."""

    #: Layers have come, gone or been renamed.
    layers_changed = Signal()

    def __init__(self, viewer: ViewerModel, session: Session) -> None:
        self.viewer, self.session = viewer, session
        self.images = ImageLayers(viewer, session)
        self.query = QueryLayers(viewer, session, self.images)
        self.new = NewQueries(viewer, session, self.images, self.query)
        doing, in_turn = session.doing, session.doing(mending.in_turn)
        self.keys: dict[str, Callable[[], object]] = {
            "A": doing(review.judge, 1),
            "R": doing(mending.reject),
            "W": doing(review.judge, -1, outline_wrong=True),
            "Shift+A": doing(review.judge, LIKELY),
            "Shift+R": doing(review.judge, -LIKELY),
            **{str(place + 1): doing(mending.give_class, place) for place in range(CLASS_KEYS)},
            "Y": doing(mending.approve),
            "U": partial(in_turn, checking.undo),
            "Shift+E": doing(checking.edit_image),
            "J": doing(review.step_hit, 1),
            "K": doing(review.step_hit, -1),
            "Shift+J": partial(self.step_image, 1),
            "Shift+K": partial(self.step_image, -1),
            "Z": doing(lambda state: review.show_slice(state, state.view.z + 1)),
            "Shift+Z": doing(lambda state: review.show_slice(state, state.view.z - 1)),
            "I": doing(lambda state: review.set_all_in_image(state, not state.all_in_image)),
            **{key: partial(self.choose_tool, tool) for tool, key in TOOL_KEYS.items()},
            "P": self._take_brush,
            "G": partial(self._resize, 1),
            "S": partial(self._resize, -1),
            "N": doing(examples.next_reading),
            "Q": self.back_to_query,
        }
        self.preview = PreviewLayers(viewer, session, self.images, self.query, self.keys)
        self.sheet = SheetLayer(viewer, session, self.preview)
        self.regions = RegionsLayer(viewer, session, self.preview)
        self._shown = session.state
        session.changed.connect(self._show)
        self.before_removal: Callable[[], object] = lambda: None
        self._arrived: list[Layer] = []
        self.controls = Bindings(viewer, self.keys, self.click, self.sheet.drag)
        self.controls.attach()
        session.scheduler.later(self._follow_axes)
        for emitter, callback in self._viewer_events():
            emitter.connect(callback)
        for layer in viewer.layers:
            self._watch(layer)

    def search(self) -> None:
        self.sync()
        self.query.use_likeliest()
        self.session.do(search)

    def click(self, world: Any, kind: Click = "left") -> None:
        step, matrix = self.session.state.step, self.preview.matrix
        if step is Step.CHECK:
            self.sheet.click(world, kind)
        elif step is Step.EXAMPLE and kind == "left":
            self.query.click(world)
        elif step is Step.RESULT and matrix is not None:
            pixel = np.linalg.solve(matrix, (*world[-2:], 1))[:2]
            self.session.do(review.select_at, np.rint(pixel).astype(int).tolist())

    def choose_tool(self, tool: Tool) -> None:
        if self.session.state.step is Step.CHECK:
            if (layer := self.sheet.layer) and layer.mode != "pan_zoom":
                self.session.do(mending.choose, Tool.ADD)  # napari's tool has replaced the dock's
            self.sheet.set_brush(False)
            self.session.do(mending.choose, tool)

    def new_job(self) -> None:
        """Start clean. What has been corrected stays in its automatic copy."""
        self.new.clear()
        self.session.do(library.choose, None)
        self._remove_layers()
        self.session.do(lambda state: state.clear(*state.notices.keys() - {"reopen"}))

    def select_class(self, name: str) -> None:
        self.session.do(examples.select_class, name)
        self.new.follow_class()

    def step_image(self, steps: int) -> None:
        state = self.session.state
        if state.step is Step.EXAMPLE:
            self.new.step_file(steps)
        elif state.step is Step.CHECK:
            self.session.do(checking.step_image, steps)
        elif state.step is Step.RESULT and (image := review.find_image_beside(state, steps)):
            self.session.do(review.move, None, image)

    def back_to_query(self) -> None:
        self.session.do(review.go_to, Step.EXAMPLE)
        self._show_example()

    def sync(self) -> None:
        """Tell the model what has happened in the viewer."""
        arrived, self._arrived = self._arrived, []
        self.images.publish()
        self.query.sync()
        for layer in filter(self.viewer.layers.__contains__, arrived):
            if isinstance(layer, Image) and layer.source.path:
                self.session.do(library.offer_collection_of, Path(layer.source.path))
            # A sample is a query that knows its folder. Only a painted one is indexed unasked.
            if folder := layer.metadata.get(KEY, {}).pop("folder", None):
                self.query.use(layer)
                settings = IndexSettings() if layer.data.any() else None
                self.session.do(library.choose, Path(folder), settings)
        if self.session.state.checking.sheet and not self.sheet.layer:  # which has been removed
            self.preview.show(again=True)
            self.sheet.show()
        self.layers_changed.emit()

    def close(self, *, remove_layers: bool) -> None:
        """Let go of the viewer. The query's paint is the user's, and stays."""
        if self.session.scheduler.closed:
            return
        self.session.changed.disconnect()
        self.session.close()
        if remove_layers:
            self._remove_layers()
        events = [each for layer in self.viewer.layers for each in self._layer_events(layer)]
        for emitter, callback in self._viewer_events() + events:
            emitter.disconnect(callback)
        self.controls.detach()

    def _show(self) -> None:
        """Bring the layers in line with the state."""
        before, self._shown = self._shown, self.session.state
        self.query.show(before)
        self.new.show(before)
        if self._shown.step is not before.step:
            self.preview.takes_selection = self._shown.step is not Step.EXAMPLE
            self._show_example()
        for part in (self.preview, self.sheet, self.regions):
            part.show()

    def _show_example(self) -> None:
        if self.session.state.step is Step.EXAMPLE and (painted := self.query.active):
            self.new.follow_class()
            frame(self.viewer, [painted.image])

    def _remove_layers(self) -> None:
        for layer in list(self.viewer.layers):
            if role_of(layer) in ("preview", "outline"):
                self.viewer.layers.remove(layer)

    def _resize(self, steps: int) -> None:
        """Grow or shrink what the last click has outlined."""
        if self.session.state.step is Step.EXAMPLE:
            self.query.resize(steps)
        else:
            self.session.do(mending.in_turn, mending.resize, steps)

    def _take_brush(self) -> None:
        if self.session.state.step is Step.CHECK:
            self.sheet.set_brush(True)
        elif isinstance(layer := self.viewer.layers.selection.active, Labels):
            layer.mode = "paint"

    def _viewer_events(self) -> list[tuple[Any, Callable[..., None]]]:
        layers, dims = self.viewer.layers, self.viewer.dims.events
        return [
            (layers.events.inserted, self._on_inserted),
            (layers.events.removing, self._on_removing),
            (layers.events.removed, self._on_change),
            (layers.events.moved, self._on_change),
            (layers.selection.events.active, self.query.follow_selection),
            *((dims[name], self._on_dims) for name in ("point", "ndisplay", "order")),
        ]

    def _layer_events(self, layer: Layer) -> list[tuple[Any, Callable[..., None]]]:
        if role_of(layer) in ("preview", "outline") or not isinstance(layer, Image | Labels):
            return []
        own = ("blending",) if isinstance(layer, Image) else _PAINT
        events: list[tuple[Any, Callable[..., None]]] = [
            (layer.events[name], self._on_change) for name in ("data", "name", *_TRANSFORMS, *own)
        ]
        if isinstance(layer, Labels):
            events.append((layer.events.selected_label, self.query.follow_selection))
        return events

    def _watch(self, layer: Layer) -> None:
        for emitter, callback in self._layer_events(layer):
            emitter.connect(callback)
        self._arrived.append(layer)
        self.session.scheduler.later(self.sync)

    def _on_inserted(self, event: Event) -> None:
        self._watch(event.value)

    def _on_removing(self, event: Event) -> None:
        self.before_removal()
        for emitter, callback in self._layer_events(self.viewer.layers[event.index]):
            emitter.disconnect(callback)

    def _on_change(self, _: Event) -> None:
        # Not now: napari announces some painting before it changes the pixels.
        self.session.scheduler.later(self.sync)

    def _on_dims(self, _: Event) -> None:
        if self.session.state.is_turned == shows_last_two_axes(self.viewer):
            self.session.scheduler.later(self._follow_axes)  # once napari has turned its layers
        self.preview.follow_slider()

    def _follow_axes(self) -> None:
        self.session.do(State.but, is_turned=not shows_last_two_axes(self.viewer))


class Bindings:
    """The dock's keys and clicks. While it is detached, the viewer's keys are as before."""

    def __init__(
        self,
        viewer: ViewerModel,
        keys: Mapping[str, Callable[[], object]],
        on_click: Callable[[Any, Click], object],
        on_drag: Callable[[Sequence[Any], bool], object],
    ) -> None:
        """`on_drag` gets the points so far, and whether the drag has ended."""
        self._viewer, self._keys, self._on_click, self._on_drag = viewer, keys, on_click, on_drag
        #: For each key that is taken: our binding, and the one that it covers.
        self._taken: dict[Any, tuple[Any, Any]] = {}

    def attach(self) -> None:
        if self._taken:
            return
        viewer, before = self._viewer, dict(self._viewer.keymap)
        for key, action in self._keys.items():
            viewer.bind_key(key, lambda _, action=action: action(), overwrite=True)
        self._taken = {
            key: (bound, before.get(key))
            for key, bound in viewer.keymap.items()
            if bound is not before.get(key)
        }
        viewer.mouse_drag_callbacks.append(self._on_mouse)

    def detach(self) -> None:
        taken, self._taken = self._taken, {}
        for key, (ours, covered) in taken.items():
            if self._viewer.keymap.get(key) is ours:
                self._viewer.bind_key(key, covered, overwrite=True)
        if self._on_mouse in self._viewer.mouse_drag_callbacks:
            self._viewer.mouse_drag_callbacks.remove(self._on_mouse)

    def _on_mouse(self, viewer: ViewerModel, event: Any) -> Iterator[None]:
        pressed_at, points, is_drag = np.array(event.pos), [tuple(event.position)], False
        kind = _CLICKS.get((event.button, tuple(key.name for key in event.modifiers)))
        if kind is None or not shows_last_two_axes(viewer):
            return
        yield
        while event.type == "mouse_move":
            is_drag |= np.abs(event.pos - pressed_at).max() > _CLICK_SLACK
            points.append(tuple(event.position))
            if is_drag and kind == "left":
                self._on_drag(points, False)
            yield
        if not is_drag:
            self._on_click(points[0], kind)
        elif kind == "left":
            self._on_drag([*points, tuple(event.position)], True)
