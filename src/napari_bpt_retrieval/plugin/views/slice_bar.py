"""The slider that goes through the slices of the stack on show."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHBoxLayout, QLabel, QSlider, QWidget

from napari_bpt_retrieval.plugin.model.review import Review, Step
from napari_bpt_retrieval.plugin.views.parts import fill, reveal, tooltip


class SliceBar(QWidget):
    """It is there only while a stack is under review. An example has napari's own slider."""

    def __init__(self, review: Review) -> None:
        super().__init__()
        self._review = review
        self.text, self.slider = QLabel(), QSlider(Qt.Orientation.Horizontal)
        self.slider.setToolTip(tooltip("The slice on show (Z goes deeper, Shift+Z back)"))
        self.slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the dock's keys go on working
        self.slider.valueChanged.connect(review.show_slice)
        fill(QHBoxLayout(self), self.text, self.slider)
        review.moved.connect(self._refresh)
        self.hide()

    def _refresh(self) -> None:
        review, stack = self._review, self._review.stack
        reveal(stack is not None and review.step is not Step.EXAMPLE, self)
        if stack:
            self.text.setText(f"z = {review.z}")
            self.slider.blockSignals(True)
            self.slider.setMaximum(stack.depth - 1)
            self.slider.setValue(review.z)
            self.slider.blockSignals(False)
