"""The cut-off: the histogram of the hits' distances, and the line up to which they count."""

import math

from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QDoubleSpinBox, QLabel

from napari_bpt_retrieval.plugin.model.outlining import ACCEPTED, REJECTED
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.charts import Histogram, Series
from napari_bpt_retrieval.plugin.views.forms import Form
from napari_bpt_retrieval.plugin.views.parts import switch, tooltip

_HEADROOM = 1.08  # the axis goes this far beyond the last hit, or the cut-off


class CutoffForm(Form):
    """The distances are measured only while it shows."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, searcher = session, session.searcher
        self.histogram = Histogram(
            lambda distance: searcher.set_cutoff(round(distance, 3)),
            "How many hits lie at each distance from the example. Those left of the line are "
            "counted; drag it to move the cut-off. Green ticks are accepted, red ones rejected.",
        )
        self.cutoff = QDoubleSpinBox()
        self.cutoff.setDecimals(3)
        self.cutoff.setSingleStep(0.005)
        self.cutoff.setKeyboardTracking(False)
        self.cutoff.setToolTip(tooltip("Hits up to this distance are counted, unless rejected."))
        self.cutoff.valueChanged.connect(searcher.set_cutoff)
        self.cutoff.editingFinished.connect(self.setFocus)  # so that the dock's keys work again
        self.automatic = switch(
            "Automatic",
            lambda on: searcher.set_cutoff(None if on else self.cutoff.value()),
            "Let the marks set each class's cut-off.",
        )
        self.add_wide(self.histogram)
        self.add_wide(QLabel("Cut-off"), self.cutoff, self.automatic)
        for signal in (session.tally.changed, searcher.changed):
            signal.connect(self.refresh)

    def showEvent(self, event: QShowEvent | None) -> None:
        self._session.tally.want_distances(True)

    def hideEvent(self, event: QHideEvent | None) -> None:
        self._session.tally.want_distances(False)

    def refresh(self) -> None:
        session, chosen = self._session, self._session.searcher.cutoff
        results, distances = session.review.results, session.tally.distances
        suggested = {} if results is None else results.suggested_cutoffs
        cutoffs = {name: own if chosen is None else chosen for name, own in suggested.items()}
        self.automatic.setChecked(chosen is None)
        if cutoffs and not self.cutoff.hasFocus():
            self.cutoff.blockSignals(True)
            self.cutoff.setValue(cutoffs.get(session.classes.current.name, min(cutoffs.values())))
            self.cutoff.blockSignals(False)
        series = [
            Series(session.classes.named(name).colour, values, (-math.inf, cutoffs.get(name, 0)))
            for name, values in (distances.by_class.items() if distances else ())
        ]
        end = _HEADROOM * max([*(max(each.values) for each in series), *cutoffs.values(), 0]) or 1
        ticks = {ACCEPTED: distances.accepted, REJECTED: distances.rejected} if distances else {}
        self.histogram.show_values(series, (0, end), ("like the example", "unlike it"), ticks)
