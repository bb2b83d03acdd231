"""Messages and errors, at the foot of the dock, each with its cure if it has one."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QHBoxLayout, QScrollArea

from napari_bpt_retrieval.plugin.model.notices import Notice, Notices
from napari_bpt_retrieval.plugin.views.parts import Paragraph, button, fill, keep_room

LINES = 3
_STYLE = (
    "NoticeBar {{ background: rgba({0}, 50); border-left: 3px solid rgb({0}); }}"
    "QLabel, QScrollArea, QScrollArea > QWidget "
    "{{ background: transparent; padding: 0; margin: 0; }}"
)


class NoticeBar(QFrame):
    """Shows one at a time, errors first. It always has its room, so that nothing else moves."""

    def __init__(self, notices: Notices) -> None:
        super().__init__()
        self._notice: Notice | None = None
        self._notices = notices
        self.text = Paragraph()
        self._scroller = QScrollArea()
        self._scroller.setWidget(self.text)
        self._scroller.setWidgetResizable(True)
        self._scroller.setFrameShape(QFrame.Shape.NoFrame)
        self._scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.offer = button("", self._accept)
        self.dismiss = button("×", self._dismiss, "Dismiss, and show the next message.")
        layout = fill(QHBoxLayout(self), self._scroller, self.offer, self.dismiss)
        layout.setContentsMargins(4, 1, 2, 1)
        layout.setStretchFactor(self._scroller, 1)
        self.setFixedHeight(LINES * self.fontMetrics().lineSpacing() + 12)
        keep_room(self)
        notices.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        standing = sorted(self._notices, key=lambda notice: not notice.is_error)
        notice = standing[0] if standing else None
        self.setVisible(notice is not None)
        self.dismiss.setText(f"+{len(standing) - 1}" if standing[1:] else "×")
        if notice is not None and notice is not self._notice:
            self.setStyleSheet(_STYLE.format("230, 50, 50" if notice.is_error else "70, 140, 230"))
            self.text.setText(notice.text)
            self.offer.setVisible(notice.offer is not None)
            self.offer.setText(notice.offer.label if notice.offer else "")
        self._notice = notice

    def _accept(self) -> None:
        if self._notice:
            self._notices.accept(self._notice.topic)

    def _dismiss(self) -> None:
        if self._notice:
            self._notices.clear(self._notice.topic)
