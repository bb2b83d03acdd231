"""The gallery: each hit's outline, class, verdict and missing parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import (
    QAbstractListModel,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QRect,
    QSize,
    Qt,
)
from qtpy.QtGui import QColor, QFont, QImage, QKeyEvent, QPainter, QPaintEvent, QPen, QResizeEvent
from qtpy.QtWidgets import QListView, QScrollBar, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from napari_bpt_retrieval import Hit, Mark
from napari_bpt_retrieval.plugin.model.outlining import ACCEPTED, REJECTED
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.parts import HIGHLIGHT, tooltip

PICTURE, MARGIN, LINE = 98, 3, 14
CELL = QSize(PICTURE + 2 * MARGIN, PICTURE + 2 * MARGIN)
_WRONG_OUTLINE = (235, 150, 20)
_CENTRED = Qt.AlignmentFlag.AlignCenter


def missing_labels(hit: Hit) -> list[int]:
    return sorted({region.label for region in hit.regions if region.missing})


class HitGrid(QListView):
    """Shows the review's rows. Ctrl, Shift or a drag chooses several."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._review = session.review
        self._rows = _Rows(self)
        self._redrawing = False
        self.setModel(self._rows)
        self.setItemDelegate(_Cell(self, session, self._rows))
        self.setFlow(QListView.Flow.LeftToRight)
        self.setWrapping(True)
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setUniformItemSizes(True)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setMinimumSize(CELL.width() * 3 + 20, CELL.height() + 4)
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
        is_empty = not self._rows.hits and self._review.step is Step.RANKING
        if is_empty and (viewport := self.viewport()):
            QPainter(viewport).drawText(viewport.rect(), _CENTRED, "No hits")

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event is not None and event.text().isalnum():
            event.ignore()  # the dock's keys, not a search in the list
        else:
            super().keyPressEvent(event)

    def selectionChanged(self, selected: QItemSelection, deselected: QItemSelection) -> None:
        super().selectionChanged(selected, deselected)
        rows = [index.row() for index in self.selectedIndexes()]
        if rows and not self._redrawing:
            current, hits = self.currentIndex().row(), self._rows.hits
            self._review.select(
                hits[current if current in rows else rows[-1]], [hits[n] for n in rows]
            )

    def _on_scrolled(self, _: int) -> None:
        bar = self._bar
        if (
            bar.sliderPosition() >= bar.maximum() - CELL.height()
            and self._review.step is Step.RANKING
        ):
            self._review.ranking.more()

    def _repaint(self) -> None:
        if viewport := self.viewport():
            viewport.update()

    def _refresh(self) -> None:
        self._redrawing = True
        review, selection = self._review, self.selectionModel()
        self._rows.show(review.rows)
        keys = {hit.key for hit in review.chosen}
        rows = {row for row, hit in enumerate(review.rows) if hit.key in keys}
        if selection and rows != {index.row() for index in self.selectedIndexes()}:
            self.setCurrentIndex(
                QModelIndex() if review.row is None else self._rows.index(review.row)
            )
            selection.clearSelection()
            for row in rows:
                selection.select(self._rows.index(row), QItemSelectionModel.SelectionFlag.Select)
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
    return f"{hit.probability:.0%} likely · {image_title(hit)}" + f" · lacks {missing}" * bool(
        missing
    )


class _Cell(QStyledItemDelegate):
    """Paints one hit."""

    def __init__(self, grid: HitGrid, session: Session, rows: _Rows) -> None:
        super().__init__(grid)
        self._session, self._rows = session, rows

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return CELL

    def paint(self, painter: Any, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        hit, review = self._rows.hits[index.row()], self._session.review
        marks, selected = self._session.marks, option.state & QStyle.StateFlag.State_Selected
        grade, is_ranked = marks.grade_of(hit.key), review.step is Step.RANKING
        is_sure = grade > 0 or hit.is_example or hit.is_checked
        beyond = is_ranked and not is_sure and hit.distance > review.cutoff_for(hit)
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
        if mark := marks.get(hit.key):
            paint_verdict(painter, picture, mark)
        words = [marks.class_of(hit)] * (len(self._session.classes) > 1)
        words += [f"lacks {label}" for label in missing_labels(hit)]
        if words:
            badge = QRect(picture.left(), picture.bottom() - LINE + 1, PICTURE, LINE)
            text = painter.fontMetrics().elidedText(
                ", ".join(words), Qt.TextElideMode.ElideMiddle, PICTURE
            )
            painter.fillRect(badge, QColor(0, 0, 0, 190))
            painter.setPen(QColor("white"))
            painter.drawText(badge, _CENTRED, text)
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


def paint_verdict(painter: QPainter, area: QRect, mark: Mark) -> None:
    """A frame and a sign, so that the verdict does not rest on telling red from green."""
    sign, rgb = ("✓", ACCEPTED) if mark.grade > 0 else ("✗", REJECTED)
    sign, rgb = ("~", _WRONG_OUTLINE) if mark.is_outline_wrong else (sign, rgb)
    colour, sure = QColor(*rgb), abs(mark.grade) == 1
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
    painter.drawText(badge, _CENTRED, sign + ("" if sure else "?"))
    painter.restore()
