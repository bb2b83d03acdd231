"""The choice that a new folder needs: the best masks, or a quick index."""

from collections.abc import Callable

from qtpy.QtWidgets import QRadioButton, QWidget

from napari_bpt_retrieval import Estimate
from napari_bpt_retrieval.installing import install_command, missing_for_networks
from napari_bpt_retrieval.plugin.model.glance import BEST, QUICK
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.notices import Notices, duration
from napari_bpt_retrieval.plugin.views.installer import has_installer, install
from napari_bpt_retrieval.plugin.views.parts import Paragraph, button, leading, row, stack, tooltip


class IndexOffer(QWidget):
    """It shows only while the library awaits the choice."""

    def __init__(
        self, library: Library, notices: Notices, open_options: Callable[[], object]
    ) -> None:
        super().__init__()
        self._library, self._notices = library, notices
        self.best, self.quick = QRadioButton(), QRadioButton()
        self.best.setToolTip(tooltip("The learned method: SAM 2 and DINOv2 outline and describe."))
        self.quick.setToolTip(tooltip("The default method, which needs no model."))
        self.best.clicked.connect(lambda *_: library.set_method(BEST))
        self.quick.clicked.connect(lambda *_: library.set_method(QUICK))
        self.note = Paragraph()
        self.install = button("Install the networks", self._install, "With napari's own installer.")
        library.installer = self._install if has_installer() else None
        self.start = leading(button("Index the folder", library.build))
        self.options = button("Options…", open_options, "Channels, detail and more")
        stack(
            self,
            self.best,
            self.quick,
            self.note,
            self.install,
            row(self.start, self.options, stretch=self.start),
        )
        library.changed.connect(self._refresh)
        self._refresh()

    def _install(self) -> None:
        self._library.installer = None  # one at a time, and napari must restart after it
        self._notices.tell("install", "Installing the networks, which takes some minutes…")
        install(missing_for_networks(), self, self._on_installed)
        self._refresh()

    def _on_installed(self, has_worked: bool) -> None:
        if has_worked:
            self._notices.tell("install", "The networks are installed. Restart napari to use them.")
        else:
            command = install_command(missing_for_networks())
            self._notices.error("install", f"Installing failed. To see why, run: {command}")

    def _refresh(self) -> None:
        library, glance = self._library, self._library.glance
        self.setVisible(library.awaits_choice)
        if not library.awaits_choice or glance is None:
            return
        best = glance.estimates[BEST]
        self.best.setText(f"Best masks: {_cost(best)}")
        self.quick.setText(f"Quick: {_cost(glance.estimates[QUICK])}")
        self.best.setEnabled(not best.missing_packages)
        self.best.setChecked(library.settings.method == BEST)
        self.quick.setChecked(library.settings.method == QUICK)
        notes = []
        self.install.setVisible(bool(best.missing_packages) and has_installer())
        self.install.setEnabled(library.installer is not None)
        if best.missing_packages and has_installer():
            notes.append("The best masks need PyTorch and transformers, a large download.")
        elif best.missing_packages:
            command = install_command(best.missing_packages)
            notes.append(f"For the best masks, run this and restart napari:\n{command}")
        if glance.has_channels and library.settings.channels is None:
            notes.append(f"All {len(glance.channels)} channels will be indexed; see Options.")
        self.note.setText("\n".join(notes))
        self.note.setVisible(bool(notes))


def _cost(estimate: Estimate) -> str:
    download = (
        f", {estimate.download_bytes / 1e6:.0f} MB download" if estimate.download_bytes else ""
    )
    return f"about {duration(estimate.seconds)}{download}"
