"""Step 2: a gallery of questions or of the ranked hits, and the verdicts on them."""

from functools import partial

from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.views.hit_grid import HitGrid, caption
from napari_bpt_retrieval.plugin.views.parts import (
    Choice,
    Line,
    Paragraph,
    button,
    reveal,
    row,
    stack,
    switch,
    toggle,
)
from napari_bpt_retrieval.plugin.views.settings_panel import SettingsPanel
from napari_bpt_retrieval.plugin.views.verdict_bar import VerdictBar
from napari_bpt_retrieval.plugin.views.why_bars import WhyBars

_ENOUGH_ANSWERS = 18  # two pages; checked frames teach more than further answers do


class ReviewPage(QWidget):
    """With the settings unfolded, it keeps only the grid and the bars, which show their effect."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        review = session.review
        self.guide = Paragraph(lines=2)
        self.questions = toggle(
            "Questions", partial(review.go_to, Step.QUESTIONS), "Judge the hits that teach most."
        )
        self.ranked = toggle("Ranked", partial(review.go_to, Step.RANKING), "The hits, best first")
        self.class_filter = Choice(review.keep_to, "List only the hits of one class.")
        self.settings = SettingsPanel(session)
        self.best_per_image = switch(
            "Best per image", review.ranking.set_best_per_image, "List only each image's best hit."
        )
        self.all_in_image = switch(
            "All in image",
            review.set_all_in_image,
            "Show all that is found in the hit's image (I).",
        )
        self.narrowed = switch(
            "Within these",
            session.keep_to_found_images,
            "From now on, search only the images in which something is found.",
        )
        self.grid, self.caption, self.why = HitGrid(session), Line(), WhyBars(session)
        self.verdicts = VerdictBar(workspace)
        self.accept_rest = button(
            "Rest is right (Y)", session.approve, "Accept the questions that have no answer yet."
        )
        self.more = button("More", review.ranking.more, "Load more hits.")
        self.refine = button(
            "Refine",
            review.ranking.refine,
            "List the hits in the order that your marks have taught.",
        )
        self._views = row(self.questions, self.ranked, self.class_filter, stretch=self.class_filter)
        self._switches = row(self.best_per_image, self.all_in_image, self.narrowed)
        self._caption = row(
            self.caption, self.accept_rest, self.more, self.refine, stretch=self.caption
        )
        layout = stack(self, self.guide, self._views, self.settings, self._switches, self.grid)
        for widget in (self.why, self._caption, self.verdicts):
            layout.addWidget(widget)
        layout.setStretchFactor(self.settings, 3)
        layout.setStretchFactor(self.grid, 1)
        for signal in (review.changed, session.searcher.changed, self.settings.folded):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        review, request = self._session.review, self._session.searcher.request
        if not review.step.is_review:
            return
        is_ranked, is_folded = review.step is Step.RANKING, self.settings.isHidden()
        reveal(is_folded, self.guide, self._views, self._caption, self.verdicts)
        reveal(is_ranked and is_folded, self._switches, self.more, self.refine)
        reveal(is_ranked, self.why)
        reveal(not is_ranked, self.accept_rest)
        self.guide.setText(self._next_step())
        self.questions.setChecked(not is_ranked)
        self.ranked.setChecked(is_ranked)
        names = review.results.class_names if review.results is not None else []
        self.class_filter.offer({None: "All classes"} | {n: n for n in names}, review.class_name)
        self.best_per_image.setChecked(self._session.searcher.best_per_image)
        self.all_in_image.setChecked(review.all_in_image)
        self.narrowed.setChecked(request is not None and request.within is not None)
        self.more.setEnabled(review.ranking.has_more)
        self.refine.setEnabled(review.ranking.is_behind)
        several = f"{len(review.chosen)} hits chosen" * (len(review.chosen) > 1)
        self.caption.say(several or (caption(review.selected) if review.selected else ""))

    def _next_step(self) -> str:
        review = self._session.review
        if review.step is Step.RANKING:
            return "The best hits come first. Dimmed ones are not counted. Judge any that is wrong."
        if not review.rows:
            done = "There is nothing more to ask. Go on to Check."
            return "Choosing questions…" if review.questions.is_coming else done
        if sum(mark.is_asked for mark in self._session.marks.all) >= _ENOUGH_ANSWERS:
            return "You have answered enough to go on to Check, which gives the error bar."
        return "Choose the wrong hits and press R, or W for a bad outline. Y accepts the rest."
