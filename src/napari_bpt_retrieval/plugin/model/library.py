"""Choosing the images to search, and indexing them."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from napari_bpt_retrieval import Collection, IndexSettings, Progress, errors, warm_up
from napari_bpt_retrieval.frontend import find_index
from napari_bpt_retrieval.installing import missing_for_networks
from napari_bpt_retrieval.plugin.model import archive, checking
from napari_bpt_retrieval.plugin.model.canvas import LayerPixels
from napari_bpt_retrieval.plugin.model.findings import Findings
from napari_bpt_retrieval.plugin.model.glance import Glance, describe_grouping, glance_at
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.state import Offer, State, View
from napari_bpt_retrieval.plugin.model.words import quantify

_PROGRESS_INTERVAL = 0.25  # seconds; each step of the progress bar redraws napari's whole window
_PROGRESS_STEP = 0.02  # of a stage: so long a step shows however soon it comes
_TIMED_FOR = 3.0  # seconds of a stage before its pace tells the time left


def compile_kernels(state: State) -> State:
    return state.order("compile", Job(lambda _: warm_up(), topic="index"))


def choose(state: State, folder: Path | None, settings: IndexSettings | None = None) -> State:
    """Search `folder` from now on, or with None the open layers.

    A folder that has an index keeps that index's settings. For one that has none, the user is
    asked, unless `settings` are given.
    """
    folder, library = folder and Path(folder).expanduser().resolve(), state.library
    if folder != library.folder:
        own = settings or (IndexSettings() if library.folder else library.settings)
        state = _drop(archive.leave_images(state, offers=folder is not None))
        state = state.with_library(folder=folder, settings=own, glance=None)
    state = state.clear("offer", "index", "grouping")
    if folder is None:
        return state
    work = partial(glance_at, folder, state.library.settings)
    return _order(state, work, partial(_note_glance, asks=settings is None))


def set_method(state: State, name: str) -> State:
    """Choose the method for a folder that awaits it."""
    return state.with_library(settings=replace(state.library.settings, method=name))


def offer_collection_of(state: State, image: Path) -> State:
    folder = find_index(image)
    if folder is None or folder.resolve() == state.library.folder:
        return state
    text = f"{image.name} belongs to the indexed folder {folder.name}."
    return state.tell("offer", text, Offer("Use it", partial(choose, folder=folder)))


def set_layers(state: State, layers: Mapping[str, LayerPixels]) -> State:
    has_lost = not state.library.indexed_layers.items() <= layers.items()
    return (_drop(state) if has_lost else state).with_library(layers=layers)


def prepare(state: State) -> State:
    """Start whatever indexing a search has to wait for."""
    state = _drop(state) if state.library.has_new_layers else state
    return state if state.is_indexing or state.library.awaits_choice else _resume(state)


def configure(state: State, settings: IndexSettings) -> State:
    """Index anew with other settings; with nothing to index yet, keep them for later."""
    state = state.with_library(settings=settings).clear("grouping")
    if state.library.folder is None and state.library.collection is None:
        return state
    return build(_begin_anew(state))


def build(state: State, *, rebuild: bool = False) -> State:
    """Create the index, or bring it up to date."""
    state = (_begin_anew(state) if rebuild else state).clear("index", "rebuilt", "stale", "detail")
    library, glance, settings = state.library, state.library.glance, state.library.settings
    is_new = library.folder is None or (glance is not None and glance.stored is None)
    if is_new and library.collection is None and settings.smallest_object is None:
        settings = replace(settings, smallest_object=state.query.finer_detail(settings))
    state = state.with_library(settings=settings, awaits_choice=False)
    if library.folder is not None:
        reuse = not rebuild and glance is not None and glance.stored == settings
        # With no glance, the settings that the folder's index has are not known here.
        given = settings if glance or settings != IndexSettings() else None
        index = partial(_index_folder, library.folder, given, rebuild, reuse)
        return _order(state, index, _take_index)
    if not library.layers:
        problem = "There is nothing to search. Choose a folder, or open images."
        return _note_interruption(state).warn("index", problem)

    def work(ticket: Ticket) -> Collection:
        sources = {name: own.view(settings.axes).source for name, own in library.layers.items()}
        report = _make_reporter(ticket)
        return Collection.from_arrays(sources, settings, progress=report, stop=ticket.stop)

    return _order(state.with_library(indexed_layers=library.layers), work, _take_index)


def stop(state: State) -> State:
    text = f"Indexing stopped; {quantify(state.library.image_count, 'image')} can be searched."
    return _note_interruption(state.cancel("index")).tell("index", text, Offer("Resume", _resume))


def preview_grouping(state: State, pattern: str | None) -> State:
    """Tell what a pattern would make of the folder, before anything is indexed."""

    def show(state: State, text: object) -> State:
        return state.with_library(grouping=str(text))

    work = partial(describe_grouping, state.library.folder, state.library.settings, pattern)
    job = Job(work, show, topic=None, failed=show)
    return show(state, "Reading the files' names…").order("grouping", job)


def report(state: State, topic: str, error: errors.RetrievalError) -> State:
    """Show an error, with a button where indexing or installing cures it."""
    offer, library = None, state.library
    if isinstance(error, errors.TooFineError):
        is_finer = error.smallest_object != library.settings.smallest_object
        offer = offer_finer_index(error.smallest_object) if is_finer else None
    elif isinstance(error, errors.DamagedIndexError):
        offer = _REBUILD
    elif isinstance(error, errors.StaleHitError | errors.OutdatedIndexError):
        offer = Offer("Update index", build)
    elif isinstance(error, errors.MissingExtraError) and library.installing == "no":
        offer = Offer("Install", install) if has_installer() and missing_for_networks() else None
    return state.warn(topic, error, offer)


def has_installer() -> bool:
    return find_spec("napari_plugin_manager") is not None


def install(state: State) -> State:
    """Have the networks installed. That is done once, since napari must restart after it."""
    text = "Installing the networks, which takes some minutes…"
    return state.with_library(installing="asked").tell("install", text)


def offer_rebuild(state: State) -> State:
    return state.tell("index", "Discard the index, and index every image again?", _REBUILD)


def offer_finer_index(smallest_object: int) -> Offer:
    def refine(state: State) -> State:
        return configure(state, replace(state.library.settings, smallest_object=smallest_object))

    return Offer(f"Index at {smallest_object} px", refine)


_REBUILD = Offer("Rebuild", partial(build, rebuild=True))


def _order(state: State, work: Callable[[Ticket], object], then: Callable[..., State]) -> State:
    return state.order("index", Job(work, then, topic="index", failed=_note_interruption))


def _resume(state: State) -> State:
    if state.library.folder is not None and state.library.glance is None:
        return choose(state, state.library.folder)  # its index may have other settings
    return build(state)


def _note_interruption(state: State, _: object = None) -> State:
    is_wanted = state.is_search_wanted and state.library.collection is not None
    return state.with_library(progress=None).but(is_search_wanted=is_wanted)


def _drop(state: State) -> State:
    """Let go of the collection, and of all that was found in it."""
    state = checking.put_down(state).cancel("index").clear("search", "stale", "unproven")
    state = state.but(**vars(Findings()), view=View(state.step)).with_library(indexed_layers={})
    return state.with_library(collection=None, progress=None, awaits_choice=False)


def _begin_anew(state: State) -> State:
    """Go to the first step, where the progress shows, and search again once there is an index."""
    is_wanted = state.is_search_wanted or bool(state.spec.searched)
    return _drop(state).but(view=View(), measured=None, is_search_wanted=is_wanted)


def _index_folder(
    folder: Path, settings: IndexSettings | None, rebuild: bool, reuse: bool, ticket: Ticket
) -> Collection:
    searchable, show = 0, _make_reporter(ticket)

    def publish() -> None:
        ticket.post(partial(_use, collection=Collection.open(folder, upgrade=False)))

    def report(progress: Progress) -> None:
        nonlocal searchable
        show(progress)
        if progress.committed not in (0, searchable):
            searchable = progress.committed
            publish()

    if reuse:
        with suppress(errors.NoIndexError, errors.OutdatedIndexError):  # the build will tell
            publish()
    return Collection.build(
        folder, settings=settings, rebuild=rebuild, progress=report, stop=ticket.stop
    )


def _make_reporter(ticket: Ticket) -> Callable[[Progress], None]:
    began = shown_at = time.monotonic()
    shown = 0

    def report(progress: Progress) -> None:
        nonlocal began, shown_at, shown
        now, done, total = time.monotonic(), progress.done, progress.total
        if total == 0:  # a notice, such as why everything is indexed again
            ticket.post(lambda state: state.tell("rebuilt", progress.message))
            return
        # Images end in batches, so only the time since the stage began gives their pace.
        began = began if done else now
        is_due = now - shown_at > _PROGRESS_INTERVAL or done - shown >= _PROGRESS_STEP * total
        if is_due or done in (0, total):
            left = (now - began) * (total - done) / done if now - began > _TIMED_FOR else None
            shown_at, shown = now, done
            ticket.post(lambda state: state.with_library(progress=progress, seconds_left=left))

    return report


def _note_glance(state: State, glance: Glance, *, asks: bool) -> State:
    settings = glance.stored or state.library.settings
    state = state.with_library(glance=glance, settings=settings)
    if not (asks and glance.estimates):
        return build(state)
    is_chosen = settings.method != IndexSettings().method
    state = _offer_grouping(state.with_library(awaits_choice=True))
    return state if is_chosen else set_method(state, glance.suggested_method)


def _use(state: State, collection: Collection) -> State:
    library, settings, version = state.library, collection.settings, collection.version
    return state.with_library(
        collection=collection,
        version=library.version if version == library.version else version,  # compares at once
        settings=settings,
        glance=library.glance and replace(library.glance, stored=settings),
    )


def _take_index(state: State, collection: Collection) -> State:
    suggestion = state.library.glance and state.library.glance.suggestion
    told = [text for text in collection.notices if not (suggestion and text == suggestion.text)]
    if len(told) < len(collection.notices):  # here it comes with a button
        state = _offer_grouping(state.clear("rebuilt"))
    if told:
        state = state.tell("rebuilt", " ".join(told))
    return _use(state.with_library(progress=None), collection)


def _offer_grouping(state: State) -> State:
    glance = state.library.glance
    if glance is None or (suggestion := glance.suggestion) is None:
        return state

    def join(state: State) -> State:
        """Take up the pattern. A folder that awaits its choice goes on waiting."""
        settings = replace(state.library.settings, grouping=suggestion.pattern)
        if state.library.awaits_choice:
            return choose(state.with_library(settings=settings), state.library.folder)
        return configure(state.with_library(glance=replace(glance, suggestion=None)), settings)

    return state.tell("grouping", suggestion.text, Offer("Join", join))
