"""The ranked hits, and the settings that re-rank them."""

from qtpy.QtWidgets import QWidget

from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.views.hit_grid import HitGrid, caption
from napari_bpt_retrieval.plugin.views.parts import Line, button, reveal, row, stack, switch
from napari_bpt_retrieval.plugin.views.settings_panel import SettingsPanel
from napari_bpt_retrieval.plugin.views.verdict_bar import VerdictBar
from napari_bpt_retrieval.plugin.views.why_bars import WhyBars


class RankingPage(QWidget):
    """With the settings unfolded, it keeps only the grid and the bars, which show their effect."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        review = session.review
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
        self.grid = HitGrid(session, Step.RANKING)
        self.caption = Line()
        self.why = WhyBars(session)
        self.verdicts = VerdictBar(workspace)
        self.more = button("More", review.ranking.more, "Load more hits.")
        self.refine = button(
            "Refine",
            review.ranking.refine,
            "List the hits in the order that your marks have taught.",
        )
        self._switches = row(self.best_per_image, self.all_in_image, self.narrowed)
        self._caption = row(self.caption, self.more, self.refine, stretch=self.caption)
        layout = stack(
            self, self.settings, self._switches, self.grid, self._caption, self.why, self.verdicts
        )
        layout.setStretchFactor(self.settings, 3)
        layout.setStretchFactor(self.grid, 1)
        for signal in (review.changed, session.searcher.changed, self.settings.folded):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        review, request = self._session.review, self._session.searcher.request
        if review.step is not Step.RANKING:
            return
        reveal(self.settings.isHidden(), self._switches, self._caption, self.verdicts)
        self.best_per_image.setChecked(self._session.searcher.best_per_image)
        self.all_in_image.setChecked(review.all_in_image)
        self.narrowed.setChecked(request is not None and request.within is not None)
        self.more.setEnabled(review.ranking.has_more)
        self.refine.setEnabled(review.ranking.is_behind)
        self.caption.say(caption(review.selected) if review.selected else "")
