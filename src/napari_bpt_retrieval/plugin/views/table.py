"""A table of plain values, which a click on a column's title sorts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import QHeaderView, QTableView

from napari_bpt_retrieval.plugin.views.parts import tooltip

_Role = Qt.ItemDataRole
_ROW_HEIGHT, _WIDEST_COLUMN = 20, 140


class Table(QTableView):
    """`on_row` gets the place that the chosen row had before any sorting."""

    def __init__(self, on_row: Callable[[int], object] = lambda _: None) -> None:
        super().__init__()
        self._on_row, self._cells = on_row, _Cells(self)
        self._header = header = QHeaderView(Qt.Orientation.Horizontal)
        header.setSectionsClickable(True)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setResizeContentsPrecision(20)
        header.setMaximumSectionSize(_WIDEST_COLUMN)
        header.setStretchLastSection(True)
        header.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setHorizontalHeader(header)
        self.setModel(self._cells)
        self.setSortingEnabled(True)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setWordWrap(False)
        self.setMinimumHeight(2 * _ROW_HEIGHT)
        if (rows := self.verticalHeader()) is not None:
            rows.hide()
            rows.setDefaultSectionSize(_ROW_HEIGHT)
        self.clicked.connect(self._choose)

    @property
    def current_row(self) -> int | None:
        index = self.currentIndex()
        return self._cells.order[index.row()] if index.isValid() else None

    def sizeHint(self) -> Any:
        return self.minimumSize()

    def show_rows(self, titles: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """The order stays, as long as there is a column of the title that it goes by."""
        cells, header = self._cells, self._header
        if (titles, rows) == (cells.titles, cells.rows):
            return
        order, before = header.sortIndicatorOrder(), header.sortIndicatorSection()
        title = cells.titles[before] if 0 <= before < len(cells.titles) else None
        column = titles.index(title) if title in titles else -1
        needs_fitting = titles != cells.titles or not cells.rows
        cells.titles, cells.rows = titles, rows
        cells.sort(column, order)
        header.setSortIndicator(column, order)
        if needs_fitting:
            header.resizeSections(QHeaderView.ResizeMode.ResizeToContents)

    def show_current(self, row: int | None) -> None:
        if row is None:
            self.setCurrentIndex(QModelIndex())
        elif row != self.current_row:
            self.selectRow(self._cells.order.index(row))

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event is not None and event.text().isalnum():
            event.ignore()  # the dock's keys, not a search in the table
            return
        before = self.current_row
        super().keyPressEvent(event)
        if self.current_row != before:
            self._choose()

    def _choose(self, *_: object) -> None:
        if (row := self.current_row) is not None:
            self._on_row(row)


class _Cells(QAbstractTableModel):
    """A missing value is None, and sorts last."""

    def __init__(self, parent: Table) -> None:
        super().__init__(parent)
        self.titles: Sequence[str] = ()
        self.rows: Sequence[Sequence[Any]] = ()
        self.order: list[int] = []

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        self.order = list(range(len(self.rows)))
        if 0 <= column < len(self.titles):
            keys = [(isinstance(row[column], str), row[column]) for row in self.rows]
            known = [n for n in self.order if keys[n][1] is not None]
            known.sort(key=keys.__getitem__, reverse=order == Qt.SortOrder.DescendingOrder)
            self.order = known + [n for n in self.order if keys[n][1] is None]
        self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.order)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.titles)

    def headerData(self, section: int, orientation: Any, role: int = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.titles):
            return None
        title, tip = self.titles[section], tooltip(self.titles[section])
        return title if role == _Role.DisplayRole else tip if role == _Role.ToolTipRole else None

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        cell = self.rows[self.order[index.row()]][index.column()]
        if role == _Role.DisplayRole:
            return as_text(cell)
        if isinstance(cell, str):
            return tooltip(cell) if role == _Role.ToolTipRole else None
        right = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return right if role == _Role.TextAlignmentRole else None


def as_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float) and math.isfinite(cell):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else "" if cell is None else str(cell)
