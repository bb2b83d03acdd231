"""Keeping the work: saved searches and their automatic copies."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from uuid import uuid4

from platformdirs import user_data_path

from napari_bpt_retrieval import SEARCH_SUFFIX, ImageKey, Request, save_search
from napari_bpt_retrieval.errors import ExportError
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.checking import Checking
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.marks import Marks
from napari_bpt_retrieval.plugin.model.notices import Notices
from napari_bpt_retrieval.plugin.model.review import Review, Step
from napari_bpt_retrieval.plugin.model.searcher import Searcher

AUTOSAVES_KEPT = 50
_PLACE = ".json"  # the suffix of the note beside a copy


def data_folder() -> Path:
    return user_data_path("napari-bpt-retrieval", appauthor=False)


def autosave_folder() -> Path:
    return data_folder() / "autosave"


def autosaves() -> list[Path]:
    """The automatic copies, newest first."""
    return sorted(autosave_folder().glob(f"autosave *{SEARCH_SUFFIX}"), reverse=True)


def place_in(autosave: Path) -> tuple[Step, ImageKey | None]:
    """The step and the whole image that the user was at, when a copy was last written."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        place = json.loads(autosave.with_suffix(_PLACE).read_bytes())
        image = place["image"] and (str(place["image"][0]), tuple(map(int, place["image"][1])))
        return Step[place["step"]], image
    return Step.EXAMPLE, None


class Archive:
    """Saves the search when asked, and by itself at every mark and every edit."""

    def __init__(
        self,
        background: Background,
        notices: Notices,
        library: Library,
        marks: Marks,
        searcher: Searcher,
        review: Review,
        checking: Checking,
    ) -> None:
        #: This search's automatic copy, from its first mark on.
        self.autosave: Path | None = None
        self._notices, self._library = notices, library
        self._marks, self._searcher = marks, searcher
        self._review, self._checking = review, checking
        self._autosaver = background.worker(partial(notices.error, "autosave"), must_finish=True)
        self._saver = background.worker(partial(notices.error, "saved"), must_finish=True)
        self._autosaved: object = None
        self._noted: object = None
        marks.changed.connect(self._save_automatically)
        searcher.finished.connect(self._on_outcome)
        checking.edited.connect(self._on_edit)
        review.changed.connect(self._note_place)

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        if self._searcher.request is None:
            self._notices.error("saved", "There is no search to save yet. Click an object first.")
            return
        write = self._writer(path, overwrite)
        self._saver.start(write, lambda _: self._notices.tell("saved", f"Saved {path.name}."))

    def set_aside(self) -> Path | None:
        """Finish this search's automatic copy and return it. The next search gets its own."""
        self._autosaver.join()
        path, self.autosave, self._autosaved = self.autosave, None, None
        return path

    def _on_outcome(self, reranked: bool) -> None:
        self._save_automatically(again=reranked)

    def _on_edit(self) -> None:
        self._save_automatically(again=True)

    def _note_place(self) -> None:
        review, place = self._review, self._checking.place
        image = place if isinstance(place, tuple) else None
        image = review.image if review.step is Step.RESULT else image
        note = self.autosave, json.dumps({"step": review.step.name, "image": image})
        if self.autosave and review.outcome and note != self._noted:
            self._noted = note
            with suppress(OSError):  # the copy itself tells if the folder cannot be written
                self.autosave.parent.mkdir(parents=True, exist_ok=True)
                self.autosave.with_suffix(_PLACE).write_text(note[1], encoding="utf-8")

    def _save_automatically(self, *, again: bool = False) -> None:
        if (request := self._searcher.request) is None:
            return
        if not (self.autosave or self._checking.corrections or request.rois):
            return
        state = self._marks.now, request.cutoff, request.filters, request.thresholds, request.rois
        if state == self._autosaved and not again:
            return
        self._autosaved = state
        name = f"autosave {datetime.now():%Y-%m-%d %H.%M.%S.%f} {uuid4().hex[:4]}{SEARCH_SUFFIX}"
        self.autosave = path = self.autosave or autosave_folder() / name
        write = self._writer(path, overwrite=True)

        def work(ticket: Ticket) -> None:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                write(ticket)
                for old in autosaves()[AUTOSAVES_KEPT:]:
                    old.unlink(missing_ok=True)
                    old.with_suffix(_PLACE).unlink(missing_ok=True)
            except OSError as error:
                raise ExportError(
                    f"Marks cannot be saved automatically ({error}). Use Save search."
                ) from error

        self._autosaver.start(work, gives_way=True)
        self._note_place()

    def _writer(self, path: Path, overwrite: bool) -> Callable[[Ticket], object]:
        """Freeze the search as it stands."""
        request = self._searcher.request
        assert request is not None
        request = self._searcher.corrected(request, self._checking.corrections)
        folder, settings = self._library.folder, self._library.settings
        per_image = 1 if self._searcher.best_per_image else None
        request = replace(request, top=Request.top, per_image=per_image)
        return lambda _: save_search(path, request, folder, settings, overwrite=overwrite)
