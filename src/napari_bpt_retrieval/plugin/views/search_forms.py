"""The search settings: each region's weights, the layout, and the channels."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox

from napari_bpt_retrieval import WIDEST_MARGIN, Method, SearchSettings
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.forms import Form, slider
from napari_bpt_retrieval.plugin.views.parts import Line, described, switch, tooltip

ROTATIONS = (1, 2, 4, 8, 12, 24)
_SIZE_RANGE = (0.5, 2.0)  # where the two boxes start
_TAUGHT_TIP = (
    "What your corrections teach beyond the other sliders. The middle is its usual weight."
)

describe = partial(described, SearchSettings)


class WeightsForm(Form):
    """A slider for each of the method's descriptors, for the selected region."""

    def __init__(self, session: Session, method: Method) -> None:
        super().__init__()
        self._query, self._method = session.query, method
        self._tuning = tuning = session.tuning
        self.title = Line()
        self.together = switch("All regions", lambda _: None, "Move a slider for every region.")
        self.add_wide(self.title, self.together)
        taught = method.learner.taught_terms
        self._names = [*(each.name for each in method.descriptors), *taught]
        texts = [(each.label, each.tooltip) for each in method.descriptors]
        texts += [(label, _TAUGHT_TIP) for label in taught.values()]
        for name, (label, tip) in zip(self._names, texts, strict=True):
            use = CheckBox(
                text=label,
                tooltip=tooltip("Untick to lock this out: it weighs 0, whatever the marks teach."),
            )
            self.tie(
                f"use {name}",
                use,
                partial(self._is_used, name),
                partial(self._set_used, name),
            )
            weight = self.tie(
                name,
                slider(tooltip=tooltip(tip)),
                partial(self._weight, name),
                partial(self._set_weight, name),
            )
            self.add_row(weight, use.native)
        self.add_row(
            self.tie(
                "missing_cost",
                slider(**describe("missing_cost")),
                lambda: tuning.settings.missing_cost_for(self._query.label, method),
                lambda value: tuning.set_missing_cost(value, self._labels()),
            )
        )
        required = self.tie(
            "required",
            CheckBox(**describe("required")),
            lambda: self._query.label in tuning.settings.required,
            lambda on: tuning.set_required(self._query.label, on),
        )
        self.add_wide(required.native)

    def refresh(self) -> None:
        super().refresh()
        self.title.say(f"{self._query.classes.current.name}, region {self._query.label}")
        for name in self._names:
            self.widgets[name].enabled = self.widgets[f"use {name}"].value

    def _is_used(self, name: str) -> bool:
        return name not in self._tuning.settings.locked

    def _set_used(self, name: str, used: bool) -> None:
        self._tuning.set_locked(name, not used)

    def _weight(self, name: str) -> float:
        return self._tuning.weights(self._query.label, self._method)[name]

    def _set_weight(self, name: str, value: float) -> None:
        self._tuning.set_weight(name, value, self._labels(), self._method)

    def _labels(self) -> Iterable[int]:
        return {self._query.label, *(self._query.colours if self.together.isChecked() else ())}


class LayoutForm(Form):
    def __init__(self, session: Session, method: Method, has_stacks: bool) -> None:
        super().__init__()
        self._session, self._tuning = session, session.tuning
        structure = self.tie(
            "structure_weight",
            slider(**describe("structure_weight")),
            lambda: self._tuning.in_force.structure_weight_for(method),
            partial(self._put, "structure_weight"),
        )
        self.add_row(structure)
        self.add_row(self._field("relative_position_weight", slider))
        self.add_row(self._field("relation_weight", slider))
        self.add_wide(self._field("enclosed", CheckBox).native)
        self.add_row(self._field("rotations", partial(ComboBox, choices=self._rotations)))
        self.add_wide(self._field("mirrored", CheckBox).native)
        limited = self.tie(
            "size_range",
            CheckBox(**describe("size_range")),
            lambda: self._tuning.settings.size_range is not None,
            self._put_size_range,
        )
        ends = [self._size_box(end, name) for end, name in enumerate(("smallest", "largest"))]
        self.add_wide(limited.native, *(box.native for box in ends))
        margin = FloatSpinBox(max=WIDEST_MARGIN, step=1, **describe("margin"))
        margin.native.setSuffix(" px")
        margin.native.setKeyboardTracking(False)
        self.add_row(self.tie("margin", margin, self._margin, partial(self._put, "margin")))
        self.add_wide(self._field("objects_only", CheckBox).native)
        if has_stacks:
            self._add_stack_settings()

    def _add_stack_settings(self) -> None:
        settings = self._tuning
        planes = CheckBox(**describe("planes"))
        put_planes = partial(self._put_for_all, "planes")
        self.add_wide(
            self.tie("planes", planes, lambda: settings.settings.planes, put_planes).native
        )
        spacing = FloatSpinBox(max=10_000, step=0.001, **describe("z_spacing"))
        spacing.native.setSpecialValueText("as the files say")
        spacing.native.setKeyboardTracking(False)
        put_spacing = partial(self._put_for_all, "z_spacing")
        self.add_row(
            self.tie("z_spacing", spacing, lambda: settings.settings.z_spacing or 0.0, put_spacing)
        )

    def refresh(self) -> None:
        with self.widgets["rotations"].changed.blocked():
            self.widgets["rotations"].reset_choices()
        super().refresh()
        for name in ("smallest", "largest"):
            self.widgets[name].enabled = self.widgets["size_range"].value
        segmented = self._session.library.settings.segmentations is not None
        self.widgets["objects_only"].enabled = segmented or self._tuning.settings.objects_only

    def _margin(self) -> float:
        return self._tuning.settings.margin or 0.0

    def _rotations(self, _: object) -> list[int]:
        return sorted({*ROTATIONS, self._tuning.settings.rotations})

    def _field(self, name: str, make: Any) -> Any:
        widget = make(**describe(name))
        return self.tie(
            name, widget, lambda: getattr(self._tuning.in_force, name), partial(self._put, name)
        )

    def _size_box(self, end: int, name: str) -> Any:
        box = FloatSpinBox(min=0.01, max=100, step=0.1, tooltip=describe("size_range")["tooltip"])
        box.native.setSuffix(" ×")
        box.native.setKeyboardTracking(False)
        return self.tie(
            name,
            box,
            lambda: (self._tuning.settings.size_range or _SIZE_RANGE)[end],
            self._put_size_range,
        )

    def _put(self, name: str, value: Any) -> None:
        self._tuning.edit(**{name: value})

    def _put_for_all(self, name: str, value: Any) -> None:
        """Set what is true of the images, and so of every class."""
        for each in self._session.classes:
            each.settings = replace(each.settings, **{name: value})
        self._put(name, value)

    def _put_size_range(self, _: object) -> None:
        ends = self.widgets["smallest"].value, self.widgets["largest"].value
        self._tuning.edit(size_range=ends if self.widgets["size_range"].value else None)


class ChannelsForm(Form):
    def __init__(self, session: Session, channels: Iterable[str]) -> None:
        super().__init__()
        tuning = session.tuning
        for name in channels:
            weight = self.tie(
                name,
                slider(2, label=name, tooltip=describe("channel_weights")["tooltip"]),
                partial(tuning.channel_weight, name),
                partial(tuning.set_channel_weight, name),
            )
            self.add_row(weight)
