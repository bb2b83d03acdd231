"""The dock's dialogs. None blocks: background work goes on while one is open."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, Widget
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QColorDialog,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QPlainTextEdit,
    QVBoxLayout,
    QWidget,
)

from napari_bpt_retrieval.engine.export import FORMATS, SUFFIX, Colour
from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.model.session import Session

OnPath = Callable[[Path], object]
SAVED_SEARCHES = f"Saved searches (*{SUFFIX})"
_FORMAT_TITLES = {
    "labels": "Label TIFFs",
    "csv": "Measurements and counts (CSV)",
    "geojson": "QuPath GeoJSON",
    "rois": "ImageJ ROI sets",
    "coco": "COCO JSON",
    "sheet": "Contact sheet",
}


def ask_for_folder(parent: QWidget, start: Path | None, then: OnPath) -> None:
    dialog = _file_dialog(parent, "Choose the folder of images", start, then)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    _open(dialog)


def ask_for_file(parent: QWidget, title: str, start: Path | None, kinds: str, then: OnPath) -> None:
    dialog = _file_dialog(parent, title, start, then)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    dialog.setNameFilter(kinds)
    _open(dialog)


def ask_where_to_save(parent: QWidget, start: Path | None, then: OnPath) -> None:
    """The dialog itself asks before it lets the user choose a file that exists."""
    dialog = _file_dialog(parent, "Save the search", start, then)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setNameFilter(SAVED_SEARCHES)
    dialog.setDefaultSuffix(SUFFIX)
    _open(dialog)


def ask_for_colour(parent: QWidget, start: Colour, then: Callable[[Colour], object]) -> None:
    dialog = QColorDialog(QColor(*start), parent)
    dialog.colorSelected.connect(lambda colour: then(colour.getRgb()[:3]))
    _open(dialog)


def show_text(parent: QWidget, title: str, text: str) -> None:
    dialog, page = QDialog(parent), QPlainTextEdit()
    dialog.setWindowTitle(title)
    page.setPlainText(text)
    page.setReadOnly(True)
    buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
    buttons.rejected.connect(dialog.reject)
    layout = QVBoxLayout(dialog)
    layout.addWidget(page)
    layout.addWidget(buttons)
    dialog.resize(640, 360)
    _open(dialog)


class ExportDialog(QDialog):
    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export")
        self._archive, review = session.archive, session.review
        accepted = session.marks.accepted_count
        choices = [(f"The {counted(accepted, 'accepted hit')}", False)]
        if review.cutoff is not None:
            total = "" if review.count_within is None else f" ({review.count_within:,})"
            choices.append((f"All within the cut-off{total}", True))
        self.which = ComboBox(
            choices=choices, value=choices[0 if accepted else -1][1], label="Hits"
        )
        self.folder = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, label="Folder")
        self.folder.value = _unused_folder(session.library.folder)
        self.formats = {name: CheckBox(text=_FORMAT_TITLES[name], value=True) for name in FORMATS}
        self.overwrite = CheckBox(text="Replace files that exist")
        self._form = Container[Widget]()
        self._form.extend([self.which, self.folder, *self.formats.values(), self.overwrite])
        self._buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self._buttons.addButton("Export", QDialogButtonBox.ButtonRole.AcceptRole)
        self._buttons.accepted.connect(self.accept)
        self._buttons.rejected.connect(self.reject)
        self.accepted.connect(self._export)
        layout = QVBoxLayout(self)
        layout.addWidget(self._form.native)
        layout.addWidget(self._buttons)
        self.setMinimumWidth(520)
        _open(self)

    def _export(self) -> None:
        self._archive.export(
            Path(self.folder.line_edit.value).expanduser().absolute(),
            [name for name, box in self.formats.items() if box.value],
            within_cutoff=self.which.value,
            overwrite=self.overwrite.value,
        )


def _unused_folder(images: Path | None) -> Path:
    """A new folder beside the images."""
    parent, stem = (images.parent, f"{images.name} hits") if images else (Path.home(), "hits")
    folders = (parent / (stem if number == 1 else f"{stem} {number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def _file_dialog(parent: QWidget, title: str, start: Path | None, then: OnPath) -> QFileDialog:
    dialog = QFileDialog(parent, title, str(start or ""))
    dialog.fileSelected.connect(lambda name: then(Path(name)))
    return dialog


def _open(dialog: QDialog) -> None:
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.open()
