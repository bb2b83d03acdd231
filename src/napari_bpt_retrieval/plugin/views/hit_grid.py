"""The gallery: each hit's outline, class, verdict and missing parts."""

import math
from typing import Any

from qtpy.QtCore import QModelIndex, QRect, QSize, Qt
from qtpy.QtGui import QColor, QImage, QKeyEvent, QPainter, QPen, QResizeEvent
from qtpy.QtWidgets import QListWidget, QScrollBar, QStyle, QStyledItemDelegate

from napari_bpt_retrieval import Hit, Mark
from napari_bpt_retrieval.plugin.model import gallery, review
from napari_bpt_retrieval.plugin.model.outlining import ACCEPTED, REJECTED
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State, Step
from napari_bpt_retrieval.plugin.views import parts

PICTURE, MARGIN, LINE = 98, 3, 14
CELL = QSize(PICTURE + 2 * MARGIN, PICTURE + 2 * MARGIN)
_CHOSEN, _WRONG_OUTLINE = (60, 120, 220), (235, 150, 20)
_CENTRED = Qt.AlignmentFlag.AlignCenter


class HitGrid(QListWidget):
    """Shows the state's rows. Ctrl, Shift or a drag chooses several."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._bar, self._is_redrawing = session, QScrollBar(), False
        self._shown: object = None
        self.setItemDelegate(_HitPainter(self, session))
        self.setFlow(QListWidget.Flow.LeftToRight)
        self.setWrapping(True)
        self.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.setUniformItemSizes(True)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setMinimumSize(CELL.width() * 3 + 20, CELL.height() + 4)
        self.setVerticalScrollBar(self._bar)
        self._bar.valueChanged.connect(lambda _: session.scheduler.later(self._on_scrolled))
        self.itemSelectionChanged.connect(self._on_selected)

    def refresh(self, state: State) -> None:
        self._is_redrawing, hits, keys = True, state.rows, {hit.key for hit in state.chosen}
        # Rows come and go at the end only, so that the view keeps its place.
        self.addItems([""] * (len(hits) - self.count()))
        while self.count() > len(hits):
            self.takeItem(len(hits))
        rows = {row for row, hit in enumerate(hits) if hit.key in keys}
        if hits is not self._shown or rows != {index.row() for index in self.selectedIndexes()}:
            if state.row is not None and state.row != self.currentRow():
                self.setCurrentRow(state.row)
            for row, hit in enumerate(hits):
                if item := self.item(row):
                    item.setSelected(row in rows)
                    item.setToolTip(parts.tooltip(caption(hit)))
        self._is_redrawing, self._shown = False, hits
        if viewport := self.viewport():
            viewport.update()

    def sizeHint(self) -> QSize:
        return self.minimumSize()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        self.scrollTo(self.currentIndex())

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event is not None and event.text().isalnum():
            event.ignore()  # the dock's keys, not a search in the list
        else:
            super().keyPressEvent(event)

    def _on_selected(self) -> None:
        rows, hits = [index.row() for index in self.selectedIndexes()], self._session.state.rows
        if rows and not self._is_redrawing:
            current = self.currentRow() if self.currentRow() in rows else rows[-1]
            self._session.do(review.select, hits[current], [hits[row] for row in rows])

    def _on_scrolled(self) -> None:
        columns = max(1, (self.width() - self._bar.width()) // CELL.width())
        self._session.do(State.but, first_row=self._bar.value() // CELL.height() * columns)
        if self._bar.value() >= self._bar.maximum() - CELL.height() > 0:
            self._session.do(review.more)


def caption(hit: Hit) -> str:
    plane = f"[{', '.join(map(str, hit.plane))}]" if hit.plane else ""
    title = " ".join(filter(None, (hit.path.as_posix(), hit.scene, plane)))
    return " · ".join([f"{hit.probability:.0%} likely", title, *_lacking(hit)])


def _lacking(hit: Hit) -> list[str]:
    return [f"lacks {n}" for n in sorted({each.label for each in hit.regions if each.missing})]


def _is_beyond_cutoff(state: State, hit: Hit) -> bool:
    listed, cutoff = state.ranking.results, state.spec.cutoff
    if listed is None or state.step is not Step.RANKING or hit.is_example or hit.is_checked:
        return False
    suggested = listed.suggested_cutoffs.get(hit.class_name, math.inf)
    return hit.distance > (suggested if cutoff is None else cutoff)


class _HitPainter(QStyledItemDelegate):
    """Paints one hit."""

    def __init__(self, grid: HitGrid, session: Session) -> None:
        super().__init__(grid)
        self._session = session

    def sizeHint(self, option: Any, index: QModelIndex) -> QSize:
        return CELL

    def paint(self, painter: Any, option: Any, index: QModelIndex) -> None:
        state, picture = self._session.state, option.rect.adjusted(MARGIN, MARGIN, -MARGIN, -MARGIN)
        if index.row() >= len(state.rows):
            return
        hit = state.rows[index.row()]
        mark = state.corrections.marks.get(hit.key)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, QColor(*_CHOSEN))
        is_dim = mark.grade < 0 if mark else _is_beyond_cutoff(state, hit)
        painter.setOpacity(0.45 if is_dim else 1)
        painter.fillRect(picture, QColor(128, 128, 128, 70))
        if (pixels := state.thumbnails.get(gallery.thumbnail_key(state, hit))) is not None:
            data, side = pixels.tobytes(), len(pixels)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            image = QImage(data, side, side, 3 * side, QImage.Format.Format_RGB888)
            painter.drawImage(picture, image)
        painter.setOpacity(1)
        if mark:
            _paint_verdict(painter, picture, mark)
        words = [state.corrections.class_of(hit)] * (len(state.spec.classes) > 1) + _lacking(hit)
        if words:
            foot = picture.adjusted(0, PICTURE - LINE, 0, 0)
            _paint_badge(painter, foot, QColor(0, 0, 0, 190), ", ".join(words))
        painter.restore()


def _paint_verdict(painter: QPainter, area: QRect, mark: Mark) -> None:
    """A frame and a sign, so that the verdict does not rest on telling red from green."""
    sign, rgb = ("✓", ACCEPTED) if mark.grade > 0 else ("✗", REJECTED)
    sign, rgb = ("~", _WRONG_OUTLINE) if mark.is_outline_wrong else (sign, rgb)
    colour, sure = QColor(*rgb), abs(mark.grade) == 1
    painter.setPen(QPen(colour, 3, Qt.PenStyle.SolidLine if sure else Qt.PenStyle.DotLine))
    painter.drawRect(area.adjusted(1, 1, -2, -2))
    badge = QRect(area.left(), area.top(), 22 if sure else 34, 20)
    _paint_badge(painter, badge, colour, sign + ("" if sure else "?"))


def _paint_badge(painter: QPainter, area: QRect, colour: QColor, text: str) -> None:
    font = painter.font()
    font.setPixelSize(area.height() - 2)
    painter.setFont(font)
    painter.fillRect(area, colour)
    painter.setPen(QColor("white"))
    text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, area.width())
    painter.drawText(area, _CENTRED, text)
