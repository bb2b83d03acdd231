"""Small parts that the views share. Text from users and files is never read as markup."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from qtpy import QtWidgets
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPainter, QPaintEvent, QPixmap, QShowEvent
from qtpy.QtWidgets import QBoxLayout, QPushButton, QSizePolicy, QWidget

Action = Callable[[], object]
_ELIDED = Qt.TextElideMode.ElideMiddle


def tooltip(text: str) -> str:
    """Plain text as a tooltip that wraps."""
    return f"<p>{html.escape(text)}</p>".replace("\n", "<br>")


def describe(settings: Any, name: str) -> dict[str, Any]:
    """magicgui's arguments for a field of one of the engine's settings classes."""
    metadata = next(field.metadata for field in fields(settings) if field.name == name)
    return {"label": metadata["label"], "tooltip": tooltip(metadata["help"])}


def button(
    text: str, action: Action, tip: str = "", kind: type[QPushButton] = QPushButton
) -> QPushButton:
    widget = kind(text)
    widget.clicked.connect(lambda *_: action())
    widget.setToolTip(tooltip(tip or text))
    return widget


def toggle(text: str, action: Action, tip: str) -> QPushButton:
    """A button that shows a state of the model. A click alone does not change how it looks."""
    widget = button(text, action, tip, _Toggle)
    widget.setCheckable(True)
    return widget


class _Toggle(QPushButton):
    def nextCheckState(self) -> None:
        pass


def leading(widget: QPushButton) -> QPushButton:
    """Make a button stand out as the way on."""
    widget.setProperty("leads", True)
    return widget


def popup(under: QWidget, actions: Mapping[str, Action]) -> None:
    menu = QtWidgets.QMenu(under)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    for title, action in actions.items():
        if entry := menu.addAction(title.replace("&", "&&")):
            entry.triggered.connect(lambda *_, action=action: action())
    menu.popup(under.mapToGlobal(under.rect().bottomLeft()))


def menu_button(text: str, actions: Mapping[str, Action], tip: str) -> QPushButton:
    # Not `setMenu`, whose arrow napari's theme draws over the text.
    widget: QPushButton = button(text, lambda: popup(widget, actions), tip)
    return widget


def keep_room(widget: QWidget) -> None:
    """Let a widget hold its place while it is hidden."""
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    widget.setSizePolicy(policy)


def switch(text: str, action: Callable[[bool], object], tip: str) -> QtWidgets.QCheckBox:
    """A check box that reports only the user's clicks, so that redrawing never writes back."""
    widget = QtWidgets.QCheckBox(text)
    widget.clicked.connect(lambda *_: action(widget.isChecked()))
    widget.setToolTip(tooltip(tip or text))
    return widget


def enable(enabled: bool, *widgets: QWidget) -> None:
    for widget in widgets:
        widget.setEnabled(enabled)


def reveal(visible: bool, *widgets: QWidget) -> None:
    for widget in widgets:
        widget.setVisible(visible)


def text_box(action: Callable[[str], object], tip: str) -> QtWidgets.QLineEdit:
    """A box that reports what the user has typed, on Enter or on leaving it."""
    box = QtWidgets.QLineEdit()
    box.setToolTip(tooltip(tip))

    def report() -> None:
        if box.isModified():
            box.setModified(False)
            action(box.text().strip())

    box.editingFinished.connect(report)
    return box


def path_box(action: Callable[[Path | None], object], tip: str) -> QtWidgets.QLineEdit:
    return text_box(lambda text: action(Path(text.strip('"')) if text else None), tip)


def show_text(box: QtWidgets.QLineEdit, text: object) -> None:
    """Put text into a box, unless the user is typing there."""
    if not box.isModified() and box.text() != str(text or ""):
        box.setText(str(text or ""))


def swatch(colour: Sequence[int]) -> QIcon:
    pixels = QPixmap(12, 12)
    pixels.fill(QColor(*colour))
    return QIcon(pixels)


def grid(widgets: Sequence[QWidget], columns: int) -> QWidget:
    layout = QtWidgets.QGridLayout(holder := QWidget())
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(1)
    for place, widget in enumerate(widgets):
        layout.addWidget(widget, *divmod(place, columns))
        layout.setColumnStretch(place % columns, 1)
    return holder


def scroller(widget: QWidget | None = None) -> QtWidgets.QScrollArea:
    area = QtWidgets.QScrollArea()
    area.setWidget(widget)
    area.setWidgetResizable(True)
    area.setFrameShape(QtWidgets.QFrame.Shape.NoFrame)
    return area


def row(*widgets: QWidget, stretch: QWidget | None = None) -> QWidget:
    layout = stack(holder := QWidget(), *widgets, stretch=stretch)
    layout.setDirection(QBoxLayout.Direction.LeftToRight)
    return holder


def stack(holder: QWidget, *widgets: QWidget, stretch: QWidget | None = None) -> QBoxLayout:
    layout = QtWidgets.QVBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for widget in widgets:
        layout.addWidget(widget, int(widget is stretch))
    return layout


class Choice(QtWidgets.QComboBox):
    """A list of titled values. It reports only the user's choices, and leaves the keys alone."""

    def __init__(self, action: Callable[[Any], object], tip: str) -> None:
        super().__init__()
        self._titles: dict[Any, str] = {}
        self.setToolTip(tooltip(tip))
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.activated.connect(lambda place: action(list(self._titles)[place]))

    def offer(self, titles: Mapping[Any, str], chosen: Any) -> None:
        if list(titles.items()) != list(self._titles.items()):
            self._titles = dict(titles)
            self.clear()
            self.addItems(list(titles.values()))
        self.setCurrentIndex(list(titles).index(chosen) if chosen in titles else -1)


class Paragraph(QtWidgets.QLabel):
    """Plain text that wraps, and can be copied. With `lines`, its height is fixed."""

    def __init__(self, lines: int | None = None) -> None:
        super().__init__()
        self._lines = lines
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setMinimumWidth(60)  # a long path must not widen the dock

    def showEvent(self, event: QShowEvent | None) -> None:
        if self._lines:  # only now does it have napari's font
            self.setFixedHeight(self._lines * self.fontMetrics().lineSpacing() + 6)
        super().showEvent(event)


class Line(QtWidgets.QLabel):
    """One line of plain text that is cut short rather than widen the dock."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def say(self, text: str) -> None:
        self.setText(text)
        self.setToolTip(text and tooltip(text))

    def paintEvent(self, event: QPaintEvent | None) -> None:
        text = self.fontMetrics().elidedText(self.text(), _ELIDED, self.width())
        QPainter(self).drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text)
