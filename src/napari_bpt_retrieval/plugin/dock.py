"""The Region search dock."""

from functools import partial
from typing import Any

from napari.components import ViewerModel
from qtpy.QtCore import QEvent, Qt, QTimer
from qtpy.QtGui import QKeyEvent, QKeySequence
from qtpy.QtWidgets import QFrame, QScrollArea, QStackedWidget, QWidget

from napari_bpt_retrieval.plugin.layers.workspace import Workspace
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import Step
from napari_bpt_retrieval.plugin.views.check_page import CheckPage
from napari_bpt_retrieval.plugin.views.example_page import ExamplePage, install_networks
from napari_bpt_retrieval.plugin.views.frame import NoticeBar, StepBar, Tally
from napari_bpt_retrieval.plugin.views.parts import stack
from napari_bpt_retrieval.plugin.views.result_page import ResultPage
from napari_bpt_retrieval.plugin.views.review_page import ReviewPage

DELIVERY_INTERVAL_MS = 5
_STYLE = """
SearchDock, Tally QScrollArea, QTabWidget::pane { padding: 0; margin: 0; }
SettingsPanel QTabBar::tab { padding: 3px 2px; }
QPushButton { padding: 3px 6px; }
QPushButton:checked,
QPushButton[leads="true"]:enabled { background: rgb(50, 105, 200); color: white; }
"""


class SearchDock(QScrollArea):
    """The steps, the classes and the count, over the page of one step.

    It scrolls only where the window is too small even for one row of hits.
    """

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        # Through napari's proxy, a layer is never the same object twice.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.session = session = Session()
        self.workspace = workspace = Workspace(viewer, session)
        self.review = ReviewPage(workspace)
        self.steps = StepBar(workspace, self.review.settings)
        self.tally = Tally(workspace)
        self.example = ExamplePage(workspace, partial(self.steps.open_settings, "Index"))
        self.check = CheckPage(workspace)
        self.result = ResultPage(workspace)
        self.notices = NoticeBar(session)
        self._pages, self._step = QStackedWidget(), Step.EXAMPLE
        for each in (self.example, self.review, self.check, self.result):
            self._pages.addWidget(each)
        page = QWidget()
        layout = stack(page, self.steps, self.tally, self._pages, self.notices, stretch=self._pages)
        layout.setContentsMargins(2, 0, 4, 2)
        self.setWidget(page)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setStyleSheet(_STYLE)
        self.setMinimumWidth(350)

        self._timer = QTimer(self)
        self._timer.setInterval(DELIVERY_INTERVAL_MS)
        self._timer.timeout.connect(self._deliver)
        # The window is going: there are no layers left to tidy, and no Qt object may be touched.
        self.destroyed.connect(lambda *_: workspace.close(remove_layers=False))
        session.scheduler.woken.connect(self._start_delivery)
        session.changed.connect(self._refresh)
        workspace.layers_changed.connect(self._refresh)
        session.start()

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        """The keys also work while the dock has the focus, whichever layer is selected."""
        if event is None:
            return
        modifiers, key = event.modifiers() & ~Qt.KeyboardModifier.KeypadModifier, event.text()
        shift = modifiers == Qt.KeyboardModifier.ShiftModifier
        if not key.isdecimal():  # some keyboards need Shift for a digit
            key = "Shift+" * shift + QKeySequence(event.key()).toString()
        # A key that is held down must not finish frames that nobody has looked at.
        action = None if key == "Y" and event.isAutoRepeat() else self.workspace.keys.get(key)
        if action and (shift or modifiers == Qt.KeyboardModifier.NoModifier):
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
        elif kind == QEvent.Type.Show and not self.session.scheduler.closed:
            self.workspace.controls.attach()
            self._guard_removals()
        return super().event(event)

    def _guard_removals(self) -> None:
        """Make the canvas's OpenGL context current whenever a layer is about to be removed.

        napari frees the layer's textures in whichever context is current. If that is the one in
        which Qt has just drawn the dock, the next redraw can crash.
        """
        window = self.window()
        for widget in window.findChildren(QWidget) if window else ():
            if make_current := getattr(widget, "makeCurrent", None):
                self.workspace.before_removal = make_current

    def _start_delivery(self) -> None:
        if self.session.scheduler.busy and not self._timer.isActive():
            self._timer.start()

    def _deliver(self) -> None:
        self.session.scheduler.deliver()
        if not self.session.scheduler.busy:
            self._timer.stop()

    def _refresh(self) -> None:
        state = self.session.state
        pages: dict[Step, Any] = {
            Step.EXAMPLE: self.example,
            Step.CHECK: self.check,
            Step.RESULT: self.result,
        }
        page = pages.get(state.step, self.review)
        for part in (self.steps, self.tally, page, self.notices):
            part.refresh(state)
        if state.step is not self._step:
            self._step = state.step
            self._pages.setCurrentWidget(page)
            self.setFocus()  # or a text box of the new page would take the keys
        if self.session.state.library.installing == "asked":
            install_networks(self.session, self)
