"""The tabs of settings, which fold away to leave the room to the hits."""

from collections.abc import Callable

from qtpy.QtWidgets import QTabWidget

from napari_bpt_retrieval import get_method
from napari_bpt_retrieval.plugin.model import review, tuning
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State, Step
from napari_bpt_retrieval.plugin.views import parts, search_forms
from napari_bpt_retrieval.plugin.views.index_form import IndexForm

TITLES = ("Weights", "Layout", "Cut-off", "Channels", "Index")


class SettingsPanel(QTabWidget):
    """A form is made when it is first seen, and anew when the method or the channels change."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._pages = session, [parts.scroller() for _ in TITLES]
        self._forms: dict[int, tuple[object, search_forms.Form]] = {}
        for title, page in zip(TITLES, self._pages, strict=True):
            self.addTab(page, title)
        self.setMinimumHeight(110)
        self.setMaximumHeight(330)
        tip = "Go back to the default settings, and to the weights that your marks teach."
        self.reset = parts.button("Reset", session.doing(tuning.reset), tip)
        self.setCornerWidget(self.reset)
        self.hide()
        self.currentChanged.connect(lambda _: self.refresh(session.state))

    def open_at(self, title: str | None = None) -> search_forms.Form:
        self._session.do(review.go_to, Step.RANKING)
        self.show()
        self.setCurrentIndex(TITLES.index(title) if title else self.currentIndex())
        self._session.do(State.but)  # so that the dock makes room
        return self._forms[self.currentIndex()][1]

    def refresh(self, state: State) -> None:
        if self.isHidden():
            return
        library, collection, place = state.library, state.library.collection, self.currentIndex()
        method = get_method(library.settings)
        weighable = () if collection is None else collection.channels
        self.setTabVisible(TITLES.index("Channels"), len(weighable) > 1)
        forms: list[tuple[Callable[..., search_forms.Form], tuple[object, ...]]] = [
            (search_forms.WeightsForm, (method,)),
            (
                search_forms.LayoutForm,
                (method, bool(collection is None or collection.index.stacks)),
            ),
            (search_forms.CutoffForm, ()),
            (search_forms.ChannelsForm, (weighable,)),
            (IndexForm, (library.channels,)),
        ]
        make, arguments = forms[place]
        basis = [method.name if each is method else each for each in arguments]
        if place not in self._forms or self._forms[place][0] != basis:
            page, form = self._pages[place], make(self._session, *arguments)
            self._forms[place] = basis, form
            # Not at once: one of the old form's own buttons may have led here.
            if old := page.takeWidget():
                old.setParent(page)
                old.deleteLater()
            page.setWidget(form)
        self._forms[place][1].refresh(state)
