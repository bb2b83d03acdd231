"""The thumbnail grid: each hit's outline, rank, distance, file, verdict and missing parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qtpy.QtCore import QAbstractListModel, QModelIndex, QRect, QSize, Qt
from qtpy.QtGui import QColor, QFont, QImage, QKeyEvent, QPainter, QPaintEvent, QPen, QResizeEvent
from qtpy.QtWidgets import QListView, QScrollBar, QStyledItemDelegate, QStyleOptionViewItem

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.plugin.model.scene import ACCEPTED, REJECTED
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.parts import tooltip

PICTURE, MARGIN, LINE = 70, 3, 12
CELL = QSize(PICTURE + 2 * MARGIN, PICTURE + 2 * MARGIN + 2 * LINE)
FIRST_STEPS = "Choose a folder, or open images.\nPress New query.\nClick the object.\nPress Search."
_HIGHLIGHT = QColor(60, 120, 220)
_CENTRED = Qt.AlignmentFlag.AlignCenter


def missing_labels(hit: Hit) -> list[int]:
    return sorted({region.label for region in hit.regions if region.missing})


class HitGrid(QListView):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._review = session, session.review
        self._rows = _Rows(self)
        self._shown: object = None
        self._redrawing = False
        self.setModel(self._rows)
        self.setItemDelegate(_Cell(self, session, self._rows))
        self.setFlow(QListView.Flow.LeftToRight)
        self.setWrapping(True)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setUniformItemSizes(True)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setMinimumSize(CELL.width() * 4 + 20, CELL.height() + 4)
        self._bar = QScrollBar()
        self.setVerticalScrollBar(self._bar)
        self._bar.actionTriggered.connect(self._on_scrolled)
        session.review.changed.connect(self._refresh)
        session.marks.changed.connect(self._repaint)
        session.thumbnails.arrived.connect(self._repaint)

    def sizeHint(self) -> QSize:
        return self.minimumSize()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        self.scrollTo(self.currentIndex())

    def paintEvent(self, event: QPaintEvent | None) -> None:
        super().paintEvent(event)
        if not self._rows.hits and (viewport := self.viewport()):
            text = FIRST_STEPS if self._review.lists is None else "No hits"
            QPainter(viewport).drawText(viewport.rect(), _CENTRED, text)

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event is not None and event.text().isalpha():
            event.ignore()  # the dock's keys, not a search in the list
        else:
            super().keyPressEvent(event)

    def currentChanged(self, current: QModelIndex, previous: QModelIndex) -> None:
        super().currentChanged(current, previous)
        if current.isValid() and not self._redrawing:
            self._review.select(self._rows.hits[current.row()])

    def _on_scrolled(self, _: int) -> None:
        bar = self._bar
        if bar.sliderPosition() >= bar.maximum() - CELL.height() and not self._review.by_image:
            self._session.searcher.more()

    def _repaint(self) -> None:
        if viewport := self.viewport():
            viewport.update()

    def _refresh(self) -> None:
        self._redrawing = True
        self._rows.show(self._review.rows)
        row, selected = self._review.row, self._review.selected
        shown = row, selected and selected.key
        if shown != self._shown or self.currentIndex().row() != (-1 if row is None else row):
            self._shown = shown
            self.setCurrentIndex(QModelIndex() if row is None else self._rows.index(row))
        self._redrawing = False
        self._repaint()


class _Rows(QAbstractListModel):
    def __init__(self, grid: HitGrid) -> None:
        super().__init__(grid)
        self.hits: Sequence[Hit] = ()

    def show(self, hits: Sequence[Hit]) -> None:
        """Add or remove rows at the end only, so that the view keeps its place."""
        before, root = len(self.hits), QModelIndex()
        if len(hits) > before:
            self.beginInsertRows(root, before, len(hits) - 1)
            self.hits = hits
            self.endInsertRows()
        elif len(hits) < before:
            self.beginRemoveRows(root, len(hits), before - 1)
            self.hits = hits
            self.endRemoveRows()
        self.hits = hits

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.hits)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        text = caption(self.hits[index.row()])
        if role == Qt.ItemDataRole.ToolTipRole:
            return tooltip(text)
        return text if role == Qt.ItemDataRole.AccessibleTextRole else None


def caption(hit: Hit) -> str:
    plane = f" [{', '.join(map(str, hit.plane))}]" if hit.plane else ""
    plane = f" {hit.scene}".rstrip() + plane
    missing = ", ".join(map(str, missing_labels(hit)))
    return f"{hit.path.as_posix()}{plane} · {hit.distance:.3f}" + (
        f" · lacks {missing}" * bool(missing)
    )


class _Cell(QStyledItemDelegate):
    def __init__(self, grid: HitGrid, session: Session, rows: _Rows) -> None:
        super().__init__(grid)
        self._session, self._rows = session, rows

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return CELL

    def paint(self, painter: Any, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        hit, review = self._rows.hits[index.row()], self._session.review
        grade, selected = self._session.marks.grade_of(hit.key), index.row() == review.row
        beyond = review.cutoff is not None and hit.distance > review.cutoff and grade <= 0
        cell = option.rect
        picture = QRect(cell.left() + MARGIN, cell.top() + MARGIN, PICTURE, PICTURE)
        font = QFont(option.font)
        font.setPixelSize(LINE - 2)
        painter.save()
        painter.setFont(font)
        if selected:
            painter.fillRect(cell, _HIGHLIGHT)
        painter.setOpacity(0.35 if beyond or grade < 0 else 1)
        self._paint_picture(painter, picture, hit)
        painter.setOpacity(1)
        if grade:
            _paint_verdict(painter, picture, grade)
        if missing := missing_labels(hit):
            badge = QRect(picture.left(), picture.bottom() - LINE + 1, PICTURE, LINE)
            painter.fillRect(badge, QColor(0, 0, 0, 190))
            painter.setPen(QColor("white"))
            painter.drawText(badge, _CENTRED, f"lacks {', '.join(map(str, missing))}")
        painter.setPen(QColor("white") if selected else option.palette.text().color())
        name = hit.path.stem + "".join(f":{position}" for position in hit.plane)
        for number, text in enumerate((f"{index.row() + 1} · {hit.distance:.3f}", name)):
            line = QRect(cell.left(), picture.bottom() + 2 + number * LINE, cell.width(), LINE)
            short = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, PICTURE)
            painter.drawText(line, _CENTRED, short)
        painter.restore()

    def _paint_picture(self, painter: QPainter, area: QRect, hit: Hit) -> None:
        pixels = self._session.thumbnails.by_key.get(hit.key)
        if pixels is None:
            painter.fillRect(area, QColor(128, 128, 128, 70))
            return
        height, width = pixels.shape[:2]
        data = np.ascontiguousarray(pixels).tobytes()
        image = QImage(data, width, height, 3 * width, QImage.Format.Format_RGB888)
        fitted = QRect(
            area.topLeft(), image.size().scaled(area.size(), Qt.AspectRatioMode.KeepAspectRatio)
        )
        fitted.moveCenter(area.center())
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(fitted, image)


def _paint_verdict(painter: QPainter, area: QRect, grade: float) -> None:
    """A frame and a sign, so that the verdict does not rest on telling red from green."""
    colour = QColor(*(ACCEPTED if grade > 0 else REJECTED))
    sure = abs(grade) == 1
    painter.setPen(QPen(colour, 3, Qt.PenStyle.SolidLine if sure else Qt.PenStyle.DotLine))
    painter.drawRect(area.adjusted(1, 1, -2, -2))
    badge = QRect(area.left(), area.top(), 22 if sure else 30, 20)
    painter.fillRect(badge, colour)
    painter.save()
    font = painter.font()
    font.setPixelSize(16)
    font.setBold(True)
    painter.setFont(font)
    painter.setPen(QColor("white"))
    painter.drawText(badge, _CENTRED, ("✓" if grade > 0 else "✗") + ("" if sure else "?"))
    painter.restore()
