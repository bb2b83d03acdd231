"""The forms of the search's settings. They never write back while they redraw."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSlider, FloatSpinBox
from qtpy.QtCore import Qt
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QAbstractSpinBox, QFormLayout, QLabel, QWidget

from napari_bpt_retrieval import Method, SearchSettings
from napari_bpt_retrieval.frontend import WIDEST_MARGIN
from napari_bpt_retrieval.plugin.model import tuning
from napari_bpt_retrieval.plugin.model.outlining import ACCEPTED, REJECTED
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State
from napari_bpt_retrieval.plugin.views import parts
from napari_bpt_retrieval.plugin.views.charts import Histogram, Series

ROTATIONS = (1, 2, 4, 8, 12, 24)
_SIZE_RANGE = (0.5, 2.0)  # where the two boxes start
_HEADROOM = 1.08  # the cut-off's axis goes this far beyond the last hit, or the cut-off
_TAUGHT_TIP = "What your corrections teach beyond the other sliders. The middle is usual."
_LOCK_TIP = "Untick to lock this out: it weighs 0, whatever the marks teach."

_Put = Callable[[State, Any], State] | None
_sizes = attrgetter("current.settings.size_range")
describe = partial(parts.describe, SearchSettings)


class Form(QWidget):
    """Rows of magicgui widgets, each tied to a value of the state and to an action."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.widgets = session, dict[str, Any]()
        self._getters: dict[str, Callable[[State], Any]] = {}
        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(4, 4, 4, 4)
        self._rows.setVerticalSpacing(1)
        self._rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def tie(self, name: str, widget: Any, get: Callable[[State], Any], put: _Put = None) -> Any:
        self.widgets[name], self._getters[name] = widget, get
        if put is not None:
            widget.changed.connect(lambda value: self.session.do(put, value))
        return widget

    def add_row(self, widget: Any, label: QWidget | None = None) -> None:
        if label is None:
            label = QLabel(widget.label)
            label.setTextFormat(Qt.TextFormat.PlainText)
            label.setToolTip(widget.tooltip or "")
        self._rows.addRow(label, widget.native)

    def add_wide(self, *widgets: QWidget) -> None:
        self._rows.addRow(parts.row(*widgets))

    def refresh(self, state: State) -> None:
        for name, widget in self.widgets.items():
            value = self._getters[name](state)
            with widget.changed.blocked():
                if isinstance(widget, FloatSlider):
                    widget.max = max(widget.max, value)
                if widget.value != value:
                    widget.value = value


def _make_slider(most: float = 1.0, **options: Any) -> FloatSlider:
    widget = FloatSlider(min=0, max=most, step=0.01, **options)
    widget.native.layout().setContentsMargins(0, 0, 0, 0)
    for readout in widget.native.findChildren(QAbstractSpinBox):
        readout.setStyleSheet("background: transparent; border: 0; padding: 0; min-width: 34px;")
    return widget


def _make_spin_box(**options: Any) -> FloatSpinBox:
    widget = FloatSpinBox(**options)
    widget.native.setKeyboardTracking(False)
    return widget


class WeightsForm(Form):
    """A slider for each of the method's descriptors, for the selected region."""

    def __init__(self, session: Session, method: Method) -> None:
        super().__init__(session)
        self.title, self._method = parts.Line(), method
        self.together = parts.switch("All regions", lambda _: None, "Move every region's slider.")
        self.add_wide(self.title, self.together)
        for each in method.descriptors:
            self._add_weight(each.name, each.label, each.tooltip)
        for name, label in method.learner.feedback_terms.items():
            self._add_weight(name, label, _TAUGHT_TIP)
        cost = self.tie(
            "missing_cost",
            _make_slider(**describe("missing_cost")),
            lambda state: state.current.settings.missing_cost_for(state.query.label, method),
            lambda state, value: tuning.set_entries(
                state, "label_missing_costs", self._get_labels(state), value
            ),
        )
        required = self.tie(
            "required",
            CheckBox(**describe("required")),
            lambda state: state.query.label in state.current.settings.required,
            lambda state, on: tuning.set_member(state, "required", state.query.label, on),
        )
        self.add_row(cost)
        self.add_wide(required.native)

    def refresh(self, state: State) -> None:
        super().refresh(state)
        self.title.say(f"{state.current.name}, region {state.query.label}")
        for name, widget in self.widgets.items():
            widget.enabled = name not in state.current.settings.locked

    def _add_weight(self, name: str, label: str, tip: str) -> None:
        use = self.tie(
            f"use {name}",
            CheckBox(text=label, tooltip=parts.tooltip(_LOCK_TIP)),
            lambda state: name not in state.current.settings.locked,
            lambda state, on: tuning.set_member(state, "locked", name, not on),
        )
        weight = self.tie(
            name,
            _make_slider(tooltip=parts.tooltip(tip)),
            lambda state: tuning.weights(state, self._method)[name],
            lambda state, own: tuning.set_weight(
                state, name, own, self._get_labels(state), self._method
            ),
        )
        self.add_row(weight, use.native)

    def _get_labels(self, state: State) -> Iterable[int]:
        return {state.query.label, *(state.current.labels if self.together.isChecked() else ())}


class LayoutForm(Form):
    def __init__(self, session: Session, method: Method, has_stacks: bool) -> None:
        super().__init__(session)
        self._add("structure_weight", _make_slider, lambda own: own.structure_weight_for(method))
        self._add("relative_position_weight", _make_slider)
        self._add("relation_weight", _make_slider)
        self._add("rotations", partial(ComboBox, choices=self._list_rotations))
        self._add("enclosed", CheckBox)
        self._add("mirrored", CheckBox)
        limited = CheckBox(**describe("size_range"))
        self.tie("size_range", limited, lambda state: bool(_sizes(state)), self._put_sizes)
        ends = self._make_size_box(0, "smallest"), self._make_size_box(1, "largest")
        self.add_wide(limited.native, *ends)
        margin = partial(_make_spin_box, max=WIDEST_MARGIN, step=1)
        self._add("margin", margin, lambda own: own.margin or 0.0).native.setSuffix(" px")
        self._add("objects_only", CheckBox)
        if has_stacks:
            self._add("planes", CheckBox, edit=tuning.edit_all)
            spacing = partial(_make_spin_box, max=10_000, step=0.001)
            box = self._add("z_spacing", spacing, lambda own: own.z_spacing or 0.0, tuning.edit_all)
            box.native.setSpecialValueText("as the files say")

    def refresh(self, state: State) -> None:
        with self.widgets["rotations"].changed.blocked():
            self.widgets["rotations"].reset_choices()
        super().refresh(state)
        for name in ("smallest", "largest"):
            self.widgets[name].enabled = self.widgets["size_range"].value
        is_segmented = state.library.settings.segmentations is not None
        self.widgets["objects_only"].enabled = is_segmented or state.current.settings.objects_only

    def _list_rotations(self, _: object) -> list[int]:
        return sorted({*ROTATIONS, self.session.state.current.settings.rotations})

    def _add(self, name: str, make: Any, get: Any = None, edit: Any = tuning.edit) -> Any:
        """Add a setting's row. `get` reads its value, where that is not just the field."""
        widget, get = make(**describe(name)), get or attrgetter(name)
        self.tie(name, widget, lambda s: get(tuning.in_force(s)), lambda s, v: edit(s, **{name: v}))
        if make is CheckBox:
            self.add_wide(widget.native)
        else:
            self.add_row(widget)
        return widget

    def _make_size_box(self, end: int, name: str) -> Any:
        box = _make_spin_box(min=0.01, max=100, step=0.1, tooltip=describe("size_range")["tooltip"])
        box.native.setSuffix(" ×")
        self.tie(name, box, lambda state: (_sizes(state) or _SIZE_RANGE)[end], self._put_sizes)
        return box.native

    def _put_sizes(self, state: State, _: object) -> State:
        ends = self.widgets["smallest"].value, self.widgets["largest"].value
        return tuning.edit(state, size_range=ends if self.widgets["size_range"].value else None)


class ChannelsForm(Form):
    def __init__(self, session: Session, channels: Iterable[str]) -> None:
        super().__init__(session)
        for name in channels:
            widget = _make_slider(2, label=name, tooltip=describe("channel_weights")["tooltip"])
            get = partial(tuning.channel_weight, channel=name)
            self.add_row(self.tie(name, widget, get, partial(self._put, name)))

    @staticmethod
    def _put(channel: str, state: State, value: float) -> State:
        return tuning.set_entries(state, "channel_weights", [channel], value)


class CutoffForm(Form):
    """The histogram of the hits' distances, which are measured only while it shows."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.histogram = Histogram(
            lambda distance: session.do(_set_cutoff, round(distance, 3)),
            "How many hits lie at each distance from the example. Those left of the line are "
            "counted; drag it to move the cut-off. Green ticks are accepted, red ones rejected.",
        )
        tip = "Hits up to this distance are counted, unless rejected."
        box = _make_spin_box(step=0.001, tooltip=tip)
        self.cutoff = self.tie("cutoff", box, _get_cutoff, _set_cutoff).native
        self.cutoff.editingFinished.connect(self.setFocus)  # so that the dock's keys work again
        self.automatic = parts.switch(
            "Automatic",
            lambda on: session.do(_set_cutoff, None if on else box.value),
            "Let the marks set each class's cut-off.",
        )
        self.add_wide(self.histogram)
        self.add_wide(QLabel("Cut-off"), self.cutoff, self.automatic)

    def showEvent(self, event: QShowEvent | None) -> None:
        self.session.do(State.watch, "distances", True)

    def hideEvent(self, event: QHideEvent | None) -> None:
        self.session.do(State.watch, "distances", False)

    def refresh(self, state: State) -> None:
        if not self.cutoff.hasFocus():
            super().refresh(state)
        self.automatic.setChecked(state.spec.cutoff is None)
        series = [
            Series(state.spec.find_class(name).colour, own, (-math.inf, _get_cutoff(state, name)))
            for name, own in state.distances.by_class.items()
        ]
        end = _HEADROOM * max((max(*e.values, e.counts[1]) for e in series), default=0) or 1
        ticks = {ACCEPTED: state.distances.accepted, REJECTED: state.distances.rejected}
        self.histogram.show_values(series, (0, end), ("like the example", "unlike it"), ticks)


def _get_cutoff(state: State, name: str | None = None) -> float:
    suggested = state.outcome.results.suggested_cutoffs if state.outcome else {}
    own = max(suggested.get(name or state.new_class, 0.0), 0.0)
    return own if state.spec.cutoff is None else state.spec.cutoff


def _set_cutoff(state: State, cutoff: float | None) -> State:
    return state.with_spec(cutoff=cutoff)
