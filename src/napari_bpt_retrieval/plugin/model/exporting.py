"""The export, with its remembered choices."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from napari_bpt_retrieval import Progress, RetrievalError
from napari_bpt_retrieval.errors import ExportError
from napari_bpt_retrieval.frontend import EXPORT_FORMATS
from napari_bpt_retrieval.plugin.model import archive, searching
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.state import Offer, State
from napari_bpt_retrieval.plugin.model.words import quantify

_CHOICES = "export.json"
_RECORD = "export-record.json"  # in which an export says how many hits it has
_PROGRESS_STEPS = 50  # each one redraws the dock


def recall_formats() -> Sequence[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        chosen = json.loads((archive.data_folder() / _CHOICES).read_bytes())["formats"]
        return [name for name in EXPORT_FORMATS if name in chosen] or EXPORT_FORMATS
    return EXPORT_FORMATS


def set_format(state: State, name: str, on: bool) -> State:
    formats = [e for e in EXPORT_FORMATS if (on if e == name else e in state.export_formats)]
    with suppress(OSError):  # then the choice lasts until the dock closes
        archive.data_folder().mkdir(parents=True, exist_ok=True)
        (archive.data_folder() / _CHOICES).write_text(json.dumps({"formats": formats}), "utf-8")
    return state.but(export_formats=formats)


def folder_of(state: State) -> Path:
    """Where the export goes: by default, a new folder beside the images."""
    if state.export_folder:
        return state.export_folder
    images = state.library.folder
    parent, stem = (images.parent, f"{images.name} hits") if images else (Path.home(), "hits")
    folders = (parent / (stem if n == 1 else f"{stem} {n}") for n in count(1))
    return next(folder for folder in folders if not folder.exists())


def set_folder(state: State, folder: Path | None) -> State:
    return state.but(export_folder=folder and folder.expanduser().absolute())


def export(state: State) -> State:
    if "export" in state.orders:
        return state
    return state.but(is_export_wanted=True).tell("export", "Exporting…")


def begin_when_current(state: State) -> State:
    """Write what the dock has counted, once the search has caught up with the last correction."""
    if not state.is_export_wanted or state.is_search_wanted or state.checking.is_finished:
        return state
    if searching.plan_search(state):
        return state
    state = state.but(is_export_wanted=False)
    if (results := state.results) is None or not state.is_current:
        problem = "The search was stopped or has failed, so its count is out of date."
        return state.warn("export", problem, Offer("Search", searching.search))
    folder, which = folder_of(state), state.export_which

    def work(ticket: Ticket) -> int:
        def report(progress: Progress) -> None:
            text = f"Exporting: {progress.done:,} of {progress.total:,}…"
            if progress.done % max(1, progress.total // _PROGRESS_STEPS) == 0:
                ticket.post(lambda state: state.tell("export", text, Offer("Stop", _stop)))

        chosen, stop, replaces = results, ticket.stop, folder in state.exported
        if which == "accepted" and not results.accepted:
            raise ExportError("There is nothing to export, because no hit is accepted.")
        if which == "all":
            top, per_image = state.ranking.top, 1 if state.best_per_image else None
            chosen = results.rerun(top=top, per_image=per_image, cutoff=None, stop=stop)
        chosen.export(folder, state.export_formats, which, replaces, progress=report, stop=stop)
        return int(json.loads((folder / _RECORD).read_bytes())["hits"])

    def own(state: State) -> State:
        """Let this search replace what is in the folder."""
        return state.but(exported=state.exported | {folder})

    def tell(state: State, total: int) -> State:
        state = own(state) if state.export_folder == folder else state
        return state.tell("export", f"Exported {quantify(total, 'object')} to {folder}.")

    def offer_to_replace(state: State, error: RetrievalError) -> State:
        if not (isinstance(error, ExportError) and folder.is_dir()) or folder in state.exported:
            return state
        offer = Offer("Replace", lambda state: export(own(set_folder(state, folder))))
        return state.warn("export", error, offer)

    job = Job(work, tell, topic="export", failed=offer_to_replace, must_finish=True)
    return set_folder(state, folder).order("export", job)


def _stop(state: State) -> State:
    return state.cancel("export").tell("export", "The export was stopped.")
