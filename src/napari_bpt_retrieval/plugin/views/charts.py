"""The histogram of the hits' distances with its cut-off, and the line of the count settling."""

from itertools import pairwise

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.plugin.model.outlining import ACCEPTED, REJECTED
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.tally import Distances
from napari_bpt_retrieval.plugin.views.parts import HIGHLIGHT, tooltip

BINS, TICK, CAPTION = 48, 6, 12
_HEADROOM = 1.08  # the axis goes this far beyond the last hit, or the cut-off
_GROUND = QColor(128, 128, 128, 40)


class Histogram(QWidget):
    """Bars by class, a tick for each mark, and the cut-off, which follows the mouse."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._span, self._dragging = 1.0, False
        self.setFixedHeight(78)
        self.setCursor(Qt.CursorShape.SizeHorCursor)
        self.setToolTip(
            tooltip(
                "How many hits lie at each distance from the example. Those left of the line are "
                "counted; drag it to move the cut-off. Green ticks are accepted, red ones rejected."
            )
        )
        for signal in (session.tally.changed, session.searcher.changed):
            signal.connect(self._refresh)

    def x_of(self, distance: float) -> float:
        return distance / self._span * self.width()

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        self._dragging = True
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        if event is not None and self._dragging:
            share = min(max(event.pos().x() / self.width(), 0), 1)
            self._session.searcher.set_cutoff(round(share * self._span, 3))

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        self._dragging = False

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter, distances = QPainter(self), self._session.tally.distances
        floor = self.height() - CAPTION - 2 * TICK - 1
        painter.fillRect(QRectF(0, 0, self.width(), self.height() - CAPTION), _GROUND)
        font = painter.font()
        font.setPixelSize(CAPTION - 2)
        painter.setFont(font)
        caption = QRectF(0, self.height() - CAPTION, self.width(), CAPTION)
        painter.drawText(caption, Qt.AlignmentFlag.AlignLeft, "like the example")
        painter.drawText(caption, Qt.AlignmentFlag.AlignRight, "unlike it")
        if distances is None:
            return
        self._paint_bars(painter, distances, floor)
        for row, (marked, colour) in enumerate(
            ((distances.accepted, ACCEPTED), (distances.rejected, REJECTED))
        ):
            for x in {round(min(self.x_of(each), self.width() - 2)) for each in marked}:
                painter.fillRect(QRectF(x, floor + 1 + row * TICK, 2, TICK), QColor(*colour))
        cutoffs = self._cutoffs()
        for name, cutoff in cutoffs.items():
            shared = len(set(cutoffs.values())) == 1
            own = QColor(*self._session.classes.named(name).colour)
            painter.setPen(QPen(self.palette().text().color() if shared else own, 2))
            line = self.x_of(cutoff)
            painter.drawLine(QPointF(line, 0), QPointF(line, self.height() - CAPTION))

    def _paint_bars(self, painter: QPainter, distances: Distances, floor: int) -> None:
        counts = {
            name: np.histogram(values, BINS, (0, self._span))[0]
            for name, values in distances.by_class.items()
        }
        totals, cutoffs, width = (
            sum(counts.values(), np.zeros(BINS)),
            self._cutoffs(),
            self.width() / BINS,
        )
        # By the square root, so that a few hits still show beside thousands.
        heights = (floor - 2) * np.sqrt(totals / max(totals.max(), 1))
        for place in np.flatnonzero(totals).tolist():
            top = float(floor)
            for name, own in counts.items():
                height = heights[place] * own[place] / totals[place]
                is_counted = (place + 0.5) / BINS * self._span <= cutoffs.get(name, 0)
                colour = QColor(
                    *self._session.classes.named(name).colour, 255 if is_counted else 80
                )
                top -= height
                painter.fillRect(QRectF(place * width, top, width - 1, height), colour)

    def _cutoffs(self) -> dict[str, float]:
        results, chosen = self._session.review.results, self._session.searcher.cutoff
        suggested = {} if results is None else results.suggested_cutoffs
        return {name: each if chosen is None else chosen for name, each in suggested.items()}

    def _refresh(self) -> None:
        distances = self._session.tally.distances
        if distances and not self._dragging:
            farthest = [max(values) for values in distances.by_class.values()]
            self._span = _HEADROOM * max([*farthest, *self._cutoffs().values()], default=0) or 1.0
        self.update()


class Settling(QWidget):
    """The count against the number of marks. When the line runs flat, the review is done."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._tally = session.tally
        self.setFixedSize(96, 32)
        self.setToolTip(tooltip("The count after each mark. Stop when the line runs flat."))
        self._tally.counted.connect(self._refresh)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter = QPainter(self)
        painter.fillRect(self.rect(), _GROUND)
        if not self._tally.history:
            return
        marks, counts = np.array(sorted(self._tally.history.items()), float).T
        xs = 3 + (self.width() - 6) * (marks - marks[0]) / max(marks[-1] - marks[0], 10)
        ys = self.height() - 3 - (self.height() - 6) * counts / max(counts.max(), 1)
        points = [QPointF(x, y) for x, y in zip(xs.tolist(), ys.tolist(), strict=True)]
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor(*HIGHLIGHT).lighter(130), 2))
        for start, end in pairwise(points):
            painter.drawLine(start, end)
        painter.drawEllipse(points[-1], 1.5, 1.5)

    def _refresh(self) -> None:
        self.update()
