"""The export, with its remembered choices."""

import json
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

from psygnal import Signal

from napari_bpt_retrieval import EXPORT_FORMATS, Progress, RetrievalError
from napari_bpt_retrieval.errors import ExportError
from napari_bpt_retrieval.plugin.model import archive
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.checking import Checking
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.notices import Notices, Offer, counted
from napari_bpt_retrieval.plugin.model.ranking import Ranking
from napari_bpt_retrieval.plugin.model.searcher import Searcher

Which = Literal["found", "checked", "accepted", "all"]
_PROGRESS_STEPS = 50  # each one redraws the dock


class Exporter:
    """Writes what the dock has counted, once the search has caught up with the last verdict."""

    changed = Signal()

    def __init__(
        self,
        background: Background,
        notices: Notices,
        library: Library,
        searcher: Searcher,
        ranking: Ranking,
        checking: Checking,
    ) -> None:
        self.which: Which = "found"
        self.formats = _remembered_formats()
        self._folder: Path | None = None
        #: Where this search was exported. Exporting there again replaces that without asking.
        self._written: set[Path] = set()
        self._waiting, self._ranking, self._checking = False, ranking, checking
        self._notices, self._library, self._searcher = notices, library, searcher
        self._worker = background.worker(self._failed, must_finish=True)
        searcher.changed.connect(self._proceed)
        checking.changed.connect(self._proceed)

    @property
    def busy(self) -> bool:
        return self._waiting or self._worker.busy

    @property
    def folder(self) -> Path:
        """Where the export goes: by default, a new folder beside the images."""
        if self._folder is None:
            images = self._library.folder
            parent, stem = (
                (images.parent, f"{images.name} hits") if images else (Path.home(), "hits")
            )
            folders = (parent / (stem if n == 1 else f"{stem} {n}") for n in count(1))
            return next(folder for folder in folders if not folder.exists())
        return self._folder

    def set_folder(self, folder: Path | None) -> None:
        self._folder = folder and folder.expanduser().absolute()
        self.changed.emit()

    def set_which(self, which: Which) -> None:
        self.which = which
        self.changed.emit()

    def set_format(self, name: str, on: bool) -> None:
        self.formats = [
            each for each in EXPORT_FORMATS if (on if each == name else each in self.formats)
        ]
        with suppress(OSError):  # then the choice lasts for this session
            _choices_file().parent.mkdir(parents=True, exist_ok=True)
            _choices_file().write_text(json.dumps({"formats": self.formats}), encoding="utf-8")
        self.changed.emit()

    def start_over(self) -> None:
        """Another search gets another folder."""
        self._written, self._waiting = set(), False
        self.set_folder(None)

    def export(self) -> None:
        if not self.busy:
            self._waiting = True
            self._notices.tell("export", "Exporting…")
            self._proceed()

    def _proceed(self) -> None:
        searcher = self._searcher
        if not self._waiting or searcher.busy or self._checking.is_recording:
            return
        self._waiting = False
        if searcher.outcome is None or not searcher.is_current:
            problem = "The search was stopped or has failed, so its count is out of date."
            self._notices.error("export", problem, Offer("Search", searcher.search))
            self.changed.emit()
            return
        results, which, formats = searcher.outcome.results, self.which, self.formats
        self._folder = folder = self.folder
        overwrite = folder in self._written

        top, per_image = self._ranking.top, 1 if searcher.best_per_image else None

        def work(ticket: Ticket) -> int:
            def report(progress: Progress) -> None:
                if progress.done % max(1, progress.total // _PROGRESS_STEPS) == 0:
                    ticket.post(partial(self._tell_progress, progress))

            chosen = results.found(stop=ticket.stop)
            if which == "all":
                chosen = results.rerun(top=top, per_image=per_image, cutoff=None, stop=ticket.stop)
            total = len(chosen.accepted if which == "accepted" else chosen)
            if which == "found" and results.request.filters:
                total = len(results.tables(stop=ticket.stop).hits)
            elif which == "checked":
                total = sum(hit.is_checked for hit in chosen)
            if which == "accepted" and not total:
                raise ExportError("There is nothing to export, because no hit is accepted.")
            (chosen if which == "all" else results).export(
                folder, formats, which, overwrite, progress=report, stop=ticket.stop
            )
            return total

        def done(total: int) -> None:
            self._written.add(folder)
            self._notices.tell("export", f"Exported {counted(total, 'object')} to {folder}.")
            self.changed.emit()

        self._worker.start(work, done, self._stopped)
        self.changed.emit()

    def _tell_progress(self, progress: Progress) -> None:
        text = f"Exporting: {progress.done:,} of {progress.total:,}…"
        self._notices.tell("export", text, Offer("Stop", self._worker.stop))

    def _stopped(self) -> None:
        self._notices.tell("export", "The export was stopped, and the folder is as it was.")
        self.changed.emit()

    def _failed(self, error: RetrievalError) -> None:
        folder = self.folder
        self.changed.emit()
        if isinstance(error, ExportError) and folder not in self._written and folder.is_dir():
            self._notices.error("export", error, Offer("Replace", lambda: self._replace(folder)))
        else:
            self._library.report("export", error)

    def _replace(self, folder: Path) -> None:
        self._written.add(folder)
        self.set_folder(folder)
        self.export()


def _choices_file() -> Path:
    return archive.data_folder() / "export.json"


def _remembered_formats() -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        chosen: Any = json.loads(_choices_file().read_text(encoding="utf-8"))["formats"]
        return [name for name in EXPORT_FORMATS if name in chosen] or list(EXPORT_FORMATS)
    return list(EXPORT_FORMATS)
