"""Step 4: the count with its error bar, the tables, and the export."""

import math
from textwrap import shorten

from qtpy.QtWidgets import QTabWidget, QWidget

from napari_bpt_retrieval.frontend import EXPORT_FORMATS
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model import exporting, review, tabulation
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State
from napari_bpt_retrieval.plugin.model.words import format_interval, quantify
from napari_bpt_retrieval.plugin.views import dialogs, parts
from napari_bpt_retrieval.plugin.views.charts import Histogram, Series
from napari_bpt_retrieval.plugin.views.parts import Choice, Line, Paragraph, button, row, stack
from napari_bpt_retrieval.plugin.views.table import Table, as_text

_FORMAT_TITLES = {
    "labels": "Label TIFFs",
    "csv": "Tables (CSV)",
    "geojson": "QuPath",
    "rois": "ImageJ ROIs",
    "coco": "COCO",
    "sheet": "Contact sheet",
}
_WHICH = {
    "found": "Everything that is counted",
    "checked": "Only the checked frames and images",
    "accepted": "Only the hits that you have accepted",
    "all": "The hits listed under Ranked",
}
_SHARES = ("precision", "recall")
_GROUP_TITLES = {"file": "By image", "roi": "By drawn region", "time": "By time point"}
_LIMITS: dict[tabulation.Limit, str] = {
    "positive": "Positive from",
    "low": "Keep from",
    "high": "Keep up to",
}


class ResultPage(QWidget):
    """The count and the export stay in view, whichever table is on show."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        self.summary, self.history = Paragraph(lines=3), Table()
        self.group = Choice(lambda own: session.do(State.but, group=own), "What is summed by")
        self.draw = button("Draw a region", workspace.regions.draw, "Count within a region.")
        self.counts, self.objects = Table(session.doing(_show_image)), ObjectsTab(session)
        self.counts.doubleClicked.connect(lambda *_: workspace.keys["Shift+E"]())
        self.which = Choice(lambda own: session.do(State.but, export_which=own), "What to export")
        self.formats = {
            name: parts.switch(_FORMAT_TITLES[name], session.doing(exporting.set_format, name), "")
            for name in EXPORT_FORMATS
        }
        self.folder = parts.path_box(session.doing(exporting.set_folder), "Where to export")
        self.browse = button("…", self._browse, "Choose the folder to write into.")
        self.export = parts.leading(button("Export", self._export, "Write masks and tables."))
        counts, options, self.tabs = QWidget(), QWidget(), QTabWidget()
        stack(counts, row(self.group, self.draw, stretch=self.group), self.counts)
        stack(options, self.which, parts.grid(list(self.formats.values()), 3)).addStretch(1)
        pages = counts, self.objects, self.history, options
        for page, title in zip(pages, ("Counts", "Objects", "Accuracy", "Formats"), strict=True):
            self.tabs.addTab(page, title)
        watch = session.doing(State.watch, "objects")
        self.tabs.currentChanged.connect(lambda place: watch(pages[place] is self.objects))
        bottom = row(self.folder, self.browse, self.export, stretch=self.folder)
        stack(self, self.summary, self.tabs, bottom, stretch=self.tabs)

    def refresh(self, state: State) -> None:
        if self.tabs.currentWidget() is self.objects and "objects" not in state.watched:
            self.tabs.setCurrentIndex(0)  # another search has begun
        self.summary.setText(_describe_estimate(state))
        history = [
            [f"{checks}" + ", trained" * is_trained, each["class"], each["found"]]
            + [format_interval(each, column) for column in ("estimate", *_SHARES)]
            for (checks, is_trained), rows in sorted(state.accuracy.items(), reverse=True)
            for each in rows
        ]
        self.history.show_rows(["checks", "class", "found", "truly there", *_SHARES], history)
        titles = {each: _GROUP_TITLES.get(each, f"By {each}") for each in state.counts.groups}
        self.group.offer(titles, state.group if state.group in titles else "file")
        self.counts.show_rows(state.counts.titles, state.counts.rows)
        self.objects.refresh(state)
        self.which.offer(_WHICH, state.export_which)
        for name, box in self.formats.items():
            box.setChecked(name in state.export_formats)
        parts.show_text(self.folder, exporting.folder_of(state))
        is_busy = state.is_export_wanted or "export" in state.orders
        self.export.setEnabled(bool(state.export_formats) and not is_busy)

    def _browse(self) -> None:
        start, then = exporting.folder_of(self._session.state).parent, exporting.set_folder
        dialogs.ask_for_path(self, "Choose where to export", start, "", self._session.doing(then))

    def _export(self) -> None:
        self.folder.editingFinished.emit()  # on a Mac, a button leaves the focus in the box
        self._session.do(exporting.export)


class ObjectsTab(QWidget):
    """A row and its object on the canvas select each other. The histogram is of one class."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._column = session, ""
        self._limit: tabulation.Limit = "positive"
        self._followed: object = None
        self.table = Table(lambda n: session.do(review.select, session.state.objects.hits[n]))
        self.column = Choice(lambda own: self._choose(own, self._limit), "The measurement")
        self.limit = Choice(lambda own: self._choose(self._column, own), "What its line does")
        self.value = parts.text_box(self._on_typed, "Type the line's value.")
        self.limits = Line()
        self.value.setFixedWidth(56)
        self.histogram = Histogram(self._set_value, "Drag to set the threshold or the filter.")
        clear = session.doing(State.with_spec, filters=(), thresholds=())
        self.clear = button("Clear", clear, "Remove all these limits.")
        last = row(self.limits, self.clear, stretch=self.limits)
        choices = row(self.column, self.limit, self.value)
        stack(self, self.table, choices, self.histogram, last, stretch=self.table)

    def refresh(self, state: State) -> None:
        objects, selected, spec = state.objects, state.view.selected, state.spec
        self.table.show_rows(objects.titles, objects.rows)
        if self._followed != (id(objects), selected):
            self._followed = id(objects), selected
            self.table.show_current(objects.find_row(selected) if selected else None)
        measured = {c: own for c, own in objects.values.get(state.new_class, {}).items() if own}
        if measured and self._column not in measured:
            self._column = next(iter(measured))
        self.column.offer({column: column for column in measured}, self._column)
        self.limit.offer(_LIMITS, self._limit)
        known = {each: tabulation.limit_of(state, self._column, each) for each in _LIMITS}
        parts.show_text(self.value, known[self._limit] is not None and f"{known[self._limit]:g}")
        is_filter = self._limit != "positive"
        low, high = (known["low"], known["high"]) if is_filter else (known["positive"], None)
        counts = -math.inf if low is None else low, math.inf if high is None else high
        values = measured.get(self._column, [])
        least, most = min(values, default=0.0), max(values, default=0.0)
        series = Series(spec.find_class(state.new_class).colour, values, counts)
        span = least, most if most > least else least + 1
        self.histogram.show_values([series], span, (as_text(least), as_text(most)))
        told = [f"positive: {each.column} ≥ {each.value:g}" for each in spec.thresholds]
        for each in spec.filters:
            ends = ("" if end is None else f"{end:g}" for end in (each.low, each.high))
            told.append(f" ≤ {each.column} ≤ ".join(ends).strip(" ≤"))
        self.limits.say("; ".join(told) or "No limit is set.")
        self.clear.setEnabled(bool(told))

    def _choose(self, column: str, limit: tabulation.Limit) -> None:
        self._column, self._limit = column, limit
        self.refresh(self._session.state)

    def _on_typed(self, text: str) -> None:
        try:
            self._set_value(float(text), digits=12)
        except ValueError:
            self._set_value(math.nan)

    def _set_value(self, value: float, digits: int = 4) -> None:
        if not math.isfinite(value):
            self._session.do(State.warn, "limit", "Give the limit as a number, such as 12.5.")
        elif self._column:
            self._session.do(State.clear, "limit")
            rounded = float(f"{value:.{digits}g}")
            self._session.do(tabulation.set_limit, self._column, self._limit, rounded)


def _show_image(state: State, place: int) -> State:
    image = state.counts.images[place]
    return review.move(state, None, image) if image in state.images else state


def _describe_estimate(state: State) -> str:
    if (own := tabulation.estimate_of(state)) is None:
        return "Estimating the count's error…" * bool(state.pending & {"search", "estimates"})
    if not format_interval(own):
        frames = quantify(own["more_frames"] or 1, "more random frame")
        return f"This count's error is not known. For an error bar, finish {frames} under Check."
    precision, recall = (format_interval(own, each) or "unknown" for each in _SHARES)
    return (
        f"{shorten(own['class'], 20)}: {format_interval(own)} are truly there. Of the "
        f"{own['found']:,} found, precision is {precision} and recall {recall}."
    )
