"""Messages and errors, in the dock where they arise, each with its cure if it has one."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QHBoxLayout, QLabel, QWidget

from napari_bpt_retrieval.plugin.model.notices import Notice, Notices
from napari_bpt_retrieval.plugin.views.parts import button, fill, stack

SHOWN_AT_ONCE = 2
_STYLE = (
    "NoticeRow {{ background: rgba({0}, 50); border-left: 3px solid rgb({0}); }}"
    "QLabel {{ background: transparent; }}"
)


class NoticeRow(QFrame):
    def __init__(self, notices: Notices) -> None:
        super().__init__()
        self._notice: Notice | None = None
        self._notices = notices
        self.text = QLabel()
        self.text.setTextFormat(Qt.TextFormat.PlainText)
        self.text.setWordWrap(True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.text.setMinimumWidth(60)  # a long path must not widen the dock
        self.offer = button("", self._accept)
        self.dismiss = button("×", self._dismiss, "Dismiss")
        layout = fill(QHBoxLayout(self), self.text, self.offer, self.dismiss)
        layout.setContentsMargins(4, 2, 2, 2)
        layout.setStretchFactor(self.text, 1)

    def present(self, notice: Notice | None) -> None:
        self.setVisible(notice is not None)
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


class NoticeBar(QWidget):
    def __init__(self, notices: Notices) -> None:
        super().__init__()
        self._notices = notices
        self.rows = [NoticeRow(notices) for _ in range(SHOWN_AT_ONCE)]
        stack(self, *self.rows)
        notices.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        standing = sorted(self._notices, key=lambda notice: not notice.is_error)
        for number, row in enumerate(self.rows):
            row.present(standing[number] if number < len(standing) else None)
        self.setVisible(bool(standing))
