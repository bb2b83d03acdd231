"""Keeping the work: saved searches, their automatic copies, and exports."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from uuid import uuid4

from platformdirs import user_data_path

from napari_bpt_retrieval.engine.errors import ExportError
from napari_bpt_retrieval.engine.export import SUFFIX, export_hits, save_search
from napari_bpt_retrieval.plugin.model.jobs import Job, Jobs
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.notices import Notices, counted
from napari_bpt_retrieval.plugin.model.review import Review
from napari_bpt_retrieval.plugin.model.searcher import Searcher

AUTOSAVES_KEPT = 50


def autosave_folder() -> Path:
    return user_data_path("napari-bpt-retrieval", appauthor=False) / "autosave"


def autosaves() -> list[Path]:
    """The automatic copies, newest first."""
    return sorted(autosave_folder().glob(f"autosave *{SUFFIX}"), reverse=True)


class Archive:
    def __init__(
        self, jobs: Jobs, notices: Notices, library: Library, review: Review, searcher: Searcher
    ) -> None:
        #: This search's automatic copy, from its first mark on.
        self.autosave: Path | None = None
        self._notices, self._library = notices, library
        self._review, self._searcher = review, searcher
        self._autosaver = jobs.lane(partial(notices.error, "autosave"), must_finish=True)
        self._saver = jobs.lane(partial(notices.error, "saved"), must_finish=True)
        self._exporter = jobs.lane(partial(library.report, "export"), must_finish=True)
        self._autosaved: object = None
        review.marks.changed.connect(self._save_automatically)
        review.changed.connect(self._save_automatically)

    @property
    def exporting(self) -> bool:
        return self._exporter.busy

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        if self._searcher.request is None:
            self._notices.error("saved", "There is no search to save yet. Press Search first.")
            return
        write = self._writer(path, overwrite)
        self._saver.start(write, lambda _: self._notices.tell("saved", f"Saved {path.name}."))

    def export(
        self, folder: Path, formats: Sequence[str], *, within_cutoff: bool, overwrite: bool = False
    ) -> None:
        """Write the accepted hits, and if asked all others within the cut-off."""
        lists, marks, cutoff = self._review.lists, self._review.marks.all, self._review.cutoff
        if lists is None or self.exporting:
            return

        def work(job: Job) -> int:
            hits = (
                lists.within(cutoff, marks, job.stop)
                if within_cutoff and cutoff is not None
                else lists.accepted(marks)
            )
            if not hits:
                raise ExportError("There is nothing to export. Accept hits, or set a cut-off.")
            report = lists.results.rerun(cutoff=cutoff).report(marks, job.stop)
            export_hits(hits, folder, report, formats=formats, overwrite=overwrite)
            return len(hits)

        def done(count: int) -> None:
            self._notices.tell("export", f"Exported {counted(count, 'hit')} to {folder}.")

        self._notices.tell("export", "Exporting…")
        self._exporter.start(work, done)

    def set_aside(self) -> Path | None:
        """Finish this search's automatic copy and return it. The next search gets its own."""
        self._autosaver.join()
        path, self.autosave, self._autosaved = self.autosave, None, None
        return path

    def _save_automatically(self) -> None:
        request, marks = self._searcher.request, self._review.marks.all
        state = request, marks, self._review.cutoff
        if request is None or state == self._autosaved or not (marks or self.autosave):
            return
        self._autosaved = state
        name = f"autosave {datetime.now():%Y-%m-%d %H.%M.%S.%f} {uuid4().hex[:4]}{SUFFIX}"
        self.autosave = path = self.autosave or autosave_folder() / name
        write = self._writer(path, overwrite=True)

        def work(job: Job) -> None:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                write(job)
                for old in autosaves()[AUTOSAVES_KEPT:]:
                    old.unlink(missing_ok=True)
            except OSError as error:
                raise ExportError(
                    f"Marks cannot be saved automatically ({error}). Use Save search."
                ) from error

        self._autosaver.start(work)

    def _writer(self, path: Path, overwrite: bool) -> Callable[[Job], object]:
        """Freeze the search as it stands."""
        request, marks = self._searcher.request, self._review.marks.all
        assert request is not None
        folder, settings = self._library.folder, self._library.settings
        taught = {(mark.key, mark.grade) for mark in request.marks}
        request = replace(
            request,
            marks=tuple(mark for mark in marks if (mark.key, mark.grade) in taught),
            cutoff=self._review.cutoff,
        )
        pending = [mark for mark in marks if (mark.key, mark.grade) not in taught]
        return lambda _: save_search(
            path, request, folder, settings, pending_marks=pending, overwrite=overwrite
        )
