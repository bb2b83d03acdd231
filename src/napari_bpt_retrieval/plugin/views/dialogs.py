"""The dock's dialogs. None blocks: background work goes on while one is open."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QDialog, QFileDialog, QInputDialog, QPlainTextEdit, QWidget

from napari_bpt_retrieval.frontend import SEARCH_SUFFIX
from napari_bpt_retrieval.images import Colour
from napari_bpt_retrieval.plugin.views.parts import button, stack

OnPath = Callable[[Path], object]
SAVED_SEARCHES = f"Saved searches (*{SEARCH_SUFFIX})"


def ask_for_path(parent: QWidget, title: str, start: Path | None, kinds: str, then: OnPath) -> None:
    """Ask for a file of some `kinds`, or with none for a folder."""
    dialog, modes = QFileDialog(parent, title, str(start or ""), kinds), QFileDialog.FileMode
    dialog.setFileMode(modes.ExistingFile if kinds else modes.Directory)
    dialog.fileSelected.connect(lambda name: then(Path(name)))
    _open(dialog)


def ask_where_to_save(parent: QWidget, start: Path | None, then: OnPath) -> None:
    """The dialog itself asks before it lets the user choose a file that exists."""
    dialog = QFileDialog(parent, "Save", str(start or ""), SAVED_SEARCHES)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(SEARCH_SUFFIX)
    dialog.fileSelected.connect(lambda name: then(Path(name)))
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
    stack(dialog, page, button("Close", dialog.reject))
    dialog.resize(640, 360)
    _open(dialog)


def ask_for_text(parent: QWidget, title: str, start: str, then: Callable[[str], object]) -> None:
    dialog = QInputDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setLabelText(title)
    dialog.setTextValue(start)
    dialog.textValueSelected.connect(then)
    _open(dialog)


def _open(dialog: QDialog) -> None:
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.open()
