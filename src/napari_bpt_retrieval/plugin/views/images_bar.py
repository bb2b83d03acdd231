"""Which images are searched, how they are to be indexed, and how far that has got."""

from collections.abc import Callable

from qtpy.QtCore import QObject
from qtpy.QtWidgets import QProgressBar, QRadioButton, QWidget

from napari_bpt_retrieval import Estimate, installing
from napari_bpt_retrieval.plugin.model import library
from napari_bpt_retrieval.plugin.model.glance import BEST, QUICK
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import State
from napari_bpt_retrieval.plugin.model.words import counted, duration
from napari_bpt_retrieval.plugin.views import dialogs, parts
from napari_bpt_retrieval.plugin.views.parts import Line, Paragraph, button, leading, row, stack


class CollectionBar(QWidget):
    """The folder's path, over a line that tells its state."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, choose = session, session.doing(library.choose)
        self.folder = parts.path_box(choose, "The folder to search. Empty it for the open layers.")
        self.folder.setPlaceholderText("The open layers, or a folder")
        self.browse = button("Folder…", self._browse, "Choose a folder of images, and index it.")
        self.status, self.progress = Line(), QProgressBar()
        self.progress.setMaximumHeight(18)
        self.stop = button("Stop", session.doing(library.stop), "What is indexed can be searched.")
        self.skipped = button("", self._list_skipped, "List the files that could not be indexed.")
        told = row(self.status, self.progress)
        path = row(self.folder, self.browse, stretch=self.folder)
        stack(self, path, row(told, self.skipped, self.stop, stretch=told))

    def refresh(self, state: State) -> None:
        own, progress = state.library, state.library.progress
        parts.show_text(self.folder, own.folder)
        counts = progress is not None and 0 < progress.done < progress.total
        if progress and counts:
            self.progress.setMaximum(progress.total)
            self.progress.setValue(progress.done)
            left = "" if own.seconds_left is None else f", {duration(own.seconds_left)} left"
            self.progress.setFormat(f"{progress.message} %v / %m{left}")
        self.status.say(_summary(state))
        self.progress.setVisible(counts)
        self.status.setVisible(not counts)
        self.stop.setVisible(state.is_indexing)
        skipped = 0 if own.collection is None else len(own.collection.skipped)
        self.skipped.setText(f"{skipped:,} skipped")
        self.skipped.setVisible(skipped > 0)

    def _browse(self) -> None:
        start, choose = self._session.state.library.folder, self._session.doing(library.choose)
        dialogs.ask_for_folder(self, "Choose the folder of images", start, choose)

    def _list_skipped(self) -> None:
        if (collection := self._session.state.library.collection) is not None:
            lines = [f"{path}: {reason}" for path, reason in collection.skipped.items()]
            dialogs.show_text(self, "Skipped files", "\n".join(lines))


class IndexOffer(QWidget):
    """The choice that a new folder needs: the best masks, or a quick index."""

    def __init__(self, session: Session, open_options: Callable[[], object]) -> None:
        super().__init__()
        self.best, self.quick, self.note = QRadioButton(), QRadioButton(), Paragraph()
        self.best.setToolTip(parts.tooltip("The learned method, with SAM 2 and DINOv2."))
        self.quick.setToolTip(parts.tooltip("The default method, which needs no model."))
        self.best.clicked.connect(lambda *_: session.do(library.set_method, BEST))
        self.quick.clicked.connect(lambda *_: session.do(library.set_method, QUICK))
        self.install = button("Install the networks", session.doing(library.install))
        self.start = leading(button("Index the folder", session.doing(library.build)))
        self.options = button("Options…", open_options, "Channels, detail and more")
        last = row(self.start, self.options, stretch=self.start)
        stack(self, self.best, self.quick, self.note, self.install, last)

    def refresh(self, state: State) -> None:
        own, glance = state.library, state.library.glance
        self.setVisible(own.awaits_choice)
        if not own.awaits_choice or glance is None:
            return
        missing, notes = glance.estimates[BEST].missing_packages, []
        self.best.setText(f"Best masks: {_cost(glance.estimates[BEST])}")
        self.quick.setText(f"Quick: {_cost(glance.estimates[QUICK])}")
        self.best.setEnabled(not missing)
        self.best.setChecked(own.settings.method == BEST)
        self.quick.setChecked(own.settings.method == QUICK)
        self.install.setVisible(bool(missing) and library.has_installer())
        self.install.setEnabled(own.installing == "no")
        if missing and library.has_installer():
            notes.append("The best masks need PyTorch and transformers, a large download.")
        elif missing:
            command = installing.install_command(missing)
            notes.append(f"For the best masks, run this and restart napari:\n{command}")
        if glance.has_channels and own.settings.channels is None:
            notes.append(f"All {len(glance.channels)} channels will be indexed; see Options.")
        self.note.setText("\n".join(notes))
        self.note.setVisible(bool(notes))


def install_networks(session: Session, owner: QObject) -> None:
    """Have napari's plugin manager install them, in another process, from where this came."""
    from napari_plugin_manager.base_qt_package_installer import InstallerTools
    from napari_plugin_manager.qt_package_installer import NapariInstallerQueue

    missing, queue = installing.missing_for_networks(), NapariInstallerQueue(owner)

    def tell(state: State, has_failed: bool) -> State:
        if not has_failed:
            return state.tell("install", "The networks are installed. Restart napari to use them.")
        command = installing.install_command(missing)
        return state.warn("install", f"Installing failed. To see why, run: {command}")

    session.do(State.with_library, installing="begun")
    queue.processFinished.connect(lambda ended: session.do(tell, bool(ended["exit_code"])))
    if installing.is_from_conda():
        queue.install(InstallerTools.CONDA, installing.conda_requirements(missing))
    else:
        queue.install(InstallerTools.PYPI, missing)


def _summary(state: State) -> str:
    own, progress = state.library, state.library.progress
    estimate = own.glance.estimates.get(own.settings.method) if own.glance else None
    if "compile" in state.orders:
        return "Compiling, which takes a while on the first run…"
    if progress and progress.message == "Indexing" and not progress.done:
        return "Indexing" + (f", about {duration(estimate.seconds)} in all…" if estimate else "…")
    has_headers = progress and progress.message == "Reading headers" and progress.done
    if has_headers and own.settings.method == BEST:
        verb = "Downloading" if estimate and estimate.download_bytes else "Loading"
        return f"{verb} the networks…"  # which follows that stage, and has no steps
    if state.is_indexing:
        return "Looking at the images…"
    if own.is_ready:
        return f"{counted(own.image_count, 'image')} indexed, {own.settings.method} method"
    if own.folder is None:
        return f"{counted(len(own.layers), 'open image')} to search"
    return f"{counted(len(own.glance.files), 'file')}, not indexed" if own.glance else "Not indexed"


def _cost(estimate: Estimate) -> str:
    download = f", {estimate.download_bytes / 1e6:.0f} MB download"
    return f"about {duration(estimate.seconds)}" + download * bool(estimate.download_bytes)
