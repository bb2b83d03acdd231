"""The Region search dock."""

from functools import partial

from napari.components import ViewerModel
from qtpy.QtCore import QEvent, Qt, QTimer
from qtpy.QtGui import QKeyEvent, QKeySequence
from qtpy.QtWidgets import QFrame, QScrollArea, QWidget

from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.collection_bar import CollectionBar
from napari_bpt_retrieval.plugin.views.notice_bar import NoticeBar
from napari_bpt_retrieval.plugin.views.parts import button, row, stack
from napari_bpt_retrieval.plugin.views.query_bar import QueryBar
from napari_bpt_retrieval.plugin.views.results_panel import ResultsPanel
from napari_bpt_retrieval.plugin.views.settings_panel import SettingsPanel

DELIVERY_INTERVAL_MS = 10


class SearchDock(QScrollArea):
    """It scrolls only where the window is too small even for one row of hits."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        # Through napari's proxy, a layer is never the same object twice.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.session = session = Session()
        self.workspace = Workspace(viewer, session)
        self.collection = CollectionBar(session)
        self.query = QueryBar(self.workspace)
        self.search = button("Search", self._search, "Find what is outlined.")
        self.search.setStyleSheet("font-weight: bold;")
        self.stop = button("Stop", session.searcher.stop, "Stop this search.")
        self.unfold = button("", self._fold, "Weights, layout, channels and the index")
        self.reset = button("Reset", session.searcher.reset, "Undo Refine, or else your settings.")
        self.settings = SettingsPanel(session)
        self.notices = NoticeBar(session.notices)
        self.results = ResultsPanel(self.workspace)
        page = QWidget()
        layout = stack(
            page,
            self.collection,
            self.query,
            row(self.search, self.stop, self.unfold, self.reset, stretch=self.search),
            self.notices,
            self.settings,
            self.results,
        )
        layout.setContentsMargins(2, 0, 4, 2)
        layout.setStretchFactor(self.settings, 2)
        layout.setStretchFactor(self.results, 3)
        self.setWidget(page)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setStyleSheet(
            "SearchDock { padding: 0; margin: 0; } QPushButton { padding: 3px 6px; }"
        )
        self.setMinimumWidth(345)

        self._timer = QTimer(self)
        self._timer.setInterval(DELIVERY_INTERVAL_MS)
        self._timer.timeout.connect(self._deliver)
        # The window is going: there are no layers left to tidy, and no Qt object may be touched.
        self.destroyed.connect(partial(_let_go, self.workspace))
        for signal in (session.jobs.changed, session.searcher.changed, session.query.changed):
            signal.connect(self._refresh)
        session.library.needs_channels.connect(self._show_index_settings)
        session.start()

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        """The keys also work while the dock has the focus, whichever layer is selected."""
        if event is None:
            return
        shift = "Shift+" * (event.modifiers() == Qt.KeyboardModifier.ShiftModifier)
        plain = shift or event.modifiers() == Qt.KeyboardModifier.NoModifier
        action = self.workspace.keys.get(shift + QKeySequence(event.key()).toString())
        if plain and action:
            action()
        else:
            super().keyPressEvent(event)

    def event(self, event: QEvent | None) -> bool:
        kind = None if event is None or event.spontaneous() else event.type()
        # All that napari does to a dock that the user closes is to take it out of the window.
        if kind == QEvent.Type.ParentChange and self.parent() is None:
            self.workspace.close(remove_layers=True)
        elif kind == QEvent.Type.Hide:
            self.workspace.controls.detach()
        elif kind == QEvent.Type.Show and not self.session.jobs.closed:
            self.workspace.controls.attach()
        return super().event(event)

    def _deliver(self) -> None:
        self.session.jobs.deliver()
        if not self.session.jobs.busy:
            self._timer.stop()

    def _search(self) -> None:
        self.workspace.search()
        self.results.grid.setFocus()

    def _fold(self) -> None:
        if self.settings.isHidden():
            self.settings.open_at()
        else:
            self.settings.hide()
        self._refresh()

    def _show_index_settings(self) -> None:
        self.settings.open_at("Index")
        self._refresh()

    def _refresh(self) -> None:
        searcher = self.session.searcher
        if self.session.jobs.busy and not self._timer.isActive():
            self._timer.start()
        idle = "Search with the new paint" if searcher.outdated else "Search"
        self.search.setText("Searching…" if searcher.busy else idle)
        self.stop.setVisible(searcher.busy)
        self.unfold.setText("Settings " + ("▸" if self.settings.isHidden() else "▾"))


def _let_go(workspace: Workspace, *_: object) -> None:
    workspace.close(remove_layers=False)
