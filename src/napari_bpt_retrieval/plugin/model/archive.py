"""Keeping the work: saving a search, its automatic copy, and ending it without losing it."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from uuid import uuid4

from platformdirs import user_data_path

from napari_bpt_retrieval.errors import ExportError
from napari_bpt_retrieval.frontend import SEARCH_SUFFIX, ImageKey, save_search
from napari_bpt_retrieval.plugin.model import checking
from napari_bpt_retrieval.plugin.model.drafts import LoadedExample, QueryState, load_examples
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.spec import Corrections, ObjectClass, Spec
from napari_bpt_retrieval.plugin.model.state import Offer, State, Step, Work
from napari_bpt_retrieval.plugin.model.words import quantify

_PLACE = ".json"  # the suffix of the note beside a copy
_OUTLAST_A_SEARCH = ("compile", "index", "grouping", "autosave", "save", "export")


def data_folder() -> Path:
    return user_data_path("napari-bpt-retrieval", appauthor=False)


def autosave_folder() -> Path:
    return data_folder() / "autosave"


def list_autosaves() -> list[Path]:
    """The automatic copies, newest first."""
    return sorted(autosave_folder().glob(f"autosave *{SEARCH_SUFFIX}"), reverse=True)


def read_place(path: Path) -> tuple[Step, ImageKey | None]:
    """The step and the whole image that the user was at, if this is an automatic copy."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        place = json.loads((autosave_folder() / path.name).with_suffix(_PLACE).read_bytes())
        image = place["image"] and (str(place["image"][0]), tuple(map(int, place["image"][1])))
        return Step[place["step"]], image or None
    return Step.EXAMPLE, None


def save(state: State, path: Path, *, overwrite: bool = False) -> State:
    if not state.spec.searched:
        return state.warn("saved", "There is no search to save yet. Click an object first.")

    def tell(state: State, _: object) -> State:
        return state.tell("saved", f"Saved {path.name}.")

    job = Job(_make_writer(state, path, overwrite), tell, topic="saved", must_finish=True)
    return state.order("save", job)


def open_search(state: State, path: Path) -> State:
    return state.but(to_open=path).clear("reopen", "open")


def offer_last(state: State) -> State:
    text, last = "Your last search was saved, with its corrections.", list_autosaves()[:1]
    return state.tell("reopen", text, _offer_reopening(last[0])) if last else state


def offer_to_delete_autosaves(state: State) -> State:
    """Nothing else deletes a copy, since it may be all that there is of somebody's work."""
    old = [path for path in list_autosaves() if path != state.autosave]

    def delete(state: State) -> State:
        try:
            for path in (path for path in old if path != state.autosave):
                path.unlink(missing_ok=True)
                path.with_suffix(_PLACE).unlink(missing_ok=True)
        except OSError as error:
            return state.warn("saved", f"A copy cannot be deleted: {error}")
        return state.clear("reopen")

    if not old:
        return state.tell("saved", "There is no automatic copy of an earlier search.")
    text = f"Delete the automatic copies of all earlier searches? There are {len(old):,}."
    return state.tell("saved", text, Offer("Delete", delete))


def name_autosave(state: State) -> State:
    sheet, objects = state.checking.sheet, state.checking.objects
    has_work = state.corrections or state.spec.rois or (sheet and objects is not sheet.start)
    if state.autosave or not (has_work and state.spec.searched):
        return state
    name = f"autosave {datetime.now():%Y-%m-%d %H.%M.%S.%f} {uuid4().hex[:4]}{SEARCH_SUFFIX}"
    return state.but(autosave=autosave_folder() / name)


def plan_autosave(state: State) -> Job | None:
    if (path := state.autosave) is None or not state.spec.searched:
        return None

    def work(ticket: Ticket) -> None:
        try:
            _make_private(path.parent)
            _make_writer(state, path, overwrite=True)(ticket)
        except OSError as error:
            problem = f"Marks cannot be saved automatically ({error}). Use Save search."
            raise ExportError(problem) from error

    sheet, objects = state.checking.sheet, state.checking.objects
    edits = objects if sheet and objects is not sheet.start else None
    key = state.spec, edits, state.best_per_image, state.measured is None
    return Job(work, key=key, after=("preview",), basis=path, topic="autosave", must_finish=True)


def plan_place(state: State) -> Job | None:
    if (path := state.autosave) is None or state.outcome is None:
        return None
    place = state.view.image if state.step is Step.RESULT else state.checking.place
    note = json.dumps({"step": state.step.name, "image": isinstance(place, tuple) and place})

    def work(_: Ticket) -> None:
        with suppress(OSError):  # the copy itself tells if the folder cannot be written
            _make_private(path.parent)
            path.with_suffix(_PLACE).write_text(note, encoding="utf-8")

    return Job(work, key=(path, note), must_finish=True)


def end_search(state: State) -> State:
    """Let go of all but the classes and their paint. The automatic copy is the way back."""
    ended = name_autosave(checking.read(state))
    corrections, last_copy = checking.include_edits(ended), plan_autosave(ended)
    state = state.cancel(*(name for name in state.orders if name not in _OUTLAST_A_SEARCH))
    state = state.but(**vars(Work()), spec=Spec(state.spec.classes).unsearched())
    state = state.clear("search", "stale", "unproven", "unplaced", "left out", "export", "mend")
    state = state.clear("slider", "training", "undo")
    if last_copy is None or ended.autosave is None:
        return state
    state = state.order("autosave", last_copy).clear("reopen")
    text = f"The last search was saved with {_summarise(corrections)}."
    return state.tell("reopen", text, _offer_reopening(ended.autosave)) if corrections else state


def new_query(state: State, classes: Sequence[ObjectClass] = ()) -> State:
    """Begin another query. Names and settings that were never used stay for it."""
    ended, query = checking.read(state).but(ended=None), state.query
    keeps = not (classes or query.was_painted)
    spec = Spec(tuple(classes) or (state.spec.classes if keeps else (ObjectClass(),))).unsearched()
    state = end_search(state).clear("query", "detail", "shown", "pick")
    return state.but(
        ended=ended, query=QueryState(analysis=query.analysis), spec=spec, reopening=None
    )


def take_up(state: State, ended: State) -> State:
    """Go back to an earlier query, and to its corrections if the images are the same."""
    state = new_query(state, ended.spec.classes).but(query=ended.query)
    return _carry_on(state, ended) if ended.library.folder == state.library.folder else state


def load(state: State, examples: Sequence[LoadedExample]) -> State:
    """Make a saved search's examples the query, once they have their layers."""
    classes = {each.object_class.name: each.object_class for each in examples}
    return new_query(state, list(classes.values())).but(loaded=examples)


def leave_images(state: State, *, offers: bool) -> State:
    """End the search, and offer to count the next images as it counted these."""
    ended = checking.read(state)

    def carry_over(state: State) -> State:
        classes = ended.spec.searched
        if [each.examples for each in classes] != list(map(state.query.examples_of, classes)):
            state = load(state, load_examples(ended.spec.request(None, None)))
        state = _carry_on(end_search(state), ended).with_spec(within=None)
        return state.but(is_search_wanted=True).clear("reopen")

    if not (offers and ended.spec.searched):
        return end_search(state)
    corrections = checking.include_edits(ended)
    with_corrections = f", with {_summarise(corrections)}," if corrections else ""
    text = f"The last search{with_corrections} can count this folder too."
    return end_search(state).tell("reopen", text, Offer("Use it", carry_over))


def _carry_on(state: State, ended: State) -> State:
    spec = replace(_complete_spec(ended), classes=state.spec.classes)
    return state.but(spec=spec, measured=ended.measured)


def _complete_spec(state: State) -> Spec:
    return replace(state.spec, corrections=checking.include_edits(state))


def _make_private(folder: Path) -> None:
    """The copies hold parts of the user's images, which the computer's other users must not see."""
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # some file systems have no permissions
        folder.chmod(0o700)


def _offer_reopening(path: Path) -> Offer:
    return Offer("Reopen", partial(open_search, path=path))


def _summarise(corrections: Corrections) -> str:
    counts = {"mark": len(corrections.marks), "check": len(corrections.checks)}
    return " and ".join(quantify(count, noun) for noun, count in counts.items() if count)


def _make_writer(state: State, path: Path, overwrite: bool) -> Callable[[Ticket], None]:
    def write(_: Ticket) -> None:
        spec, library = _complete_spec(state), state.library
        request = spec.request(library.collection, state.measured)
        request = replace(request, per_image=1 if state.best_per_image else None)
        save_search(path, request, library.folder, library.settings, overwrite=overwrite)

    return write
