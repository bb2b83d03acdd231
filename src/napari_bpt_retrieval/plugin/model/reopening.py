"""Opening a saved search: its examples first, and its corrections once its folder is indexed."""

from napari_bpt_retrieval import Request, SavedSearch, load_search
from napari_bpt_retrieval.frontend import stored_settings
from napari_bpt_retrieval.plugin.model import archive, library, review, searching
from napari_bpt_retrieval.plugin.model.drafts import LoadedExample, load_examples
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.state import Offer, State, Step


def plan_reading(state: State) -> Job | None:
    if (path := state.to_open) is None:
        return None

    def work(_: Ticket) -> tuple[SavedSearch, list[LoadedExample], bool]:
        saved = load_search(path)
        is_indexed = bool(saved.folder and stored_settings(saved.folder))
        return saved, load_examples(saved.request), is_indexed

    def take(state: State, read: tuple[SavedSearch, list[LoadedExample], bool]) -> State:
        saved, examples, is_indexed = read
        state = archive.load(state, examples)
        state = state.but(to_open=None, reopening=(saved, *archive.read_place(path)))

        def search_there(state: State) -> State:
            return searching.search(library.choose(state, saved.folder, saved.index_settings))

        if is_indexed or saved.folder is None:
            return search_there(state)
        if saved.folder.is_dir():
            # A file from somebody else must not start writing to a folder unasked.
            text = f"This search was made on {saved.folder}, which has no index now."
            return state.tell("open", text, Offer("Index it", search_there))
        text = f"{saved.folder} is not there. Choose where the images are, and press Search."
        return state.warn("open", text)

    after = "autosave", "place", "save"
    return Job(work, take, path, after, topic="open", failed=lambda own, _: own.but(to_open=None))


def plan_resuming(state: State) -> Job | None:
    """It waits for the whole index, since a mark is placed only if its image is in there."""
    collection = state.library.collection
    if state.reopening is None or collection is None or not state.is_search_wanted:
        return None
    (saved, step, image), index = state.reopening, collection.index

    def take(state: State, request: Request) -> State:
        state = state.but(spec=state.spec.following(request), measured=request, reopening=None)
        state = state.but(best_per_image=request.per_image == 1)
        for notice in saved.notices_for(index):
            state = state.tell("open", notice)
        if state.step is not Step.EXAMPLE or step is Step.EXAMPLE:  # the user has gone on meanwhile
            return state
        state = state.with_checking(place=image if step is Step.CHECK else None)
        return review.go_to(state, step, image).but(is_search_wanted=True)

    return Job(lambda _: saved.request_for(index), take, collection, ("index",))
