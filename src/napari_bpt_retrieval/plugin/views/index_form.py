"""The index's settings. They take effect on Apply, since any change indexes all images anew."""

from functools import partial
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from qtpy.QtCore import QRegularExpression
from qtpy.QtGui import QRegularExpressionValidator
from qtpy.QtWidgets import QLabel

from napari_bpt_retrieval import (
    DEVICE_NAMES,
    METHOD_NAMES,
    IndexSettings,
    device_setting,
    set_device,
)
from napari_bpt_retrieval.errors import SettingsError
from napari_bpt_retrieval.plugin.model import library
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State
from napari_bpt_retrieval.plugin.views import parts
from napari_bpt_retrieval.plugin.views.parts import Paragraph, button
from napari_bpt_retrieval.plugin.views.search_forms import Form

describe = partial(parts.described, IndexSettings)
_TEXTS = "smallest_object", "axes", "model", "mask_model", "grouping"


class IndexForm(Form):
    def __init__(self, session: Session, channels: tuple[str, ...]) -> None:
        super().__init__(session)
        self._channels, doing = channels, session.doing
        self._shown: object = None
        self.apply = button("Apply", doing(self._apply), "Index anew with these settings.")
        self.update_index = button("Update", doing(library.build), "Take in new and changed files.")
        self.rebuild = button("Rebuild", doing(library.offer_rebuild), "Start from nothing.")
        self.add_wide(self.apply, self.update_index, self.rebuild)
        for position, name in enumerate(channels if len(channels) > 1 else ()):
            box = CheckBox(text=name.replace("&", "&&"), tooltip=describe("channels")["tooltip"])
            self.tie(f"channel {position}", box, partial(self._is_chosen, position))
            self.add_row(box, QLabel("" if position else describe("channels")["label"]))
        method = ComboBox(choices=METHOD_NAMES, **describe("method"))
        self.add_row(self.tie("method", method, partial(_text, "method")))
        # It is the computer's setting and not the index's, so it takes effect at once.
        devices = [*dict.fromkeys([*DEVICE_NAMES, device_setting()])]
        device = ComboBox(choices=devices, label="Device", tooltip="Where the networks run.")
        device.changed.connect(set_device)
        self.add_row(self.tie("device", device, lambda _: device_setting()))
        for name in _TEXTS:
            self.add_row(self.tie(name, LineEdit(**describe(name)), partial(_text, name)))
            self.widgets[name].native.setPlaceholderText("automatic")
        digits = QRegularExpressionValidator(QRegularExpression("[0-9]{0,6}"))
        self.widgets["smallest_object"].native.setValidator(digits)
        self.widgets["grouping"].changed.connect(self._preview_grouping)
        self.grouping_text = Paragraph()
        self.add_wide(self.grouping_text)
        self._folder = folder = FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY, **describe("segmentations")
        )
        folder.choose_btn.text, folder.line_edit.min_width = "…", 60
        self.tie("segmentations", folder.line_edit, partial(_text, "segmentations"))
        self.add_row(folder)
        scaling = CheckBox(**describe("per_image_scaling"))
        self.tie(
            "per_image_scaling", scaling, lambda state: state.library.settings.per_image_scaling
        )
        self.add_wide(scaling.native)

    def refresh(self, state: State) -> None:
        self.grouping_text.setText(state.library.grouping)
        if self._shown != (shown := (state.library.folder, state.library.settings)):
            self._shown = shown  # only then, or the user's unapplied edits would go
            super().refresh(state)
            self._preview_grouping()

    def _preview_grouping(self) -> None:
        self.session.do(library.preview_grouping, self.widgets["grouping"].value.strip() or None)

    def _is_chosen(self, position: int, state: State) -> bool:
        chosen = state.library.settings.channels
        names = {str(each).casefold() for each in chosen or ()}
        return chosen is None or position in chosen or self._channels[position].casefold() in names

    def _apply(self, state: State) -> State:
        value = {name: widget.value for name, widget in self.widgets.items()}
        ticks = [on for name, on in value.items() if name.startswith("channel ")]
        given: dict[str, Any] = {
            name: value[name].strip() or None for name in (*_TEXTS, "segmentations")
        }
        given |= {name: value[name] for name in ("method", "per_image_scaling")}
        given |= {} if value["method"] == "learned" else {"model": None, "mask_model": None}
        given["smallest_object"] = given["smallest_object"] and int(given["smallest_object"])
        chosen = None if all(ticks) else tuple(i for i, on in enumerate(ticks) if on)
        given["channels"] = chosen if ticks else state.library.settings.channels
        try:
            return library.configure(state, IndexSettings(**given))
        except SettingsError as error:
            return state.warn("index", error)


def _text(name: str, state: State) -> str:
    return str(getattr(state.library.settings, name) or "")
