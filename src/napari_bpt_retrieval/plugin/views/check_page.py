"""Step 3: make a frame right, finish it, and train on the finished ones."""

from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.plugin.layers.workspace import TOOL_KEYS, Workspace
from napari_bpt_retrieval.plugin.model import checking, review, tabulation
from napari_bpt_retrieval.plugin.model.sheet import Place
from napari_bpt_retrieval.plugin.model.state import State
from napari_bpt_retrieval.plugin.model.words import format_interval, quantify, title_of
from napari_bpt_retrieval.plugin.views import parts
from napari_bpt_retrieval.plugin.views.parts import Choice, Line, Paragraph, button, row, stack
from napari_bpt_retrieval.plugin.views.table import Table


class CheckPage(QWidget):
    """A click on a finished frame opens it again."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        session, doing, keys = workspace.session, workspace.session.doing, workspace.keys
        self.guide = Paragraph(lines=2)
        self.place = Line()
        self.hint = Paragraph(lines=2)
        tip = "These give the count its error bar."
        self.random_frame = parts.toggle("Random frames", doing(checking.open_place, None), tip)
        self.whole_image = parts.toggle("Whole images", doing(_open_whole), "Counted exactly")
        self.previous_image = button("◀", keys["Shift+K"], "The image before (Shift+K)")
        self.next_image = button("▶", keys["Shift+J"], "The next image (Shift+J)")
        self.tools = {
            tool: parts.toggle(f"{tool.name.title()} ({key})", keys[key], tool.value)
            for tool, key in TOOL_KEYS.items()
        }
        self.brush = button("Brush (P)", keys["P"], "Paint on the selected object, or a new one.")
        tip = "The part that Add, Piece and the brush make"
        self.part = Choice(lambda label: session.do(State.with_checking, part=label), tip)
        self.remove = button("Remove (R)", keys["R"], "Take the selected object away.")
        self.undo = button("Undo (U)", keys["U"], "Take back the last edit, or the last check.")
        self.finish = parts.leading(button("All right (Y)", keys["Y"], "These are all there is."))
        self.estimate = Paragraph(lines=2)
        self.training = Line()
        self._places = list[Place]()
        self.finished = Table(lambda place: session.do(checking.open_place, self._places[place]))
        self.uncheck = button("Uncheck", doing(_uncheck), "Let the search decide here again.")
        self.train = parts.leading(button("Train", doing(_train), "Train a network on the checks."))
        where = row(self.random_frame, self.whole_image, self.previous_image, self.next_image)
        tools = self.place, parts.grid([*self.tools.values(), self.brush], 3), self.part, self.hint
        ends = row(self.remove, self.undo, self.finish, stretch=self.finish), self.estimate
        last = row(self.uncheck, self.training, self.train, stretch=self.training)
        stack(self, self.guide, where, *tools, *ends, self.finished, last, stretch=self.finished)

    def refresh(self, state: State) -> None:
        own, sheet = state.checking, state.checking.open_sheet
        finished = checking.list_finished(state)
        self._places, place = list(finished), _find_finished_place(state)
        rows = [(title_of(p), sum(len(c.marks) for c in checks)) for p, checks in finished.items()]
        self.finished.show_rows(["finished", "objects"], rows)
        self.finished.show_current(self._places.index(place) if place else None)
        self.guide.setText(_say_next_step(state))
        count = quantify(sum(map(sheet.holds, own.objects)), "object") if sheet else ""
        self.place.say(f"{count} in {title_of(sheet.place)}" if sheet else "")
        self.whole_image.setChecked(sheet.is_whole if sheet else isinstance(own.place, tuple))
        self.random_frame.setChecked(not self.whole_image.isChecked())
        for tool, widget in self.tools.items():
            widget.setChecked(tool is own.tool)
        self.hint.setText("Outlining…" if "mend" in state.orders else own.tool.value)
        names = {n: f"Only {state.current.settings.part_name(n)}" for n in state.current.labels}
        self.part.offer({None: "Whole objects, with all their parts", **names}, own.part)
        self.part.setVisible(len(names) > 1)
        parts.enable(sheet is not None, self.finish, self.brush, *self.tools.values())
        self.remove.setEnabled(own.selected is not None)
        self.uncheck.setEnabled(place is not None)
        self.estimate.setText(_describe_estimate(state))
        is_training = "train" in state.orders
        self.train.setText("Stop" if is_training else "Train")
        self.train.setEnabled(is_training or checking.can_train(state))
        lacking = checking.count_lacking_objects(state)
        waiting = f"Train after {lacking} more objects" * (lacking > 0)
        self.training.say(state.training if is_training else waiting)


def _find_finished_place(state: State) -> Place | None:
    """The sheet's entry in the list, if it has one."""
    sheet, finished = state.checking.sheet, checking.list_finished(state).items()
    return next((p for p, own in finished if sheet and own[0].frame == sheet.frames[0]), None)


def _open_whole(state: State) -> State:
    return checking.open_place(state, state.view.image or review.find_image_beside(state, 1))


def _uncheck(state: State) -> State:
    return checking.withdraw(state, place) if (place := _find_finished_place(state)) else state


def _train(state: State) -> State:
    return state.cancel("train") if "train" in state.orders else checking.train(state)


def _say_next_step(state: State) -> str:
    own, sheet = state.checking, state.checking.open_sheet
    if own.is_stuck:
        done = "Everything is checked. Go on to Result."
        return "This cannot be opened. Choose another." if own.place else done
    if sheet is None:
        return "Learning, and opening what comes next…"
    if sheet.is_whole:
        return "Give every object in this image a right outline, and then press Y."
    return "Give every object whose middle is in the yellow frame an outline, then press Y."


def _describe_estimate(state: State) -> str:
    if (own := tabulation.estimate_of(state)) is None:
        return "Estimating…" * bool(state.pending & {"search", "estimates"})
    if not format_interval(own):
        return f"An error bar needs {quantify(own['more_frames'] or 1, 'more random frame')}."
    more = f" {quantify(own['more_frames'], 'more frame')} would halve that range."
    return f"Truly there: {format_interval(own)}." + more * bool(own["more_frames"])
