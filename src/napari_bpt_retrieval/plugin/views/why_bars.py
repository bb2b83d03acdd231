"""Why the selected hit matched: what each region and descriptor adds to its distance."""

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.engine.export import label_colour
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.parts import tooltip

HEADER, BAR = 13, 8


class WhyBars(QWidget):
    """A column for each term and a row for each region. The shorter a bar, the better the match."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.rows: list[tuple[int, dict[str, float]]] = []
        session.review.moved.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        hit = self._session.review.selected
        titles = {each.name: each.label for each in self._session.library.method.descriptors}
        self.rows = [
            (region.label, {titles.get(name, name): value for name, value in region.terms.items()})
            for region in (hit.regions if hit else ())
        ]
        lines = [
            f"Region {label}: " + ", ".join(f"{name} {v:.3f}" for name, v in terms.items() if v)
            for label, terms in self.rows
        ]
        self.setToolTip(tooltip("\n".join(["What adds to the distance; less is better.", *lines])))
        # The height follows the query, not the hit, so that the grid above stays still.
        self.setFixedHeight(HEADER + BAR * max(1, len(self.rows), len(self._session.query.colours)))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        names = list(dict.fromkeys(n for _, terms in self.rows for n, v in terms.items() if v > 0))
        if not names:
            return
        lists, colours = self._session.review.lists, self._session.query.colours
        # One scale for all hits, so that a good match has short bars.
        longest = max(value for _, terms in self.rows for value in terms.values())
        scale = max(longest, lists.reach / 2 / len(self.rows) if lists else 0)
        painter = QPainter(self)
        font = painter.font()
        font.setPixelSize(HEADER - 4)
        painter.setFont(font)
        width = self.width() / len(names)
        for column, name in enumerate(names):
            title = name.lower().replace("layout ", "rel. ")
            title = painter.fontMetrics().elidedText(title, Qt.TextElideMode.ElideRight, int(width))
            painter.drawText(QRectF(column * width, 0, width, HEADER), title)
            for number, (label, terms) in enumerate(self.rows):
                bar = QRectF(column * width, HEADER + number * BAR, width - 4, BAR - 2)
                painter.fillRect(bar, QColor(128, 128, 128, 80))
                bar.setWidth(bar.width() * terms.get(name, 0) / scale)
                painter.fillRect(bar, QColor(*(colours.get(label) or label_colour(label))))
