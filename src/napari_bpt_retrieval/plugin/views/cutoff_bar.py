"""The cut-off: how far down the ranking counts and exports go."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHBoxLayout, QLabel, QSlider, QWidget

from napari_bpt_retrieval.plugin.model.review import Review
from napari_bpt_retrieval.plugin.views.parts import button, fill, switch, tooltip

STEPS = 1000
HEADROOM = 1.5  # the slider goes this far beyond the last loaded hit, or the cut-off


class CutoffBar(QWidget):
    def __init__(self, review: Review) -> None:
        super().__init__()
        self._review = review
        self._span = 1.0
        self.on = switch("Cut-off", self._switch, "Count and export all hits up to a distance.")
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setMaximum(STEPS)
        self.slider.setSingleStep(STEPS // 200)
        self.slider.setPageStep(STEPS // 20)
        self.slider.actionTriggered.connect(self._on_moved)
        self.slider.sliderReleased.connect(self._refresh)
        self.count = QLabel()
        self.count.setToolTip(
            tooltip(
                "All hits within the cut-off, loaded or not, plus the accepted, less the rejected."
            )
        )
        self.count.setMinimumWidth(self.fontMetrics().horizontalAdvance("000 hits ≤ 0.000"))
        self.suggest = button(
            "Suggest", self._suggest, "The cut-off that best parted your marks at the last Refine."
        )
        layout = fill(QHBoxLayout(self), self.on, self.slider, self.count, self.suggest)
        layout.setStretchFactor(self.slider, 1)
        review.changed.connect(self._refresh)
        self._refresh()

    def _switch(self, on: bool) -> None:
        hit = self._review.selected
        self._review.set_cutoff((hit.distance if hit else 0.0) if on else None)

    def _suggest(self) -> None:
        if lists := self._review.lists:
            self._review.set_cutoff(lists.suggested_cutoff)

    def _on_moved(self, _: int) -> None:
        self._review.set_cutoff(self.slider.sliderPosition() / STEPS * self._span)

    def _refresh(self) -> None:
        review, cutoff = self._review, self._review.cutoff
        self.setEnabled(review.lists is not None)
        self.on.setChecked(cutoff is not None)
        self.suggest.setEnabled(bool(review.lists and review.lists.suggested_cutoff))
        count = "…" if review.count_within is None else f"{review.count_within:,}"
        self.count.setText("" if cutoff is None else f"{count} hits ≤ {cutoff:.3f}")
        if review.lists and not self.slider.isSliderDown():
            self._span = HEADROOM * max(review.lists.reach, cutoff or 0) or 1.0
            self.slider.setValue(STEPS if cutoff is None else round(cutoff / self._span * STEPS))
