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
        self._columns: list[str] = []
        session.review.moved.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        review, hit = self._session.review, self._session.review.selected
        descriptors = review.lists.results.method.descriptors if review.lists else ()
        titles = {each.name: each.label for each in descriptors}
        # The columns are the terms of all listed hits, so that they stay put from hit to hit.
        regions = [region for each in (*review.rows, *review.on_show) for region in each.regions]
        used = {name for region in regions for name, value in region.terms.items() if value > 0}
        order = [*titles, *sorted(used - titles.keys())]
        self._columns = [titles.get(name, name) for name in order if name in used]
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
        names = self._columns
        if not (names and self.rows):
            return
        lists, colours = self._session.review.lists, self._session.query.colours
        # One scale for all hits, so that a good match has short bars.
        longest = max(value for _, terms in self.rows for value in terms.values())
        scale = max(longest, lists.reach / 2 / len(self.rows) if lists else 0) or 1
        painter = QPainter(self)
        font = painter.font()
        font.setPixelSize(HEADER - 4)
        painter.setFont(font)
        width = self.width() / len(names)
        room = int(width) - 2
        for column, name in enumerate(names):
            title = name.lower().replace("layout ", "rel. ")
            title = painter.fontMetrics().elidedText(title, Qt.TextElideMode.ElideRight, room)
            painter.drawText(QRectF(column * width, 0, width, HEADER), title)
            for number, (label, terms) in enumerate(self.rows):
                bar = QRectF(column * width, HEADER + number * BAR, width - 4, BAR - 2)
                painter.fillRect(bar, QColor(128, 128, 128, 80))
                bar.setWidth(bar.width() * terms.get(name, 0) / scale)
                painter.fillRect(bar, QColor(*(colours.get(label) or label_colour(label))))
