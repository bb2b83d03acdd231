"""The dock's keys and clicks on the canvas."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from napari.components import ViewerModel

from napari_bpt_retrieval.plugin.layers.placement import shows_last_two_axes

Click = Literal["left", "right", "shift"]

_CLICKS: dict[object, Click] = {(1, ()): "left", (2, ()): "right", (1, ("Shift",)): "shift"}
_CLICK_SLACK = 4  # screen pixels that the mouse may move in a click


class Bindings:
    """While it is detached, the viewer's keys are what they were before."""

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
