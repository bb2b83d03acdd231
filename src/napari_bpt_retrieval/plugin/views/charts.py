"""A histogram with lines that the mouse can drag, and the bars that explain a distance."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.images import Colour
from napari_bpt_retrieval.plugin.model.state import State
from napari_bpt_retrieval.plugin.views.parts import tooltip

BINS, TICK, CAPTION = 48, 5, 12
COLUMNS, ROWS, LINE = 2, 3, 13  # of the bars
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


class WhyBars(QWidget):
    """A bar for each of the largest terms, in its regions' colours. Short is good."""

    def __init__(self) -> None:
        super().__init__()
        #: For each term, largest first: what each region adds, with the region's colour.
        self.terms: dict[str, list[tuple[Colour, float]]] = {}
        self._scale = 1.0
        self.setFixedHeight(ROWS * LINE)

    def refresh(self, state: State) -> None:
        hit = state.view.selected
        descriptors = state.outcome.results.method.descriptors if state.outcome else ()
        colours = state.palette(hit.class_name if hit else None)
        titles, terms = {each.name: each.label for each in descriptors}, defaultdict(list)
        for region in hit.regions if hit else ():
            colour = colours.get(region.label, state.current.colour)
            for name, value in region.terms.items():
                terms[titles.get(name, name).lower()].append((colour, value))
        totals = {name: sum(value for _, value in parts) for name, parts in terms.items()}
        self.terms = {name: terms[name] for name in sorted(terms, key=lambda name: -totals[name])}
        # One scale for all hits, so that a good match has short bars.
        self._scale = max(1e-6, 0.0, *totals.values(), *(each.distance / 3 for each in state.rows))
        lines = [f"{name}: {totals[name]:.3f}" for name in self.terms if totals[name]]
        self.setToolTip(tooltip("\n".join(["What adds to the distance; less is better.", *lines])))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        shown = list(self.terms.items())[: COLUMNS * ROWS]
        painter = QPainter(self)
        font = painter.font()
        font.setPixelSize(LINE - 3)
        painter.setFont(font)
        width = self.width() / COLUMNS
        titles = 6 + max(map(painter.fontMetrics().horizontalAdvance, self.terms), default=0)
        for number, (name, parts) in enumerate(shown):
            column, row = divmod(number, ROWS)
            painter.drawText(QPointF(column * width, (row + 1) * LINE - 3), name)
            bar = QRectF(column * width + titles, row * LINE + 3, width - titles - 6, LINE - 6)
            painter.fillRect(bar, QColor(128, 128, 128, 80))
            full = bar.width()
            for colour, value in parts:
                bar.setWidth(full * max(value, 0) / self._scale)
                painter.fillRect(bar, QColor(*colour))
                bar.moveLeft(bar.right())
