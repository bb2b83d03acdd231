"""A histogram with lines that the mouse can drag."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.images import Colour
from napari_bpt_retrieval.plugin.views.parts import tooltip

BINS, TICK, CAPTION = 48, 5, 12
_GROUND = QColor(128, 128, 128, 40)


class Series(NamedTuple):
    """One class's values. Those outside the range that `counts` are pale."""

    colour: Colour
    values: Sequence[float]
    counts: tuple[float, float] = (-np.inf, np.inf)


class Histogram(QWidget):
    """Bars by class, with a line at each end of a class's range, and rows of ticks below."""

    def __init__(self, on_drag: Callable[[float], object], tip: str) -> None:
        super().__init__()
        self._on_drag, self._span, self._captions = on_drag, (0.0, 1.0), ("", "")
        self._series: Sequence[Series] = ()
        self._ticks: Mapping[Colour, Sequence[float]] = {}
        self._dragged: float | None = None
        self.setFixedHeight(70)
        self.setCursor(Qt.CursorShape.SizeHorCursor)
        self.setToolTip(tooltip(tip))

    def show_values(
        self,
        series: Sequence[Series],
        span: tuple[float, float],
        captions: tuple[str, str],
        ticks: Mapping[Colour, Sequence[float]] | None = None,
    ) -> None:
        self._series, self._ticks = series, ticks or {}
        if self._dragged is None:  # the axis holds still under the mouse
            self._span, self._captions = span, captions
        self.update()

    def x_of(self, value: float) -> float:
        return (value - self._span[0]) / (self._span[1] - self._span[0]) * self.width()

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        if event is not None:
            self._dragged = float(np.interp(event.pos().x(), (0, self.width()), self._span))
            self._on_drag(self._dragged)
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        self._dragged = None

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter, ground = QPainter(self), self.height() - CAPTION
        floor = ground - len(self._ticks) * TICK
        painter.fillRect(QRectF(0, 0, self.width(), ground), _GROUND)
        font = painter.font()
        font.setPixelSize(CAPTION - 2)
        painter.setFont(font)
        caption = QRectF(0, ground, self.width(), CAPTION)
        painter.drawText(caption, Qt.AlignmentFlag.AlignLeft, self._captions[0])
        painter.drawText(caption, Qt.AlignmentFlag.AlignRight, self._captions[1])
        self._paint_bars(painter, floor - 1)
        for row, (colour, values) in enumerate(self._ticks.items()):
            for x in {round(min(self.x_of(each), self.width() - 2)) for each in values}:
                painter.fillRect(QRectF(x, floor + row * TICK, 2, TICK), QColor(*colour))
        is_shared = len({each.counts for each in self._series}) == 1
        for each in self._series:
            pen = self.palette().text().color() if is_shared else QColor(*each.colour)
            painter.setPen(QPen(pen, 2))
            for end in filter(np.isfinite, each.counts):
                painter.drawLine(QPointF(self.x_of(end), 0), QPointF(self.x_of(end), ground))

    def _paint_bars(self, painter: QPainter, floor: int) -> None:
        counts = [np.histogram(each.values, BINS, self._span)[0] for each in self._series]
        totals, width = sum(counts, np.zeros(BINS)), self.width() / BINS
        # By the square root, so that a few objects still show beside thousands.
        heights = (floor - 2) * np.sqrt(totals / max(totals.max(), 1))
        for place in np.flatnonzero(totals).tolist():
            top, middle = float(floor), np.interp(place + 0.5, (0, BINS), self._span)
            for each, own in zip(self._series, counts, strict=True):
                height = heights[place] * own[place] / totals[place]
                top -= height
                opacity = 255 if each.counts[0] <= middle <= each.counts[1] else 80
                painter.fillRect(
                    QRectF(place * width, top, width - 1, height), QColor(*each.colour, opacity)
                )
