"""The buttons that judge the chosen hits."""

from functools import partial

from qtpy.QtWidgets import QHBoxLayout, QWidget

from napari_bpt_retrieval.plugin.layers.workspace import LIKELY, Workspace
from napari_bpt_retrieval.plugin.views.parts import Action, button, enable, fill, popup


class VerdictBar(QWidget):
    """Each button has a key."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session, keys = workspace.session, workspace.keys
        self.accept = button("Accept (A)", keys["A"], "It is this class, with a good mask.")
        self.reject = button("Reject (R)", keys["R"], "It is none of the classes.")
        self.outline = button(
            "Outline (W)", keys["W"], "It is the right thing, with a wrong outline."
        )
        self.other = button("▾", self._offer_others, "Another class, and other verdicts")
        self.undo = button("Undo", keys["U"], "Take back the last verdict (U).")
        fill(QHBoxLayout(self), self.accept, self.reject, self.outline, self.other, self.undo)
        for signal in (self._session.review.changed, self._session.marks.changed):
            signal.connect(self._refresh)
        self._refresh()

    def _offer_others(self) -> None:
        session, review = self._session, self._session.review
        actions: dict[str, Action] = {
            f"{place + 1}: it is {each.name}": partial(session.give_class, place)
            for place, each in enumerate(session.classes)
            if len(session.classes) > 1
        }
        actions["Likely (Shift+A)"] = partial(review.mark_and_advance, LIKELY)
        actions["Unlikely (Shift+R)"] = partial(review.mark_and_advance, -LIKELY)
        actions["Skip (J)"] = partial(review.step_hit, 1)
        actions["Mend it in its image (Shift+E)"] = session.edit_image
        actions["Remove its mark"] = partial(review.set_grade, 0)
        popup(self.other, actions)

    def _refresh(self) -> None:
        has_hit = self._session.review.selected is not None
        enable(has_hit, self.accept, self.reject, self.outline, self.other)
        self.undo.setEnabled(self._session.marks.can_undo)
