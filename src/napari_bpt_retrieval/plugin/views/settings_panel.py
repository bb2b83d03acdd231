"""The tabs of settings, which fold away to leave the room to the hits, and the index's form."""

from collections.abc import Callable
from functools import partial
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from qtpy.QtCore import QRegularExpression
from qtpy.QtGui import QRegularExpressionValidator
from qtpy.QtWidgets import QLabel, QTabWidget

from napari_bpt_retrieval import IndexSettings, get_method, set_device
from napari_bpt_retrieval.errors import SettingsError
from napari_bpt_retrieval.frontend import DEVICE_NAMES, METHOD_NAMES, device_setting
from napari_bpt_retrieval.plugin.model import library, review, tuning
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State, Step
from napari_bpt_retrieval.plugin.views import parts, search_forms

TITLES = ("Weights", "Layout", "Cut-off", "Channels", "Index")
describe = partial(parts.describe, IndexSettings)
_TEXTS = "smallest_object", "axes", "model", "mask_model", "grouping"


class SettingsPanel(QTabWidget):
    """A form is made when it is first seen, and anew when the method or the channels change."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._pages = session, [parts.scroller() for _ in TITLES]
        self._forms: dict[int, tuple[object, search_forms.Form]] = {}
        for title, page in zip(TITLES, self._pages, strict=True):
            self.addTab(page, title)
        self.setMinimumHeight(110)
        self.setMaximumHeight(330)
        tip = "Go back to the default settings, and to the weights that your marks teach."
        self.reset = parts.button("Reset", session.doing(tuning.reset), tip)
        self.setCornerWidget(self.reset)
        self.hide()
        self.currentChanged.connect(lambda _: self.refresh(session.state))

    def open_at(self, title: str | None = None) -> search_forms.Form:
        self._session.do(review.go_to, Step.RANKING)
        self.show()
        self.setCurrentIndex(TITLES.index(title) if title else self.currentIndex())
        self._session.do(State.but)  # so that the dock makes room
        return self._forms[self.currentIndex()][1]

    def refresh(self, state: State) -> None:
        if self.isHidden():
            return
        library, collection, place = state.library, state.library.collection, self.currentIndex()
        method = get_method(library.settings)
        weighable = () if collection is None else collection.channels
        self.setTabVisible(TITLES.index("Channels"), len(weighable) > 1)
        has_stacks = bool(collection is None or collection.index.stacks)
        forms: list[tuple[Callable[..., search_forms.Form], tuple[object, ...]]] = [
            (search_forms.WeightsForm, (method,)),
            (search_forms.LayoutForm, (method, has_stacks)),
            (search_forms.CutoffForm, ()),
            (search_forms.ChannelsForm, (weighable,)),
            (IndexForm, (library.channels,)),
        ]
        make, arguments = forms[place]
        basis = [method.name if each is method else each for each in arguments]
        if place not in self._forms or self._forms[place][0] != basis:
            page, form = self._pages[place], make(self._session, *arguments)
            self._forms[place] = basis, form
            # Not at once: one of the old form's own buttons may have led here.
            if old := page.takeWidget():
                old.setParent(page)
                old.deleteLater()
            page.setWidget(form)
        self._forms[place][1].refresh(state)


class IndexForm(search_forms.Form):
    """Its settings take effect on Apply, since any change indexes all images anew."""

    def __init__(self, session: Session, channels: tuple[str, ...]) -> None:
        super().__init__(session)
        self._channels, doing = channels, session.doing
        self._shown: object = None
        self.apply = parts.button("Apply", doing(self._apply), "Index anew with these settings.")
        self.update_index = parts.button("Update", doing(library.build), "Take in changed files.")
        self.rebuild = parts.button("Rebuild", doing(library.offer_rebuild), "Start from nothing.")
        self.add_wide(self.apply, self.update_index, self.rebuild)
        for position, name in enumerate(channels if len(channels) > 1 else ()):
            box = CheckBox(text=name.replace("&", "&&"), tooltip=describe("channels")["tooltip"])
            self.tie(f"channel {position}", box, partial(self._is_chosen, position))
            self.add_row(box, QLabel("" if position else describe("channels")["label"]))
        method = ComboBox(choices=METHOD_NAMES, **describe("method"))
        self.add_row(self.tie("method", method, partial(_format_setting, "method")))
        # It is the computer's setting and not the index's, so it takes effect at once.
        devices = [*dict.fromkeys([*DEVICE_NAMES, device_setting()])]
        device = ComboBox(choices=devices, label="Device", tooltip="Where the networks run.")
        device.changed.connect(set_device)
        self.add_row(self.tie("device", device, lambda _: device_setting()))
        for name in _TEXTS:
            self.add_row(self.tie(name, LineEdit(**describe(name)), partial(_format_setting, name)))
            self.widgets[name].native.setPlaceholderText("automatic")
        digits = QRegularExpressionValidator(QRegularExpression("[0-9]{0,6}"))
        self.widgets["smallest_object"].native.setValidator(digits)
        self.widgets["grouping"].changed.connect(self._preview_grouping)
        self.grouping_text = parts.Paragraph()
        self.add_wide(self.grouping_text)
        self._folder = folder = FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY, **describe("segmentations")
        )
        folder.choose_btn.text, folder.line_edit.min_width = "…", 60
        self.tie("segmentations", folder.line_edit, partial(_format_setting, "segmentations"))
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


def _format_setting(name: str, state: State) -> str:
    return str(getattr(state.library.settings, name) or "")
