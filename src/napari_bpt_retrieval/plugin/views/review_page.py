"""Step 2: answer questions or go through the images, mend masks, and watch the count settle."""

from functools import partial

from qtpy.QtWidgets import QDoubleSpinBox, QLabel, QStackedWidget, QWidget

from napari_bpt_retrieval.plugin.layers.workspace import TOOL_KEYS, Workspace
from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.views.charts import Histogram, Settling
from napari_bpt_retrieval.plugin.views.hit_grid import HitGrid
from napari_bpt_retrieval.plugin.views.parts import (
    Line,
    Paragraph,
    button,
    row,
    stack,
    switch,
    toggle,
    tooltip,
)
from napari_bpt_retrieval.plugin.views.question_card import QuestionCard
from napari_bpt_retrieval.plugin.views.verdict_bar import VerdictBar


class ReviewPage(QWidget):
    """Its two views differ only in the top part, so no button moves between them."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        review, keys = session.review, workspace.keys
        self.questions = toggle(
            "Questions", partial(review.go_to, Step.QUESTIONS), "Judge the hits that teach most."
        )
        self.by_image = toggle(
            "By image",
            partial(review.go_to, Step.IMAGES),
            "Check each image for misses and bad masks.",
        )
        self.card = QuestionCard(session)
        self.grid = HitGrid(session, Step.IMAGES)
        self.image = Line()
        self.accept_all = button(
            "All right (Y)", keys["Y"], "Accept every hit in this image, and go to the next."
        )
        self.previous_image = button("◀", keys["Shift+K"], "The image before (Shift+K)")
        self.next_image = button("▶", keys["Shift+J"], "The next image (Shift+J)")
        self.verdicts = VerdictBar(workspace)
        self.tools = {
            tool: toggle(
                f"{tool.name.title()} ({key})",
                keys[key],
                tool.value,
            )
            for tool, key in TOOL_KEYS.items()
        }
        self.tool_hint = Paragraph(lines=2)
        self.histogram = Histogram(session)
        self.cutoff = QDoubleSpinBox()
        self.cutoff.setDecimals(3)
        self.cutoff.setSingleStep(0.005)
        self.cutoff.setKeyboardTracking(False)
        self.cutoff.setToolTip(tooltip("Hits up to this distance are counted, unless rejected."))
        self.cutoff.valueChanged.connect(session.searcher.set_cutoff)
        self.cutoff.editingFinished.connect(self.setFocus)  # so that the dock's keys work again
        self.automatic = switch(
            "Automatic", self._set_automatic, "Let the marks set each class's cut-off."
        )
        self.trust = Paragraph(lines=2)
        self.settling = Settling(session)
        self._views, images = QStackedWidget(), QWidget()
        stack(
            images,
            row(
                self.image,
                self.accept_all,
                self.previous_image,
                self.next_image,
                stretch=self.image,
            ),
            self.grid,
        )
        self._views.addWidget(self.card)
        self._views.addWidget(images)
        layout = stack(
            self,
            row(self.questions, self.by_image),
            self._views,
            self.verdicts,
            row(*self.tools.values()),
            self.tool_hint,
            self.histogram,
            row(QLabel("Cut-off"), self.cutoff, self.automatic, stretch=self.cutoff),
            row(self.trust, self.settling, stretch=self.trust),
        )
        layout.setStretchFactor(self._views, 1)
        for signal in (review.changed, session.mending.changed):
            signal.connect(self._refresh)
        for signal in (session.tally.counted, session.searcher.changed, session.classes.changed):
            signal.connect(self._refresh_count)
        self._refresh()

    def _set_automatic(self, on: bool) -> None:
        self._session.searcher.set_cutoff(None if on else self.cutoff.value())

    def _refresh(self) -> None:
        review, chosen = self._session.review, self._session.mending.tool
        by_image = review.step is Step.IMAGES
        self.questions.setChecked(not by_image)
        self.by_image.setChecked(by_image)
        self._views.setCurrentIndex(by_image)
        for tool, widget in self.tools.items():
            widget.setChecked(tool is chosen)
        self.tool_hint.setText(chosen.value)
        if by_image and review.image:
            place = f"{(review.image_number or 0) + 1:,} of {len(review.images):,}"
            self.image.say(f"{place}: {counted(len(review.rows), 'hit')}, {review.image[0]}")

    def _refresh_count(self) -> None:
        session, count = self._session, self._session.tally.count
        results, cutoff = session.review.results, session.searcher.cutoff
        self.automatic.setChecked(cutoff is None)
        if cutoff is None and results is not None:
            cutoff = results.suggested_cutoffs.get(
                session.classes.current.name, results.suggested_cutoff
            )
        if cutoff is not None and not self.cutoff.hasFocus():
            self.cutoff.blockSignals(True)
            self.cutoff.setValue(cutoff)
            self.cutoff.blockSignals(False)
        self.trust.setText(
            f"About {count.likely_right:,.0f} of the {len(count):,} counted are likely to be right."
            if count
            else ""
        )
