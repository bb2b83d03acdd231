"""The top of the dock: which images are searched, and how far indexing has got."""

from pathlib import Path

from qtpy.QtWidgets import QLineEdit, QProgressBar, QWidget

from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views import dialogs
from napari_bpt_retrieval.plugin.views.parts import Line, button, row, stack, tooltip

COMPILING = "Compiling, which takes a while on the first run…"


class CollectionBar(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._library = library = session.library
        self._shown_folder: Path | None = None
        self.folder = QLineEdit()
        self.folder.setPlaceholderText("The open layers, or a folder")
        self.folder.setToolTip(tooltip("The folder to search. Empty it to search the open layers."))
        self.folder.editingFinished.connect(self._on_typed)
        self.browse = button("Folder…", self._browse, "Choose a folder of images, and index it.")
        self.status = Line()
        self.progress = QProgressBar()
        self.progress.setMaximumHeight(18)
        self.stop = button("Stop", library.stop, "Stop indexing. What is done can be searched.")
        self.skipped = button("", self._list_skipped, "List the files that could not be indexed.")
        state = row(self.status, self.progress)
        stack(
            self,
            row(self.folder, self.browse, stretch=self.folder),
            row(state, self.skipped, self.stop, stretch=state),
        )
        for signal in (library.changed, library.progressed, session.jobs.changed):
            signal.connect(self._refresh)
        self._refresh()

    def _browse(self) -> None:
        dialogs.ask_for_folder(self, self._library.folder, self._library.choose)

    def _on_typed(self) -> None:
        if self.folder.isModified():
            self.folder.setModified(False)
            text = self.folder.text().strip().strip('"')
            self._library.choose(Path(text) if text else None)

    def _list_skipped(self) -> None:
        if index := self._library.index:
            lines = [f"{path}: {reason}" for path, reason in index.skipped.items()]
            dialogs.show_text(self, "Skipped files", "\n".join(lines))

    def _refresh(self) -> None:
        library, index, progress = self._library, self._library.index, self._library.progress
        if library.folder != self._shown_folder:
            self._shown_folder = library.folder
            self.folder.setText(str(library.folder or ""))
        counting = progress is not None and not library.compiling
        if progress and counting:
            self.progress.setMaximum(progress.total)
            self.progress.setValue(progress.done)
            self.progress.setFormat(f"{progress.message} %v / %m")
        else:
            self.status.say(self._summary())
        self.progress.setVisible(counting)
        self.status.setVisible(not counting)
        self.stop.setVisible(library.busy)
        skipped = len(index.skipped) if index else 0
        self.skipped.setText(f"{skipped:,} skipped")
        self.skipped.setVisible(skipped > 0)

    def _summary(self) -> str:
        library, index = self._library, self._library.index
        if library.compiling:
            return COMPILING
        if library.busy:
            return "Looking at the images…"
        if index is not None and library.ready:
            return f"{counted(index.image_count, 'image')} indexed, {index.settings.method} method"
        if library.folder is None:
            return f"{counted(len(library.layers), 'open image')} to search"
        return "Not indexed"
