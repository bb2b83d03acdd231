"""The classes, each with its key, its colour and its count."""

import math
from functools import partial

from qtpy.QtCore import QRect, Qt
from qtpy.QtGui import QColor, QContextMenuEvent, QMouseEvent, QPainter, QPaintEvent
from qtpy.QtWidgets import QAbstractButton, QFrame, QGridLayout, QScrollArea, QSizePolicy, QWidget

from napari_bpt_retrieval.plugin.layers.workspace import CLASS_KEYS, Workspace
from napari_bpt_retrieval.plugin.views import dialogs
from napari_bpt_retrieval.plugin.views.parts import HIGHLIGHT, Action, popup, tooltip

COLUMNS, MOST_ROWS, HEIGHT = 2, 3, 20


class ClassList(QScrollArea):
    """It grows to three rows, and then scrolls."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, session = workspace, workspace.session
        self.chips: list[ClassChip] = []
        holder = QWidget()
        self._grid = QGridLayout(holder)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(0)
        for column in range(COLUMNS):
            self._grid.setColumnStretch(column, 1)
        self.setWidget(holder)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setStyleSheet("ClassList { padding: 0; margin: 0; }")
        for signal in (session.query.changed, session.tally.counted):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        count = len(self._workspace.session.classes)
        while len(self.chips) < count:
            place = len(self.chips)
            self.chips.append(ClassChip(self._workspace, place))
            self._grid.addWidget(self.chips[-1], *divmod(place, COLUMNS))
        for place, chip in enumerate(self.chips):
            chip.setVisible(place < count)
            if place < count:
                chip.refresh()
        self.setFixedHeight(HEIGHT * min(MOST_ROWS, math.ceil(count / COLUMNS)))


class ClassChip(QAbstractButton):
    """One class. A click makes it current, and its menu renames, recolours or removes it."""

    def __init__(self, workspace: Workspace, place: int) -> None:
        super().__init__()
        self.count = ""
        self._session, self._place = workspace.session, place
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setFixedHeight(HEIGHT)
        self.clicked.connect(lambda *_: workspace.select_class(self._session.classes[place]))

    def refresh(self) -> None:
        session, own = self._session, self._session.classes[self._place]
        count, has_example = session.tally.count, bool(session.query.colours_of(own))
        self.count = f"{count.by_class.get(own.name, 0):,}" if count and has_example else ""
        self.setText(own.name)
        self.setToolTip(tooltip(f"{own.name}\nRight-click to rename, recolour or remove it."))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        classes = self._session.classes
        if self._place >= len(classes):
            return
        own, painter, area = (
            classes[self._place],
            QPainter(self),
            self.rect().adjusted(1, 1, -2, -1),
        )
        if own is classes.current:
            painter.fillRect(area, QColor(*HIGHLIGHT, 90))
        swatch = QRect(area.left(), area.top(), area.height(), area.height())
        painter.fillRect(swatch, QColor(*own.colour))
        area.adjust(swatch.width() + 5, 0, -12, 0)
        middle, metrics = Qt.AlignmentFlag.AlignVCenter, painter.fontMetrics()
        room = area.width() - metrics.horizontalAdvance(f" {self.count}")
        painter.drawText(
            area, middle, metrics.elidedText(own.name, Qt.TextElideMode.ElideRight, room)
        )
        painter.drawText(area, middle | Qt.AlignmentFlag.AlignRight, self.count)
        if self._place < CLASS_KEYS:
            painter.setPen(QColor("black" if sum(own.colour) > 300 else "white"))
            painter.drawText(swatch, Qt.AlignmentFlag.AlignCenter, str(self._place + 1))

    def mouseDoubleClickEvent(self, event: QMouseEvent | None) -> None:
        self._rename()

    def contextMenuEvent(self, event: QContextMenuEvent | None) -> None:
        classes, own = self._session.classes, self._session.classes[self._place]
        recolour = partial(dialogs.ask_for_colour, self, own.colour, partial(classes.recolour, own))
        actions: dict[str, Action] = {"Rename…": self._rename, "Colour…": recolour}
        if len(classes) > 1:
            actions["Remove, with its accepted marks"] = partial(classes.remove, own)
        popup(self, actions)

    def _rename(self) -> None:
        classes, own = self._session.classes, self._session.classes[self._place]
        dialogs.ask_for_text(self, "The class's name", own.name, partial(classes.rename, own))
