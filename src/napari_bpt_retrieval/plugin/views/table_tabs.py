"""The Result step's tables: the counts, and the objects with a histogram of one measurement."""

import math

from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QLineEdit, QWidget

from napari_bpt_retrieval import Filter, Threshold
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.tabulation import Limit
from napari_bpt_retrieval.plugin.views.charts import Histogram, Series
from napari_bpt_retrieval.plugin.views.parts import Choice, Line, button, row, stack, tooltip
from napari_bpt_retrieval.plugin.views.table import Table, as_text

_GROUP_TITLES = {"file": "By image", "roi": "By drawn region", "time": "By time point"}
_LIMITS: dict[Limit, str] = {"positive": "Positive from", "low": "Keep from", "high": "Keep up to"}


class CountsTab(QWidget):
    """A click on a row shows its image, and a double click opens that under Check."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        self.group = Choice(session.tabulation.count_by, "What the counts are summed by")
        self.draw = button(
            "Draw a region", workspace.regions.draw, "Count within a region of the image on show."
        )
        self.table = Table(self._show_image)
        self.table.doubleClicked.connect(lambda *_: session.edit_image())
        stack(self, row(self.group, self.draw, stretch=self.group), self.table)
        session.tabulation.changed.connect(self._refresh)

    def _show_image(self, place: int) -> None:
        image, review = self._session.tabulation.counts.images[place], self._session.review
        if image and image in review.images:
            review.show_image(image)

    def _refresh(self) -> None:
        tabulation = self._session.tabulation
        titles = {each: _GROUP_TITLES.get(each, f"By {each}") for each in tabulation.counts.groups}
        self.group.offer(titles, tabulation.group if tabulation.group in titles else "file")
        self.table.show_rows(tabulation.counts.titles, tabulation.counts.rows)


class ObjectsTab(QWidget):
    """A row and its object on the canvas select each other. The histogram is of one class."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._tabulation = session, session.tabulation
        self._column = ""
        self._limit: Limit = "positive"
        self.table = Table(
            lambda place: session.review.select(self._tabulation.objects.hits[place])
        )
        self.column = Choice(self._choose_column, "The measurement in the histogram")
        self.limit = Choice(self._choose_limit, "What the line in the histogram does")
        self.value = QLineEdit()
        self.value.setFixedWidth(56)
        self.value.setToolTip(tooltip("Type the line's value, and press Enter."))
        self.value.returnPressed.connect(self._on_typed)
        self.histogram = Histogram(self._set_value, "Drag to set the threshold or the filter.")
        self.limits = Line()
        self.clear = button("Clear", self._tabulation.clear_limits, "Remove all these limits.")
        stack(
            self,
            self.table,
            row(self.column, self.limit, self.value),
            self.histogram,
            row(self.limits, self.clear, stretch=self.limits),
        ).setStretchFactor(self.table, 1)
        for part in (self._tabulation, session.searcher, session.classes):
            part.changed.connect(self._refresh)
        session.review.changed.connect(self._follow_selection)

    def showEvent(self, event: QShowEvent | None) -> None:
        self._tabulation.want_objects(True)

    def hideEvent(self, event: QHideEvent | None) -> None:
        self._tabulation.want_objects(False)

    def _choose_column(self, column: str) -> None:
        self._column = column
        self._refresh()

    def _choose_limit(self, limit: Limit) -> None:
        self._limit = limit
        self._refresh()

    def _on_typed(self) -> None:
        try:
            value = float(self.value.text())
        except ValueError:
            value = math.nan
        if math.isfinite(value):
            self._session.notices.clear("limit")
            self._set_value(value, digits=12)
        else:
            self._session.notices.error("limit", "Give the limit as a number, such as 12.5.")

    def _set_value(self, value: float, digits: int = 4) -> None:
        if self._column:
            name, rounded = self._session.checking.class_name, float(f"{value:.{digits}g}")
            self._tabulation.set_limit(name, self._column, self._limit, rounded)

    def _follow_selection(self) -> None:
        hits, selected = self._tabulation.objects.hits, self._session.review.selected
        same = (n for n, hit in enumerate(hits) if selected and hit.key == selected.key)
        self.table.show_current(next(same, None))

    def _refresh(self) -> None:
        tabulation, name = self._tabulation, self._session.checking.class_name
        self.table.show_rows(tabulation.objects.titles, tabulation.objects.rows)
        measured = {c: own for c, own in tabulation.objects.values.get(name, {}).items() if own}
        if measured and self._column not in measured:
            self._column = next(iter(measured))
        self.column.offer({column: column for column in measured}, self._column)
        self.limit.offer(_LIMITS, self._limit)
        known = {each: tabulation.limit_of(name, self._column, each) for each in _LIMITS}
        if not self.value.isModified() or not self.value.hasFocus():
            self.value.setText("" if known[self._limit] is None else f"{known[self._limit]:g}")
        low, high = (
            (known["positive"], None)
            if self._limit == "positive"
            else (known["low"], known["high"])
        )
        counts = -math.inf if low is None else low, math.inf if high is None else high
        values = measured.get(self._column, [])
        least, most = min(values, default=0.0), max(values, default=0.0)
        self.histogram.show_values(
            [Series(self._session.classes.named(name).colour, values, counts)],
            (least, most if most > least else least + 1),
            (as_text(least), as_text(most)),
        )
        self.limits.say("; ".join(map(_described, tabulation.criteria)) or "No limit is set.")
        self.clear.setEnabled(bool(tabulation.criteria))


def _described(criterion: Filter | Threshold) -> str:
    if isinstance(criterion, Threshold):
        return f"positive: {criterion.column} ≥ {criterion.value:g}"
    low = "" if criterion.low is None else f"{criterion.low:g} ≤ "
    return low + criterion.column + ("" if criterion.high is None else f" ≤ {criterion.high:g}")
