"""Which images are searched, and how far indexing has got."""

from pathlib import Path

from qtpy.QtWidgets import QLineEdit, QProgressBar, QWidget

from napari_bpt_retrieval.plugin.model.glance import BEST
from napari_bpt_retrieval.plugin.model.notices import counted, duration
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.views import dialogs
from napari_bpt_retrieval.plugin.views.parts import Line, button, row, stack, tooltip

COMPILING = "Compiling, which takes a while on the first run…"


class CollectionBar(QWidget):
    """The folder's path, over a line that tells its state."""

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
        for signal in (library.changed, library.progressed, session.background.changed):
            signal.connect(self._refresh)
        self._refresh()

    def _browse(self) -> None:
        dialogs.ask_for_folder(
            self, "Choose the folder of images", self._library.folder, self._library.choose
        )

    def _on_typed(self) -> None:
        if self.folder.isModified():
            self.folder.setModified(False)
            text = self.folder.text().strip().strip('"')
            self._library.choose(Path(text) if text else None)

    def _list_skipped(self) -> None:
        if (collection := self._library.collection) is not None:
            lines = [f"{path}: {reason}" for path, reason in collection.skipped.items()]
            dialogs.show_text(self, "Skipped files", "\n".join(lines))

    def _refresh(self) -> None:
        library, collection, progress = (
            self._library,
            self._library.collection,
            self._library.progress,
        )
        if library.folder != self._shown_folder:
            self._shown_folder = library.folder
            self.folder.setText(str(library.folder or ""))
        # Before its first step, a stage may be loading or downloading a network.
        counting = progress is not None and progress.done > 0 and not library.compiling
        if progress and counting:
            self.progress.setMaximum(progress.total)
            self.progress.setValue(progress.done)
            left = (
                "" if library.seconds_left is None else f", {duration(library.seconds_left)} left"
            )
            self.progress.setFormat(f"{progress.message} %v / %m{left}")
        else:
            self.status.say(self._summary())
        self.progress.setVisible(counting)
        self.status.setVisible(not counting)
        self.stop.setVisible(library.busy)
        skipped = 0 if collection is None else len(collection.skipped)
        self.skipped.setText(f"{skipped:,} skipped")
        self.skipped.setVisible(skipped > 0)

    def _summary(self) -> str:
        library, collection = self._library, self._library.collection
        if library.compiling:
            return COMPILING
        if library.progress and library.settings.method == BEST:
            return "Running the networks on the first images, which is slow…"
        if library.busy:
            return "Looking at the images…"
        if collection is not None and library.ready:
            method = collection.settings.method
            return f"{counted(library.image_count, 'image')} indexed, {method} method"
        if library.folder is None:
            return f"{counted(len(library.layers), 'open image')} to search"
        return (
            f"{counted(len(library.glance.files), 'file')}, not indexed"
            if library.glance
            else "Not indexed"
        )
