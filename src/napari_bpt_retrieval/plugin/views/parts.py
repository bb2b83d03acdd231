"""Small parts that the views share. Text from users and files is never read as markup."""

import html
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QPainter, QPaintEvent
from qtpy.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QHBoxLayout,
    QLabel,
    QMenu,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

Action = Callable[[], object]


def tooltip(text: str) -> str:
    """Plain text as a tooltip that wraps."""
    return f"<p>{html.escape(text)}</p>".replace("\n", "<br>")


def described(settings: Any, name: str) -> dict[str, Any]:
    """magicgui's arguments for a field of one of the engine's settings classes."""
    metadata = next(field.metadata for field in fields(settings) if field.name == name)
    return {"label": metadata["label"], "tooltip": tooltip(metadata["help"])}


def button(text: str, action: Action, tip: str = "") -> QPushButton:
    widget = QPushButton(text)
    widget.clicked.connect(lambda *_: action())
    widget.setToolTip(tooltip(tip or text))
    return widget


def menu_button(text: str, actions: Mapping[str, Action], tip: str) -> QPushButton:
    widget = QPushButton(text)
    menu = QMenu(widget)
    for title, action in actions.items():
        if entry := menu.addAction(title):
            entry.triggered.connect(lambda *_, action=action: action())
    # Not `setMenu`, whose arrow napari's theme draws over the text.
    widget.clicked.connect(lambda *_: menu.popup(widget.mapToGlobal(widget.rect().bottomLeft())))
    widget.setToolTip(tooltip(tip))
    return widget


def switch(text: str, action: Callable[[bool], object], tip: str) -> QCheckBox:
    """A check box that reports only the user's clicks, so that redrawing never writes back."""
    widget = QCheckBox(text)
    widget.clicked.connect(lambda *_: action(widget.isChecked()))
    widget.setToolTip(tooltip(tip))
    return widget


def enable(enabled: bool, *widgets: QWidget) -> None:
    for widget in widgets:
        widget.setEnabled(enabled)


def reveal(visible: bool, *widgets: QWidget) -> None:
    for widget in widgets:
        widget.setVisible(visible)


def row(*widgets: QWidget, stretch: QWidget | None = None) -> QWidget:
    holder = QWidget()
    layout = fill(QHBoxLayout(holder), *widgets)
    if stretch is not None:
        layout.setStretchFactor(stretch, 1)
    return holder


def stack(holder: QWidget, *widgets: QWidget) -> QBoxLayout:
    return fill(QVBoxLayout(holder), *widgets)


def fill(layout: QBoxLayout, *widgets: QWidget) -> QBoxLayout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


class Line(QLabel):
    """One line of plain text that is cut short rather than widen the dock."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def say(self, text: str) -> None:
        self.setText(text)
        self.setToolTip(tooltip(text) if text else "")

    def paintEvent(self, event: QPaintEvent | None) -> None:
        text = self.fontMetrics().elidedText(
            self.text(), Qt.TextElideMode.ElideMiddle, self.width()
        )
        QPainter(self).drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text)
