"""What shows at every step: the steps, the classes, the count and the messages."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtGui import QContextMenuEvent, QMouseEvent
from qtpy.QtWidgets import QFrame, QPushButton, QSizePolicy, QWidget

from napari_bpt_retrieval.frontend import MOST_CLASSES
from napari_bpt_retrieval.plugin.layers.workspace import CLASS_KEYS, Workspace
from napari_bpt_retrieval.plugin.model import archive, examples, mending, review, searching
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import Notice, State, Step
from napari_bpt_retrieval.plugin.model.words import quantify
from napari_bpt_retrieval.plugin.views import dialogs, parts
from napari_bpt_retrieval.plugin.views.parts import Line, Paragraph, button, row, stack, toggle
from napari_bpt_retrieval.plugin.views.settings_panel import SettingsPanel

_CLASS_COLUMNS, _CLASS_ROWS, _CLASS_HEIGHT = 2, 3, 20
_NOTICE_LINES = 3
_NOTICE_STYLE = (
    "NoticeBar {{ background: rgba({0}, 50); border-left: 3px solid rgb({0}); }}"
    "QLabel, QScrollArea, QScrollArea > QWidget {{ background: none; padding: 0; margin: 0; }}"
)


class StepBar(QWidget):
    """Turns the dock's pages. The settings unfold above the ranked hits."""

    def __init__(self, workspace: Workspace, settings: SettingsPanel) -> None:
        super().__init__()
        self._session = session = workspace.session
        self._settings, self._before_settings = settings, Step.EXAMPLE
        self._review_view, go_to = Step.QUESTIONS, partial(session.doing, review.go_to)
        self.example = toggle("Example", go_to(Step.EXAMPLE), "Step 1: show what to find.")
        self.review = toggle("Review", self._to_review, "Step 2: judge some hits.")
        self.check = toggle("Check", go_to(Step.CHECK), "Step 3: make some frames right.")
        self.result = toggle("Result", go_to(Step.RESULT), "Step 4: tables and export.")
        self.settings = toggle("⚙", self._fold, "Weights, layout, cut-off, channels and the index")
        actions = {
            "New job": workspace.new_job,
            "Add an example in this image": workspace.new.add_example_on_hit,
            "Use this hit as the query": workspace.new.from_hit,
            "Clear all marks": session.doing(review.clear_marks),
            "Save search…": self._save,
            "Open search…": lambda: self._open(session.state.library.folder),
            "Open an automatic copy…": lambda: self._open(archive.autosave_folder()),
            "Delete automatic copies…": session.doing(archive.offer_to_delete_autosaves),
        }
        self.others = parts.menu_button("⋯", actions, "Save, open and more")
        steps = row(self.example, self.review, self.check, self.result)
        stack(self, row(steps, self.settings, self.others, stretch=steps))

    def open_settings(self, title: str | None = None) -> None:
        if self._settings.isHidden():
            self._before_settings = self._session.state.step
        self._settings.open_at(title)

    def refresh(self, state: State) -> None:
        if state.step is not Step.RANKING:
            self._settings.hide()
        is_tuning = not self._settings.isHidden()
        if state.step.is_review and not is_tuning:
            self._review_view = state.step
        self.example.setChecked(state.step is Step.EXAMPLE)
        self.review.setChecked(state.step.is_review and not is_tuning)
        self.check.setChecked(state.step is Step.CHECK)
        self.result.setChecked(state.step is Step.RESULT)
        self.settings.setChecked(is_tuning)
        parts.enable(state.outcome is not None, self.review, self.check, self.result)

    def _to_review(self, step: Step | None = None) -> None:
        self._settings.hide()
        self._session.do(review.go_to, step or self._review_view)

    def _fold(self) -> None:
        if self._settings.isHidden():
            self.open_settings()
        else:
            self._to_review(self._before_settings)

    def _save(self) -> None:
        save = self._session.doing(archive.save, overwrite=True)
        dialogs.ask_where_to_save(self, self._session.state.library.folder, save)

    def _open(self, start: Path | None) -> None:
        then = self._session.doing(archive.open_search)
        dialogs.ask_for_path(self, "Open a saved search", start, dialogs.SAVED_SEARCHES, then)


class Tally(QWidget):
    """The classes, in up to three rows, over the count, which ends in dots until it catches up."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.chips = [ClassChip(workspace) for _ in range(MOST_CLASSES)]
        self.classes = parts.scroller(parts.grid(self.chips, _CLASS_COLUMNS))
        self.text = Line()
        self.text.setStyleSheet("font-weight: bold;")
        self.stop = button("Stop", workspace.session.doing(searching.stop), "Stop this search.")
        parts.keep_room(self.stop)
        stack(self, self.classes, row(self.text, self.stop, stretch=self.text))

    def refresh(self, state: State) -> None:
        classes, count, outcome = state.spec.classes, state.count, state.outcome
        for place, chip in enumerate(self.chips):
            chip.setVisible(place < len(classes))
            if place < len(classes):
                chip.refresh(state, place)
        rows = min(_CLASS_ROWS, -(-len(classes) // _CLASS_COLUMNS))
        self.classes.setFixedHeight((_CLASS_HEIGHT + 1) * rows)
        is_busy = state.is_search_wanted or "search" in state.pending
        text = "Searching…" if is_busy or "count" in state.pending else "Nothing is counted yet"
        if count:
            text = f"{len(count.found):,} found in {quantify(count.found.image_count, 'image')}"
            text += " so far" * state.is_indexing + " …" * (not state.is_counted)
        self.text.say(text)
        self.stop.setVisible(is_busy and not (outcome and outcome.spec.basis == state.spec.basis))


class ClassChip(QPushButton):
    """One class, with its key and its count. Its menu renames, recolours or removes it."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.name = self.count = ""
        self._session = workspace.session
        self.setCheckable(True)
        self.setStyleSheet("text-align: left; padding: 0 3px;")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setFixedHeight(_CLASS_HEIGHT)
        self.clicked.connect(lambda *_: workspace.select_class(self.name))

    def refresh(self, state: State, place: int) -> None:
        own, count, metrics = state.spec.classes[place], state.count, self.fontMetrics()
        self.name = own.name
        self.count = f"{count.by_class.get(own.name, 0):,}" if count and own.examples else ""
        key, tail = f"{place + 1}  " * (place < CLASS_KEYS), self.count and f": {self.count}"
        room = max(self.width(), 150) - 36 - metrics.horizontalAdvance(key + tail)
        name = metrics.elidedText(own.name, Qt.TextElideMode.ElideRight, room)
        self.setText(key + name.replace("&", "&&") + tail)
        self.setIcon(parts.swatch(own.colour))
        self.setChecked(own is state.current)
        self.setToolTip(parts.tooltip(f"{own.name}\nRight-click to rename, recolour or remove it."))

    def mouseDoubleClickEvent(self, event: QMouseEvent | None = None) -> None:
        rename = self._session.doing(mending.in_turn, examples.rename_class, self.name)
        dialogs.ask_for_text(self, "The class's name", self.name, rename)

    def contextMenuEvent(self, event: QContextMenuEvent | None) -> None:
        session, name, spec = self._session, self.name, self._session.state.spec
        own = spec.find_class(name)

        def recolour(colour: object) -> None:
            session.do(State.with_class, name, colour=colour)

        actions: dict[str, parts.Action] = {"Rename…": self.mouseDoubleClickEvent}
        actions["Colour…"] = partial(dialogs.ask_for_colour, self, own.colour, recolour)
        if len(spec.classes) > 1:
            remove = session.doing(mending.in_turn, examples.remove_class, name)
            actions["Remove, with its accepted marks"] = remove
        parts.popup(self, actions)


class NoticeBar(QFrame):
    """Shows one message at a time, errors first. It always has its room, so that nothing moves."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._topic = ""
        self._notice: Notice | None = None
        self.text = Paragraph()
        self.offer = button("", lambda: session.do(State.accept, self._topic))
        self.dismiss = button("×", lambda: session.do(State.clear, self._topic), "Dismiss it.")
        text = parts.scroller(self.text)
        text.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        line = row(text, self.offer, self.dismiss, stretch=text)
        stack(self, line).setContentsMargins(4, 1, 2, 1)
        self.setFixedHeight(_NOTICE_LINES * self.fontMetrics().lineSpacing() + 12)
        parts.keep_room(self)

    def refresh(self, state: State) -> None:
        standing = sorted(state.notices.items(), key=lambda each: each[1].is_error)
        self._topic, notice = standing[-1] if standing else ("", None)
        self.setVisible(notice is not None)
        self.dismiss.setText(f"+{len(standing) - 1}" if standing[1:] else "×")
        if notice is not None and notice is not self._notice:
            colour = "230, 50, 50" if notice.is_error else "70, 140, 230"
            self.setStyleSheet(_NOTICE_STYLE.format(colour))
            self.text.setText(notice.text)
            self.offer.setVisible(notice.offer is not None)
            self.offer.setText(notice.offer.label if notice.offer else "")
        self._notice = notice
