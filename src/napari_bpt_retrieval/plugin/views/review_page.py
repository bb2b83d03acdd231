"""Step 2: a gallery of questions or of the ranked hits, and the verdicts on them."""

import math
from functools import partial
from typing import Any

from qtpy.QtCore import QModelIndex, QRect, QSize, Qt
from qtpy.QtGui import QColor, QImage, QKeyEvent, QPainter, QPen, QResizeEvent
from qtpy.QtWidgets import QListWidget, QScrollBar, QStyle, QStyledItemDelegate, QToolTip, QWidget

from napari_bpt_retrieval import Hit, Mark
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model import gallery, mending, review, searching
from napari_bpt_retrieval.plugin.model.outlining import ACCEPTED, REJECTED
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State, Step
from napari_bpt_retrieval.plugin.views import parts
from napari_bpt_retrieval.plugin.views.charts import WhyBars
from napari_bpt_retrieval.plugin.views.parts import Choice, Line, Paragraph, button, row, stack
from napari_bpt_retrieval.plugin.views.settings_panel import SettingsPanel

_ENOUGH_ANSWERS = 18  # two pages; checked frames teach more than further answers do
PICTURE, MARGIN, LINE = 98, 3, 14
CELL = QSize(PICTURE + 2 * MARGIN, PICTURE + 2 * MARGIN)
_CHOSEN, _WRONG_OUTLINE = (60, 120, 220), (235, 150, 20)
_CENTRED = Qt.AlignmentFlag.AlignCenter


class ReviewPage(QWidget):
    """With the settings unfolded, it keeps only the grid and the bars, which show their effect."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, session = workspace, workspace.session
        doing, keys = session.doing, workspace.keys
        self.guide, self.settings = Paragraph(lines=2), SettingsPanel(session)
        self.grid, self.caption, self.why = HitGrid(session), Line(), WhyBars()
        go_to = partial(doing, review.go_to)
        self.questions = parts.toggle("Questions", go_to(Step.QUESTIONS), "These teach most.")
        self.ranked = parts.toggle("Ranked", go_to(Step.RANKING), "The hits, best first")
        self.class_filter = Choice(doing(gallery.keep_to), "List only the hits of one class.")
        tip = "List only each image's best hit."
        self.best_per_image = parts.switch("Best per image", doing(gallery.set_best_per_image), tip)
        tip = "Show all that is found in the hit's image (I)."
        self.all_in_image = parts.switch("All in image", doing(review.set_all_in_image), tip)
        tip = "From now on, search only the images in which something is found."
        self.narrowed = parts.switch("Within these", doing(searching.keep_to_found_images), tip)
        self.accept_rest = button("Rest is right (Y)", keys["Y"], "Accept the open questions.")
        self.more = button("More", doing(review.more), "Load more hits.")
        self.refine = button("Refine", doing(gallery.refine), "Rank as your marks have taught.")
        self.accept = button("Accept (A)", keys["A"], "It is this class, with a good mask.")
        self.reject = button("Reject (R)", keys["R"], "It is none of the classes.")
        self.outline = button("Outline (W)", keys["W"], "The right thing, with a wrong outline")
        self.other = button("▾", self._offer_others, "Another class, and other verdicts")
        self.undo = button("Undo", keys["U"], "Take back the last verdict (U).")
        views = row(self.questions, self.ranked, self.class_filter, stretch=self.class_filter)
        told = row(self.caption, self.accept_rest, self.more, self.refine, stretch=self.caption)
        verdicts = row(self.accept, self.reject, self.outline, self.other, self.undo)
        self._switches = row(self.best_per_image, self.all_in_image, self.narrowed)
        self._folding = self.guide, views, told, verdicts
        top = self.guide, views, self.settings, self._switches
        layout = stack(self, *top, self.grid, self.why, told, verdicts, stretch=self.grid)
        layout.setStretchFactor(self.settings, 3)

    def refresh(self, state: State) -> None:
        is_ranked, is_folded = state.step is Step.RANKING, self.settings.isHidden()
        parts.reveal(is_folded, *self._folding)
        parts.reveal(is_ranked and is_folded, self._switches, self.more, self.refine)
        self.why.setVisible(is_ranked)
        self.accept_rest.setVisible(not is_ranked)
        for part in (self.grid, self.settings, self.why) if is_ranked else (self.grid,):
            part.refresh(state)
        self.guide.setText(_say_next_step(state))
        self.questions.setChecked(not is_ranked)
        self.ranked.setChecked(is_ranked)
        names = {each.name: each.name for each in state.spec.searched}
        self.class_filter.offer({None: "All classes"} | names, state.class_filter)
        self.best_per_image.setChecked(state.best_per_image)
        self.all_in_image.setChecked(state.all_in_image)
        self.narrowed.setChecked(state.spec.within is not None)
        self.more.setEnabled(state.ranking.has_more)
        self.refine.setEnabled(gallery.is_behind(state))
        hits = state.chosen
        self.caption.say(f"{len(hits)} hits chosen" if hits[1:] else "".join(map(caption, hits)))
        parts.enable(bool(hits), self.accept, self.reject, self.outline, self.other)
        self.undo.setEnabled(bool(state.history))

    def _offer_others(self) -> None:
        session, keys = self._workspace.session, self._workspace.keys
        classes = session.state.spec.classes
        actions: dict[str, parts.Action] = {
            f"{place + 1}: it is {each.name}": session.doing(mending.give_class, place)
            for place, each in enumerate(classes if classes[1:] else ())
        }
        titles = {"Shift+A": "Likely", "Shift+R": "Unlikely", "J": "Skip", "Shift+E": "Mend it"}
        actions |= {f"{title} ({key})": keys[key] for key, title in titles.items()}
        parts.popup(self.other, actions | {"Remove its mark": session.doing(review.judge, 0)})


def _say_next_step(state: State) -> str:
    if state.step is Step.RANKING:
        return "The best hits come first. Dimmed ones are not counted. Judge any that is wrong."
    if not state.rows:
        is_coming = "questions" in state.pending or state.outcome is None
        return "Choosing questions…" if is_coming else "Nothing more to ask. Go on to Check."
    if sum(mark.is_asked for mark in state.corrections.marks.values()) >= _ENOUGH_ANSWERS:
        return "You have answered enough to go on to Check, which gives the error bar."
    return "Choose the wrong hits and press R, or W for a bad outline. Y accepts the rest."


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
        if hits is not self._shown or rows != self._get_selected_rows():
            if state.row is not None and state.row != self.currentRow():
                self.setCurrentRow(state.row)
            for place in rows ^ self._get_selected_rows():
                if item := self.item(place):
                    item.setSelected(place in rows)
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

    def _get_selected_rows(self) -> set[int]:
        return {index.row() for index in self.selectedIndexes()}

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
    return " · ".join([f"{hit.probability:.0%} likely", title, *_list_missing_parts(hit)])


def _list_missing_parts(hit: Hit) -> list[str]:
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

    def helpEvent(self, event: Any, view: Any, option: Any, index: QModelIndex) -> bool:
        """Make a tooltip only when it is asked for, since the grid may have thousands of hits."""
        hits = self._session.state.rows
        text = parts.tooltip(caption(hits[index.row()])) if 0 <= index.row() < len(hits) else ""
        QToolTip.showText(event.globalPos(), text, view)
        return True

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
        name = [state.corrections.class_of(hit)] * (len(state.spec.classes) > 1)
        if words := name + _list_missing_parts(hit):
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
