"""The folder's count, which shows at every step."""

from qtpy.QtWidgets import QHBoxLayout, QWidget

from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views.parts import Line, button, fill, keep_room


class CountLine(QWidget):
    """It ends in dots while the count has yet to catch up."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.text = Line()
        self.text.setStyleSheet("font-weight: bold;")
        self.stop = button("Stop", session.searcher.stop, "Stop this search.")
        keep_room(self.stop)
        fill(QHBoxLayout(self), self.text, self.stop).setStretchFactor(self.text, 1)
        for signal in (session.searcher.changed, session.tally.changed, session.library.changed):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        searcher, count = self._session.searcher, self._session.tally.count
        if count is None:
            idle = "Nothing is counted yet"
            self.text.say("Searching…" if searcher.busy or searcher.outcome else idle)
        else:
            searched = count.outcome.results.image_count
            so_far = " so far" * self._session.library.busy
            dots = "" if self._session.tally.is_current else " …"
            self.text.say(f"{len(count):,} found in {counted(searched, 'image')}{so_far}{dots}")
        self.stop.setVisible(searcher.is_searching)
