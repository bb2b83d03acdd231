"""Step 3: make a frame right, finish it, and train on the finished ones."""

from collections.abc import Sequence
from functools import partial

from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.plugin.layers.workspace import TOOL_KEYS, Workspace
from napari_bpt_retrieval.plugin.model.accuracy import is_known, with_interval
from napari_bpt_retrieval.plugin.model.checking import Finished, title_of
from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.trainer import FEWEST_OBJECTS
from napari_bpt_retrieval.plugin.views.parts import (
    Choice,
    Line,
    Paragraph,
    button,
    enable,
    leading,
    row,
    stack,
    toggle,
)
from napari_bpt_retrieval.plugin.views.table import Table


class CheckPage(QWidget):
    """A click on a finished frame opens it again."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        checking, keys = session.checking, workspace.keys
        self.guide, self.place, self.hint = Paragraph(lines=2), Line(), Paragraph(lines=2)
        self.random_frame = toggle(
            "Random frames", partial(checking.open, None), "These give the count its error bar."
        )
        self.whole_image = toggle(
            "Whole images", self._to_whole_image, "An image that is checked is counted exactly."
        )
        self.previous_image = button("◀", keys["Shift+K"], "The image before (Shift+K)")
        self.next_image = button("▶", keys["Shift+J"], "The next image (Shift+J)")
        self.tools = {
            tool: toggle(f"{tool.name.title()} ({key})", keys[key], tool.value)
            for tool, key in TOOL_KEYS.items()
        }
        self.brush = button(
            "Brush (P)", keys["P"], "Paint on the selected object, or with none selected a new one."
        )
        self.part = Choice(checking.set_part, "The part that Add, Piece and the brush make")
        self.remove = button("Remove (R)", keys["R"], "Take the selected object away.")
        self.undo = button("Undo (U)", keys["U"], "Take back the last edit, or the last check.")
        self.finish = leading(
            button("All right (Y)", keys["Y"], "These objects are right, and are all there is.")
        )
        self.estimate, self.training = Paragraph(lines=2), Line()
        self._listed: Sequence[Finished] = ()
        self.finished = Table(lambda place: checking.open(self._listed[place].place))
        self.uncheck = button("Uncheck", self._uncheck, "Let the search decide here again.")
        self.train = leading(
            button("Train", self._train, "Train a network on what is checked, in the background.")
        )
        tools = [*self.tools.values(), self.brush]
        layout = stack(
            self,
            self.guide,
            row(self.random_frame, self.whole_image, self.previous_image, self.next_image),
            self.place,
            row(*tools[:3]),
            row(*tools[3:]),
            self.part,
            self.hint,
            row(self.remove, self.undo, self.finish, stretch=self.finish),
            self.estimate,
            self.finished,
            row(self.uncheck, self.training, self.train, stretch=self.training),
        )
        layout.setStretchFactor(self.finished, 1)
        for part in (checking, session.mending, session.accuracy, session.trainer, session.classes):
            part.changed.connect(self._refresh)

    def _to_whole_image(self) -> None:
        review = self._session.review
        image = review.stack.image if review.stack else review.image
        self._session.checking.open(image or review.image_beside(1))

    def _uncheck(self) -> None:
        if (place := self._place_in_list()) is not None:
            self._session.checking.withdraw(self._listed[place])

    def _train(self) -> None:
        trainer = self._session.trainer
        (trainer.stop if trainer.busy else trainer.train)()

    def _place_in_list(self) -> int | None:
        sheet, firsts = self._session.checking.sheet, [e.checks[0].frame for e in self._listed]
        return firsts.index(sheet.frames[0]) if sheet and sheet.frames[0] in firsts else None

    def _refresh(self) -> None:
        session, checking, trainer = self._session, self._session.checking, self._session.trainer
        if session.review.step is not Step.CHECK:
            return
        sheet, self._listed = checking.sheet, checking.finished
        self.finished.show_rows(
            ["finished", "objects"],
            [(each.title, sum(len(c.marks) for c in each.checks)) for each in self._listed],
        )
        self.finished.show_current(self._place_in_list())
        self.guide.setText(self._next_step())
        count = sum(map(sheet.holds, sheet.objects)) if sheet else 0
        where = title_of(checking.place) if checking.place else ""
        self.place.say(f"{counted(count, 'object')} in {where}" if sheet else "")
        self.whole_image.setChecked(sheet.is_whole if sheet else isinstance(checking.place, tuple))
        self.random_frame.setChecked(not self.whole_image.isChecked())
        for tool, widget in self.tools.items():
            widget.setChecked(tool is session.mending.tool)
        self.hint.setText(session.mending.tool.value)
        parts = {
            label: f"Only {session.tuning.settings.part_name(label)}"
            for label in session.query.colours
        }
        self.part.offer({None: "Whole objects, with all their parts", **parts}, checking.part)
        self.part.setVisible(len(parts) > 1)
        enable(sheet is not None, self.finish, self.brush, *self.tools.values())
        self.remove.setEnabled(checking.selected is not None)
        self.uncheck.setEnabled(self._place_in_list() is not None)
        self.estimate.setText(self._estimate())
        self.train.setText("Stop" if trainer.busy else "Train")
        self.train.setEnabled(trainer.busy or trainer.is_offered)
        lacking = FEWEST_OBJECTS - trainer.checked_objects
        self.training.say(trainer.progress or f"Train after {lacking} more objects" * (lacking > 0))

    def _next_step(self) -> str:
        checking = self._session.checking
        if checking.sheet is None and checking.is_stuck:
            done = "Everything is checked. Go on to Result."
            return "This cannot be opened. Choose another." if checking.place else done
        if checking.sheet is None:
            return "Learning, and opening what comes next…"
        if checking.sheet.is_whole:
            return "Give every object in this image a right outline, and then press Y."
        return "Give every object whose middle is in the yellow frame an outline, then press Y."

    def _estimate(self) -> str:
        accuracy, name = self._session.accuracy, self._session.checking.class_name
        own = next((each for each in accuracy.rows if each["class"] == name), None)
        if own is None:
            return "Estimating…" * accuracy.busy
        if not is_known(own):
            return f"An error bar needs {counted(own['more_frames'] or 1, 'more random frame')}."
        more = f" {counted(own['more_frames'], 'more frame')} would halve that range."
        return f"Truly there: {with_interval(own)}." + more * bool(own["more_frames"])
