"""The thumbnail grid: each hit's outline, rank, distance, file, verdict and missing parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QAbstractListModel, QModelIndex, QRect, QSize, Qt
from qtpy.QtGui import QColor, QFont, QImage, QKeyEvent, QPainter, QPaintEvent, QPen, QResizeEvent
from qtpy.QtWidgets import QListView, QScrollBar, QStyledItemDelegate, QStyleOptionViewItem

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.plugin.model.outlining import ACCEPTED, REJECTED
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.parts import HIGHLIGHT, tooltip

PICTURE, MARGIN, LINE = 70, 3, 12
CELL = QSize(PICTURE + 2 * MARGIN, PICTURE + 2 * MARGIN + 2 * LINE)
_CENTRED = Qt.AlignmentFlag.AlignCenter


def missing_labels(hit: Hit) -> list[int]:
    return sorted({region.label for region in hit.regions if region.missing})


class HitGrid(QListView):
    """Shows the review's rows at one step, and is empty at the others."""

    def __init__(self, session: Session, step: Step) -> None:
        super().__init__()
        self._review, self._step = session.review, step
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
            QPainter(viewport).drawText(viewport.rect(), _CENTRED, "No hits")

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event is not None and event.text().isalnum():
            event.ignore()  # the dock's keys, not a search in the list
        else:
            super().keyPressEvent(event)

    def currentChanged(self, current: QModelIndex, previous: QModelIndex) -> None:
        super().currentChanged(current, previous)
        if current.isValid() and not self._redrawing:
            self._review.select(self._rows.hits[current.row()])

    def _on_scrolled(self, _: int) -> None:
        bar = self._bar
        if bar.sliderPosition() >= bar.maximum() - CELL.height() and self._step is Step.RANKING:
            self._review.ranking.more()

    def _repaint(self) -> None:
        if viewport := self.viewport():
            viewport.update()

    def _refresh(self) -> None:
        self._redrawing = True
        is_shown, selected = self._review.step is self._step, self._review.selected
        self._rows.show(self._review.rows if is_shown else ())
        row = self._review.row if is_shown else None
        shown = row, selected and selected.key
        if shown != self._shown or self.currentIndex().row() != (-1 if row is None else row):
            self._shown = shown
            self.setCurrentIndex(QModelIndex() if row is None else self._rows.index(row))
        self._redrawing = False
        self._repaint()


class _Rows(QAbstractListModel):
    """The hits as Qt's views want them."""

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


def image_title(hit: Hit) -> str:
    plane = f"[{', '.join(map(str, hit.plane))}]" if hit.plane else ""
    return " ".join(filter(None, (hit.path.as_posix(), hit.scene, plane)))


def caption(hit: Hit) -> str:
    missing = ", ".join(map(str, missing_labels(hit)))
    return f"{image_title(hit)} · {hit.distance:.3f}" + f" · lacks {missing}" * bool(missing)


class _Cell(QStyledItemDelegate):
    """Paints one hit."""

    def __init__(self, grid: HitGrid, session: Session, rows: _Rows) -> None:
        super().__init__(grid)
        self._session, self._rows = session, rows

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return CELL

    def paint(self, painter: Any, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        hit, review = self._rows.hits[index.row()], self._session.review
        grade, selected = self._session.marks.grade_of(hit.key), hit is review.selected
        beyond = grade <= 0 and not hit.is_example and hit.distance > review.cutoff_for(hit)
        cell = option.rect
        picture = QRect(cell.left() + MARGIN, cell.top() + MARGIN, PICTURE, PICTURE)
        font = QFont(option.font)
        font.setPixelSize(LINE - 2)
        painter.save()
        painter.setFont(font)
        if selected:
            painter.fillRect(cell, QColor(*HIGHLIGHT))
        painter.setOpacity(0.45 if beyond or grade < 0 else 1)
        paint_thumbnail(painter, picture, self._session.thumbnails.of(hit))
        painter.setOpacity(1)
        if grade:
            paint_verdict(painter, picture, grade)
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


def paint_thumbnail(painter: QPainter, area: QRect, pixels: NDArray[np.uint8] | None) -> None:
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


def paint_verdict(painter: QPainter, area: QRect, grade: float) -> None:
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
