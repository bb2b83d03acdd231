"""The dock's keys and clicks on the canvas."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from napari.components import ViewerModel

from napari_bpt_retrieval.plugin.layers.placement import shows_last_two_axes

_CLICK_SLACK = 4  # screen pixels that the mouse may move in a click


class Controls:
    """While it is detached, the viewer's keys are what they were before."""

    def __init__(
        self,
        viewer: ViewerModel,
        keys: Mapping[str, Callable[[], object]],
        on_click: Callable[[Any], object],
    ) -> None:
        self._viewer, self._keys, self._on_click = viewer, keys, on_click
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
        pressed_at, world = np.array(event.pos), tuple(event.position)
        is_click = event.button == 1 and not event.modifiers and shows_last_two_axes(viewer)
        yield
        while event.type == "mouse_move":
            is_click &= np.abs(event.pos - pressed_at).max() <= _CLICK_SLACK
            yield
        if is_click:
            self._on_click(world)
