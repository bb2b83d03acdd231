"""Step 2: a gallery of questions or of the ranked hits, and the verdicts on them."""

from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model import gallery, mending, review, searching
from napari_bpt_retrieval.plugin.model.state import State, Step
from napari_bpt_retrieval.plugin.views import parts
from napari_bpt_retrieval.plugin.views.charts import WhyBars
from napari_bpt_retrieval.plugin.views.hit_grid import HitGrid, caption
from napari_bpt_retrieval.plugin.views.parts import (
    Choice,
    Line,
    Paragraph,
    button,
    row,
    stack,
    toggle,
)
from napari_bpt_retrieval.plugin.views.settings_panel import SettingsPanel

_ENOUGH_ANSWERS = 18  # two pages; checked frames teach more than further answers do


class ReviewPage(QWidget):
    """With the settings unfolded, it keeps only the grid and the bars, which show their effect."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, session = workspace, workspace.session
        doing, keys = session.doing, workspace.keys
        self.guide, self.settings = Paragraph(lines=2), SettingsPanel(session)
        self.grid, self.caption, self.why = HitGrid(session), Line(), WhyBars()
        self.questions = toggle(
            "Questions", doing(review.go_to, Step.QUESTIONS), "These teach most."
        )
        self.ranked = toggle("Ranked", doing(review.go_to, Step.RANKING), "The hits, best first")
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
        self.guide.setText(_next_step(state))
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


def _next_step(state: State) -> str:
    if state.step is Step.RANKING:
        return "The best hits come first. Dimmed ones are not counted. Judge any that is wrong."
    if not state.rows:
        is_coming = "questions" in state.pending or state.outcome is None
        return "Choosing questions…" if is_coming else "Nothing more to ask. Go on to Check."
    if sum(mark.is_asked for mark in state.corrections.marks.values()) >= _ENOUGH_ANSWERS:
        return "You have answered enough to go on to Check, which gives the error bar."
    return "Choose the wrong hits and press R, or W for a bad outline. Y accepts the rest."
