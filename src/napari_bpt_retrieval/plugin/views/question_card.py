"""The question that is being asked, with its picture."""

from qtpy.QtCore import QRect, Qt
from qtpy.QtGui import QColor, QFont, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.hit_grid import image_title, paint_thumbnail, paint_verdict
from napari_bpt_retrieval.plugin.views.parts import HIGHLIGHT

LEAST_SIDE, LONGEST_SIDE = 104, 170


class QuestionCard(QWidget):
    """It paints itself, so that no text can move the buttons under it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.setMinimumHeight(LEAST_SIDE)
        for signal in (session.review.changed, session.marks.changed, session.thumbnails.arrived):
            signal.connect(self._refresh)

    def lines(self) -> list[str]:
        """The question, and what there is to know of it."""
        review, marks = self._session.review, self._session.marks
        if (hit := review.selected) is None:
            if review.questions.busy or self._session.searcher.busy:
                return ["Choosing questions…"]
            return ["There is nothing more to ask.", "Check By image, or go on to Result."]
        others = ["For another class, press its number."] * (len(self._session.classes) > 1)
        return [
            f"Is this one “{marks.class_of(hit)}”?",
            f"{hit.probability:.0%} likely, in {image_title(hit)}",
            f"{counted(len(marks), 'mark')} so far.",
            *others,
        ]

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter, area, review = QPainter(self), self.rect(), self._session.review
        painter.fillRect(area, QColor(*HIGHLIGHT, 28))
        if hit := review.selected:
            side = min(area.height(), LONGEST_SIDE)
            picture = QRect(0, 0, side, side)
            paint_thumbnail(painter, picture, self._session.thumbnails.of(hit))
            if review.grade:
                paint_verdict(painter, picture, review.grade)
            area.setLeft(side)
        area.adjust(8, 4, -4, 0)
        for number, line in enumerate(self.lines()):
            font = QFont(self.font())
            font.setBold(number == 0)
            painter.setFont(font)
            line = painter.fontMetrics().elidedText(
                line, Qt.TextElideMode.ElideMiddle, 2 * area.width()
            )
            area.setTop(painter.drawText(area, Qt.TextFlag.TextWordWrap, line).bottom() + 5)

    def _refresh(self) -> None:
        self.setAccessibleName(self.lines()[0])
        self.update()
