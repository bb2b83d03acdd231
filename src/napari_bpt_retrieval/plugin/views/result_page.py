"""Step 4: the count with its error bar, the tables, and the export."""

from functools import partial
from pathlib import Path
from textwrap import shorten

from qtpy.QtWidgets import (
    QGridLayout,
    QLineEdit,
    QTabWidget,
    QWidget,
)

from napari_bpt_retrieval import EXPORT_FORMATS
from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.accuracy import is_known, with_interval
from napari_bpt_retrieval.plugin.model.exporter import Which
from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.views import dialogs
from napari_bpt_retrieval.plugin.views.parts import (
    Choice,
    Paragraph,
    button,
    leading,
    row,
    stack,
    switch,
    tooltip,
)
from napari_bpt_retrieval.plugin.views.table import Table
from napari_bpt_retrieval.plugin.views.table_tabs import CountsTab, ObjectsTab

_FORMAT_TITLES = {
    "labels": "Label TIFFs",
    "csv": "Tables (CSV)",
    "geojson": "QuPath",
    "rois": "ImageJ ROIs",
    "coco": "COCO",
    "sheet": "Contact sheet",
}
_WHICH: dict[Which, str] = {
    "found": "Everything that is counted",
    "checked": "Only the checked frames and images",
    "accepted": "Only the hits that you have accepted",
    "all": "The hits listed under Ranked",
}
_SHARES = ("precision", "recall")


class ResultPage(QWidget):
    """The count and the export stay in view, whichever table is on show."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._session = session = workspace.session
        self._exporter = exporter = session.exporter
        self.summary, self.history = Paragraph(lines=3), Table()
        self.counts, self.objects = CountsTab(workspace), ObjectsTab(session)
        self.which = Choice(exporter.set_which, "What to export")
        self.formats = {
            name: switch(_FORMAT_TITLES.get(name, name), partial(exporter.set_format, name), "")
            for name in EXPORT_FORMATS
        }
        formats = QWidget()
        grid = QGridLayout(formats)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        for place, box in enumerate(self.formats.values()):
            grid.addWidget(box, *divmod(place, 3))
        self.folder = QLineEdit()
        self.folder.setToolTip(tooltip("The folder to write into"))
        self.folder.editingFinished.connect(self._on_typed)
        self.browse = button("…", self._browse, "Choose the folder to write into.")
        self.export = leading(
            button("Export", self._export, "Write masks, counts and measurements.")
        )
        options, self.tabs = QWidget(), QTabWidget()
        stack(options, self.which, formats).addStretch(1)
        pages = self.counts, self.objects, self.history, options
        for page, title in zip(pages, ("Counts", "Objects", "Accuracy", "Formats"), strict=True):
            self.tabs.addTab(page, title)
        self.tabs.setStyleSheet("QTabWidget::pane { padding: 0; margin: 0; }")
        bottom = row(self.folder, self.browse, self.export, stretch=self.folder)
        stack(self, self.summary, self.tabs, bottom).setStretchFactor(self.tabs, 1)
        for signal in (session.accuracy.changed, session.classes.changed):
            signal.connect(self._show_accuracy)
        for signal in (exporter.changed, session.review.stepped):
            signal.connect(self._refresh)

    def _show_accuracy(self) -> None:
        accuracy, name = self._session.accuracy, self._session.checking.class_name
        own = next((each for each in accuracy.rows if each["class"] == name), None)
        if own is None:
            self.summary.setText("Estimating the count's error…" * accuracy.busy)
        elif is_known(own):
            precision, recall = (with_interval(own, each) or "unknown" for each in _SHARES)
            self.summary.setText(
                f"{shorten(name, 20)}: {with_interval(own)} are truly there. Of the "
                f"{own['found']:,} found, precision is {precision} and recall {recall}."
            )
        else:
            self.summary.setText(
                "This count's error is not known. For an error bar, finish "
                f"{counted(own['more_frames'] or 1, 'more random frame')} under Check."
            )
        self.history.show_rows(
            ["checks", "class", "found", "truly there", *_SHARES],
            [
                [f"{checks}" + ", trained" * is_trained, each["class"], each["found"]]
                + [with_interval(each, column) for column in ("estimate", *_SHARES)]
                for (checks, is_trained), rows in sorted(accuracy.history.items(), reverse=True)
                for each in rows
            ],
        )

    def _browse(self) -> None:
        dialogs.ask_for_folder(
            self, "Choose where to export", self._exporter.folder.parent, self._exporter.set_folder
        )

    def _on_typed(self) -> None:
        if self.folder.isModified():
            self.folder.setModified(False)
            text = self.folder.text().strip().strip('"')
            self._exporter.set_folder(Path(text) if text else None)

    def _export(self) -> None:
        self._on_typed()
        self._exporter.export()

    def _refresh(self) -> None:
        exporter = self._exporter
        self.which.offer(_WHICH, exporter.which)
        for name, box in self.formats.items():
            box.setChecked(name in exporter.formats)
        if not self.folder.isModified():
            self.folder.setText(str(exporter.folder))
        self.export.setEnabled(bool(exporter.formats) and not exporter.busy)
