"""The tabs of settings, which fold away to leave the room to the hits."""

from collections.abc import Callable
from functools import partial

from psygnal import Signal
from qtpy.QtWidgets import QFrame, QScrollArea, QTabWidget

from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.cutoff_form import CutoffForm
from napari_bpt_retrieval.plugin.views.forms import Form
from napari_bpt_retrieval.plugin.views.index_form import IndexForm
from napari_bpt_retrieval.plugin.views.parts import button
from napari_bpt_retrieval.plugin.views.search_forms import ChannelsForm, LayoutForm, WeightsForm

TITLES = ("Weights", "Layout", "Cut-off", "Channels", "Index")


class SettingsPanel(QTabWidget):
    """A form is made when it is first seen, and anew when the method or the channels change."""

    #: It was shown or hidden.
    folded = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._forms: dict[str, tuple[object, Form]] = {}
        self._pages = {title: QScrollArea() for title in TITLES}
        for title, page in self._pages.items():
            page.setWidgetResizable(True)
            page.setFrameShape(QFrame.Shape.NoFrame)
            self.addTab(page, title)
        self.setStyleSheet(
            "QTabWidget::pane { padding: 0; margin: 0; } QTabBar::tab { padding: 3px 2px; }"
        )
        self.setMinimumHeight(110)
        self.setMaximumHeight(330)
        self.reset = button(
            "Reset",
            session.tuning.reset,
            "Go back to the weights before your marks moved them, or else to the defaults.",
        )
        self.setCornerWidget(self.reset)
        self.hide()
        self.currentChanged.connect(self._refresh)
        for signal in (session.tuning.changed, session.query.changed, session.library.changed):
            signal.connect(self._refresh)

    def setVisible(self, visible: bool) -> None:
        super().setVisible(visible)
        self.folded.emit()

    def open_at(self, title: str | None = None) -> Form:
        self.show()
        if title is not None:
            self.setCurrentWidget(self._pages[title])
        self._refresh()
        return self._forms[TITLES[self.currentIndex()]][1]

    def _refresh(self, *_: object) -> None:
        if self.isHidden():
            return
        session, library = self._session, self._session.library
        method = library.method
        weighable = () if library.collection is None else library.collection.channels
        self.setTabVisible(TITLES.index("Channels"), len(weighable) > 1)
        stacked = library.collection is None or bool(library.collection.index.stacks)
        makers: dict[str, tuple[object, Callable[[], Form]]] = {
            "Weights": (method.name, partial(WeightsForm, session, method)),
            "Layout": ((method.name, stacked), partial(LayoutForm, session, method, stacked)),
            "Cut-off": (None, partial(CutoffForm, session)),
            "Channels": (weighable, partial(ChannelsForm, session, weighable)),
            "Index": (library.channels, partial(IndexForm, session, library.channels)),
        }
        title = TITLES[self.currentIndex()]
        basis, make = makers[title]
        if title not in self._forms or self._forms[title][0] != basis:
            page, form = self._pages[title], make()
            # Not at once: one of the old form's own buttons may have led here.
            if old := page.takeWidget():
                old.setParent(page)
                old.deleteLater()
            page.setWidget(form)
            self._forms[title] = basis, form
        self._forms[title][1].refresh()
