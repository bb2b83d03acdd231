"""Why the selected hit is no better: the terms that add most to its distance."""

from collections import defaultdict

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.parts import tooltip

COLUMNS, ROWS, LINE = 2, 3, 13


class WhyBars(QWidget):
    """A bar for each of the largest terms, in its regions' colours. Short is good."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        #: For each term, largest first: what each region's label adds.
        self.terms: dict[str, list[tuple[int, float]]] = {}
        self.setFixedHeight(ROWS * LINE)
        session.review.moved.connect(self._refresh)

    def _refresh(self) -> None:
        review, hit = self._session.review, self._session.review.selected
        if review.step is not Step.RANKING:
            return
        descriptors = review.outcome.collection.method.descriptors if review.outcome else ()
        titles, terms = {each.name: each.label for each in descriptors}, defaultdict(list)
        for region in hit.regions if hit else ():
            for name, value in region.terms.items():
                terms[titles.get(name, name).lower()].append((region.label, value))
        totals = {name: sum(value for _, value in parts) for name, parts in terms.items()}
        self.terms = {name: terms[name] for name in sorted(terms, key=lambda name: -totals[name])}
        lines = [f"{name}: {totals[name]:.3f}" for name in self.terms if totals[name]]
        self.setToolTip(tooltip("\n".join(["What adds to the distance; less is better.", *lines])))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        review, shown = self._session.review, list(self.terms.items())[: COLUMNS * ROWS]
        if not (shown and review.selected):
            return
        # One scale for all hits, so that a good match has short bars.
        longest = sum(value for _, value in shown[0][1])
        scale = max(longest, *(hit.distance / 3 for hit in review.rows), 1e-6)
        painter = QPainter(self)
        font = painter.font()
        font.setPixelSize(LINE - 3)
        painter.setFont(font)
        width = self.width() / COLUMNS
        titles = min(
            0.7 * width, 6 + max(painter.fontMetrics().horizontalAdvance(n) for n in self.terms)
        )
        for number, (name, parts) in enumerate(shown):
            column, row = divmod(number, ROWS)
            painter.drawText(
                QRectF(column * width, row * LINE, titles, LINE), Qt.AlignmentFlag.AlignLeft, name
            )
            bar = QRectF(column * width + titles, row * LINE + 3, width - titles - 6, LINE - 6)
            painter.fillRect(bar, QColor(128, 128, 128, 80))
            full = bar.width()
            for label, value in parts:
                bar.setWidth(full * max(value, 0) / scale)
                colour = self._session.query.colour_of(review.selected.class_name, label)
                painter.fillRect(bar, QColor(*colour))
                bar.moveLeft(bar.right())
