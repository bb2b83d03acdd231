"""magicgui forms that show a part of the model and never write back while they redraw."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import FloatSlider
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractSpinBox, QFormLayout, QLabel, QWidget

from napari_bpt_retrieval.plugin.views.parts import row


class Form(QWidget):
    """Rows of magicgui widgets, each tied to a getter and a setter."""

    def __init__(self) -> None:
        super().__init__()
        self.widgets: dict[str, Any] = {}
        self._getters: dict[str, Callable[[], Any]] = {}
        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(4, 4, 4, 4)
        self._rows.setVerticalSpacing(1)
        self._rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def tie(
        self, name: str, widget: Any, get: Callable[[], Any], put: Callable[[Any], object] | None
    ) -> Any:
        self.widgets[name], self._getters[name] = widget, get
        if put is not None:
            widget.changed.connect(put)
        return widget

    def add_row(self, widget: Any, label: QWidget | None = None) -> None:
        if label is None:
            label = QLabel(widget.label)
            label.setTextFormat(Qt.TextFormat.PlainText)
            label.setToolTip(widget.tooltip or "")
        self._rows.addRow(label, widget.native)

    def add_wide(self, *widgets: QWidget) -> None:
        self._rows.addRow(row(*widgets))

    def refresh(self) -> None:
        for name, widget in self.widgets.items():
            value = self._getters[name]()
            with widget.changed.blocked():
                if isinstance(widget, FloatSlider):
                    widget.max = max(widget.max, value)
                if widget.value != value:
                    widget.value = value


def slider(most: float = 1.0, **options: Any) -> FloatSlider:
    widget = FloatSlider(min=0, max=most, step=0.01, **options)
    widget.native.layout().setContentsMargins(0, 0, 0, 0)
    for readout in widget.native.findChildren(QAbstractSpinBox):
        readout.setStyleSheet("background: transparent; border: 0; padding: 0; min-width: 34px;")
    return widget
