"""Step 3: the counts by image and class, and the export."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QFont
from qtpy.QtWidgets import QComboBox, QGridLayout, QHeaderView, QLineEdit, QTableView, QWidget

from napari_bpt_retrieval import EXPORT_FORMATS
from napari_bpt_retrieval.plugin.model.count_table import CountTable
from napari_bpt_retrieval.plugin.model.exporter import Which
from napari_bpt_retrieval.plugin.model.review import Step
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views import dialogs
from napari_bpt_retrieval.plugin.views.parts import (
    Paragraph,
    button,
    heading,
    leading,
    row,
    stack,
    switch,
    tooltip,
)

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
    "accepted": "Only the hits that you have accepted",
    "all": "The hits listed under Hits",
}
_Role = Qt.ItemDataRole


class ResultPage(QWidget):
    """A click on a row shows its image, and a double click opens it for review."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, exporter = session, session.exporter
        self._exporter = exporter
        self.table = QTableView()
        self.table.setModel(_Counts(self, session.count_table))
        self.table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.table.setWordWrap(False)
        self.table.clicked.connect(partial(self._show, Step.RESULT))
        self.table.doubleClicked.connect(partial(self._show, Step.IMAGES))
        if rows := self.table.verticalHeader():
            rows.hide()
            rows.setDefaultSectionSize(20)
        self.summary = Paragraph(lines=3)
        self.which = QComboBox()
        self.which.addItems(list(_WHICH.values()))
        self.which.activated.connect(lambda place: exporter.set_which(list(_WHICH)[place]))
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
        self.browse = button("Folder…", self._browse, "Choose the folder to write into.")
        self.export = leading(
            button("Export", self._export, "Write masks, counts and measurements.")
        )
        layout = stack(
            self,
            self.table,
            self.summary,
            heading("Export"),
            self.which,
            formats,
            row(self.folder, self.browse, stretch=self.folder),
            self.export,
        )
        layout.setStretchFactor(self.table, 1)
        session.count_table.changed.connect(self._fit_columns)
        session.count_table.changed.connect(self._show_summary)
        for signal in (exporter.changed, session.review.stepped):
            signal.connect(self._refresh)

    def _show(self, step: Step, index: QModelIndex) -> None:
        review = self._session.review
        image = self._session.count_table.rows[index.row() - 1].image if index.row() else None
        if image in review.images:
            review.go_to(step, image)

    def _show_summary(self) -> None:
        summary = self._session.count_table.summary
        self.summary.setText(summary)
        self.summary.setToolTip(tooltip(summary))  # that of several classes takes more lines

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

    def _fit_columns(self) -> None:
        if (columns := self.table.horizontalHeader()) and columns.count():
            columns.setResizeContentsPrecision(20)
            columns.resizeSections(QHeaderView.ResizeMode.ResizeToContents)
            others = columns.length() - columns.sectionSize(0)
            columns.resizeSection(0, max(110, self.width() - 22 - others))

    def _refresh(self) -> None:
        exporter = self._exporter
        self.which.setCurrentIndex(list(_WHICH).index(exporter.which))
        for name, box in self.formats.items():
            box.setChecked(name in exporter.formats)
        if not self.folder.isModified():
            self.folder.setText(str(exporter.folder))
        self.export.setEnabled(bool(exporter.formats) and not exporter.busy)


class _Counts(QAbstractTableModel):
    """The totals, and then a row for each image."""

    def __init__(self, parent: QWidget, counts: CountTable) -> None:
        super().__init__(parent)
        self._counts = counts
        self._titles: list[str] = []
        self._cells: list[list[int | str]] = []
        counts.changed.connect(self._refresh)

    def _refresh(self) -> None:
        names, rows = self._counts.class_names, self._counts.rows
        self.beginResetModel()
        self._titles = ["image", *names]
        self._cells = [["All images", *map(self._counts.total, names)]] if names else []
        self._cells += [[row.title, *(row.counts[name] for name in names)] for row in rows]
        self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._cells)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._titles)

    def headerData(self, section: int, orientation: Any, role: int = _Role.DisplayRole) -> Any:
        is_title = orientation == Qt.Orientation.Horizontal and role == _Role.DisplayRole
        return self._titles[section] if is_title else None

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        cell = self._cells[index.row()][index.column()]
        if role == _Role.DisplayRole:
            return f"{cell:,}" if isinstance(cell, int) else cell
        if role == _Role.ToolTipRole and isinstance(cell, str):
            return tooltip(cell)
        if role == _Role.TextAlignmentRole and index.column():
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role == _Role.FontRole and index.row() == 0:
            font = QFont()
            font.setBold(True)
            return font
        return None
