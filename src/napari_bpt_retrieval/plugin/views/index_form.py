"""The index's settings. They take effect on Apply, since any change indexes all images anew."""

from functools import partial

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from qtpy.QtCore import QRegularExpression, Qt
from qtpy.QtGui import QRegularExpressionValidator
from qtpy.QtWidgets import QLabel, QSizePolicy

from napari_bpt_retrieval import (
    DEVICE_NAMES,
    METHOD_NAMES,
    IndexSettings,
    device_setting,
    set_device,
)
from napari_bpt_retrieval.errors import SettingsError
from napari_bpt_retrieval.plugin.model.grouping_preview import GroupingPreview
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.forms import Form
from napari_bpt_retrieval.plugin.views.parts import button, described

describe = partial(described, IndexSettings)


class IndexForm(Form):
    def __init__(self, session: Session, channels: tuple[str, ...]) -> None:
        super().__init__()
        library = self._library = session.library
        self._notices = session.notices
        self._channels = channels
        self.apply = button("Apply", self._apply, "Index anew with these settings.")
        self.update_index = button("Update", library.build, "Take in new and changed files.")
        self.rebuild = button(
            "Rebuild", library.offer_rebuild, "Discard the index, and make it again."
        )
        self.add_wide(self.apply, self.update_index, self.rebuild)
        for position, name in enumerate(channels if len(channels) > 1 else ()):
            box = CheckBox(text=name.replace("&", "&&"), tooltip=describe("channels")["tooltip"])
            self.tie(f"channel {position}", box, partial(self._is_chosen, position), None)
            self.add_row(box, QLabel("" if position else describe("channels")["label"]))
        smallest = LineEdit(**describe("smallest_object"))
        smallest.native.setPlaceholderText("automatic")
        smallest.native.setValidator(QRegularExpressionValidator(QRegularExpression("[0-9]{0,6}")))
        for name, widget in (
            ("method", ComboBox(choices=METHOD_NAMES, **describe("method"))),
            ("smallest_object", smallest),
            ("axes", LineEdit(**describe("axes"))),
            ("model", LineEdit(**describe("model"))),
            ("mask_model", LineEdit(**describe("mask_model"))),
        ):
            self.add_row(self.tie(name, widget, partial(self._text, name), None))
        # It is the computer's setting and not the index's, so it takes effect at once.
        devices = [*dict.fromkeys([*DEVICE_NAMES, device_setting()])]
        device = ComboBox(choices=devices, label="Device", tooltip="Where the networks run.")
        self.add_row(self.tie("device", device, device_setting, set_device))
        self._add_grouping(session)
        self._segmentations = FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY, **describe("segmentations")
        )
        self._segmentations.choose_btn.text = "…"
        self._segmentations.line_edit.min_width = 60
        self.tie(
            "segmentations",
            self._segmentations.line_edit,
            partial(self._text, "segmentations"),
            None,
        )
        self.add_row(self._segmentations)
        scaling = CheckBox(**describe("per_image_scaling"))
        self.tie("per_image_scaling", scaling, lambda: library.settings.per_image_scaling, None)
        self.add_wide(scaling.native)
        self._shown: IndexSettings | None = None
        self._previewed: tuple[object, ...] = ()

    def refresh(self) -> None:
        if self._shown != self._library.settings:  # else the user's unapplied edits would go
            self._shown = self._library.settings
            super().refresh()
        self._preview_grouping()

    def _add_grouping(self, session: Session) -> None:
        pattern = LineEdit(**describe("grouping"))
        pattern.native.setPlaceholderText("automatic")
        self.add_row(self.tie("grouping", pattern, partial(self._text, "grouping"), None))
        self.grouping_text = QLabel()
        self.grouping_text.setTextFormat(Qt.TextFormat.PlainText)
        self.grouping_text.setWordWrap(True)
        # A long file name must not widen the dock.
        self.grouping_text.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.add_wide(self.grouping_text)
        self._preview = GroupingPreview(session.background, self.grouping_text.setText)
        self.destroyed.connect(self._preview.cancel)
        pattern.changed.connect(self._preview_grouping)

    def _preview_grouping(self) -> None:
        library, grouping = self._library, self.widgets["grouping"].value.strip() or None
        if (asked := (library.folder, library.settings, grouping)) != self._previewed:
            self._previewed = asked
            self._preview.start(*asked)

    def _text(self, name: str) -> str:
        return str(getattr(self._library.settings, name) or "")

    def _is_chosen(self, position: int) -> bool:
        chosen = self._library.settings.channels
        names = {str(each).casefold() for each in chosen or ()}
        return chosen is None or position in chosen or self._channels[position].casefold() in names

    def _apply(self) -> None:
        value = {name: widget.value for name, widget in self.widgets.items()}
        ticks = [on for name, on in value.items() if name.startswith("channel ")]
        chosen = None if all(ticks) else tuple(i for i, on in enumerate(ticks) if on)
        try:
            settings = IndexSettings(
                method=value["method"],
                smallest_object=int(value["smallest_object"]) if value["smallest_object"] else None,
                channels=chosen if ticks else self._library.settings.channels,
                axes=value["axes"].strip() or None,
                per_image_scaling=value["per_image_scaling"],
                grouping=value["grouping"].strip() or None,
                segmentations=value["segmentations"].strip() or None,
                model=(value["method"] == "learned" and value["model"].strip()) or None,
                mask_model=(value["method"] == "learned" and value["mask_model"].strip()) or None,
            )
        except SettingsError as error:
            self._notices.error("index", error)
        else:
            self._library.configure(settings)
