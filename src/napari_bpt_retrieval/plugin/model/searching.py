"""From the paint to the spec, from the spec to its outcome, and from that to the count."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

from napari_bpt_retrieval import Hit, Request, Results
from napari_bpt_retrieval.frontend import ImageKey
from napari_bpt_retrieval.plugin.model import checking, library, tuning
from napari_bpt_retrieval.plugin.model.findings import Count, Distances, Searched
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.spec import Corrections
from napari_bpt_retrieval.plugin.model.state import Offer, State, Step
from napari_bpt_retrieval.plugin.model.words import quantify

#: The histogram shows as many hits beyond the cut-off as within it, but between these numbers.
_FEWEST_BEYOND, _MOST_BEYOND = 40, 2000
_MOST_REJECTED = 100  # the latest ones get a tick; each has to be measured again
#: Finding what is left out walks the whole folder. In a larger one, that waits for Check or Result.
_FEW_IMAGES = 2000


def search(state: State) -> State:
    """Search the paint now. What could not be read is read again, so that its error is told."""
    drafts = (own if own.readings else replace(own, analysis=None) for own in state.query.drafts)
    state = state.with_query(drafts=tuple(drafts)).but(is_search_wanted=True, halted=None)
    return state.clear("reopen", "open", "saved", "export", "pick", "rebuilt")


def stop(state: State) -> State:
    return state.but(is_search_wanted=False, halted=state.spec)


def keep_to_found_images(state: State, on: bool) -> State:
    """Search only the images in which something is found, or all images again."""
    return state.with_spec(within=frozenset(state.count.by_image) if on and state.count else None)


def follow_spec(state: State) -> State:
    """A search that has failed says nothing about the next spec."""
    return state if state.halted in (None, state.spec) else state.but(halted=None).clear("search")


def follow_paint(state: State) -> State:
    """Take the paint into the spec: when asked, and under Example whenever it changes."""
    query, images = state.query, state.library
    if not query.is_settled or state.loaded or "pick" in state.orders:
        return state
    before = [each.examples for each in state.spec.searched]
    now = list(filter(None, map(query.examples_of, state.spec.classes)))
    if not state.is_search_wanted:
        may_index = images.has_new_layers and images.has_few_open_pixels
        is_due = before != now if images.is_ready else may_index
        follows = state.step is Step.EXAMPLE and not state.reopening
        if not (is_due and follows and now and query.is_readable):
            return state
    if not query.is_painted:
        problem = "Nothing is painted. Press New query, then click or paint the object."
        return state.but(is_search_wanted=False).warn("query", problem)
    if not images.is_ready:
        return library.prepare(state.but(is_search_wanted=True))
    if state.reopening:
        return state
    state = state.but(is_search_wanted=False)
    if not query.is_readable:
        return state
    if before and before != now:  # only the same examples have the same distances
        state = state.with_spec(cutoff=None).but(measured=None)
    for each in state.spec.classes:
        labels = tuple(query.colours_of(each))
        state = state.with_class(each.name, examples=query.examples_of(each), labels=labels)
    return state


def plan_search(state: State) -> Job | None:
    spec, earlier = state.spec, state.outcome
    collection, version = state.library.collection, state.library.version
    if collection is None or state.is_search_wanted or not spec.searched or spec == state.halted:
        return None
    # The count takes in the other images once indexing has ended.
    stays = earlier and state.is_indexing and earlier.spec.searched == spec.searched
    if earlier and (stays or earlier.version == version):
        if earlier.spec == spec:
            return None
        collection, version = earlier.collection, earlier.version

    drifts = (
        earlier is not None
        and earlier.collection is collection
        and earlier.spec.cutoff == spec.cutoff is not None
        and (earlier.spec.corrections, earlier.spec.network) != (spec.corrections, spec.network)
    )

    def work(ticket: Ticket) -> Searched:
        request = replace(spec.request(collection, state.measured), top=1)
        if earlier is None or earlier.collection is not collection:
            results = collection.run(request, stop=ticket.stop)
        elif differences := _find_differences(request, earlier.results.request):
            results = earlier.results.rerun(stop=ticket.stop, **differences)
        else:
            results = earlier.results
        outcome = Searched(spec, collection, version, results)
        return _keep_count(outcome, earlier, ticket) if earlier and drifts else outcome

    def take(state: State, outcome: Searched) -> State:
        if state.spec.cutoff == spec.cutoff:
            state = state.with_spec(cutoff=outcome.spec.cutoff)
        return _take_outcome(state, outcome)

    is_learning = earlier is not None and earlier.spec.basis == spec.basis
    after = ("preview",) if is_learning else ()
    job = Job(work, take, (spec, version), after, spec.basis)
    return replace(job, failed=lambda state, _: state.but(halted=spec))


def plan_count(state: State) -> Job | None:
    if (outcome := state.outcome) is None:
        return None

    def work(ticket: Ticket) -> Count:
        found, by_image = outcome.results.found(stop=ticket.stop), defaultdict(list)
        for hit in found:
            by_image[hit.image].append(hit)
        return Count(outcome, found, dict(by_image), Counter(hit.class_name for hit in found))

    def take(state: State, count: Count) -> State:
        return tell_if_unproven(state.but(count=count), count.found)

    # The next frame needs no count, and the user is waiting for it.
    return Job(work, take, outcome, ("sheet",) * (state.step is Step.CHECK), outcome.basis)


def tell_if_unproven(state: State, results: Results) -> State:
    if results.proven or "unproven" in state.notices:
        return state
    text = "These are the best hits found, not proven: there are too many fits to try all."
    return state.tell("unproven", text)


def plan_distances(state: State) -> Job | None:
    if (count := state.count) is None or "distances" not in state.watched or not state.is_counted:
        return None

    def work(ticket: Ticket) -> Distances:
        results, found, by_class = count.outcome.results, count.found, defaultdict(list)
        beyond = min(max(len(found), _FEWEST_BEYOND), _MOST_BEYOND)
        for hit in results.rerun(top=len(found) + beyond, cutoff=None, stop=ticket.stop):
            by_class[hit.class_name].append(hit.distance)
        marks = [mark for mark in results.request.marks if mark.grade < 0][-_MOST_REJECTED:]
        rejected = results.hits_for(replace(mark, grade=1.0) for mark in marks)
        ticks = ([hit.distance for hit in hits] for hits in (found.accepted, rejected))
        return Distances(dict(by_class), *ticks)

    return Job(work, lambda state, own: state.but(distances=own), count, ("preview",))


def plan_survey(state: State) -> Job | None:
    """List the searched images, and say which have no count."""
    outcome, is_indexing = state.outcome, state.is_indexing
    is_needed = state.step in (Step.CHECK, Step.RESULT)
    if outcome is None or not (is_needed or len(outcome.collection) <= _FEW_IMAGES):
        return None
    results = outcome.results

    def take(state: State, survey: tuple[Sequence[ImageKey], str | None]) -> State:
        state, left_out = state.but(images=survey[0]), survey[1]
        if not left_out or is_indexing:  # the count says that it is only of the images so far
            return state.clear("left out")
        offer = Offer("Update index", library.build) if results.stale else None
        return state.tell("left out", left_out, offer)

    key = outcome.version, outcome.spec.within, outcome.spec.searched, is_needed, is_indexing
    after = ("preview",) if is_needed else ("preview", "count")
    return Job(lambda _: (results.searched_images, results.left_out()), take, key, after)


def _take_outcome(state: State, outcome: Searched) -> State:
    results, earlier = outcome.results, state.outcome
    if earlier is None or earlier.collection is not outcome.collection:
        state, outcome = _follow_files(state, outcome)
    if earlier and earlier.results.request.is_in_planes != results.request.is_in_planes:
        # Images go by other names now.
        state = checking.put_down(state).with_checking(place=None).with_view(image=None)
        state = state.but(images=(), count=None, preview=None)
    if earlier is None:
        state = _ask_if_time(state, outcome)
    if earlier is None or earlier.basis != outcome.basis:
        state = state.clear("stale", "unplaced", "unproven")
        if results.unplaced_marks:
            marks = quantify(len(results.unplaced_marks), "mark")
            text = f"The images of {marks} have changed or are not here, so these only teach."
            state = state.tell("unplaced", text)
    return state.but(outcome=outcome, measured=results.request).clear("search")


def _ask_if_time(state: State, outcome: Searched) -> State:
    """An open layer seldom says whether its slider is depth or time, and the counts differ."""
    layers, results = state.library.indexed_layers.values(), outcome.results
    is_unsaid = any(len(own.shape) > 2 and not (own.slider or own.file) for own in layers)
    if not (is_unsaid and outcome.collection.index.stacks) or results.request.is_in_planes:
        return state
    text = "The slider is taken for depth, so an object that spans slices is counted once."
    return state.tell("slider", text, Offer("It is time", partial(tuning.edit_all, planes=True)))


def _keep_count(outcome: Searched, earlier: Searched, ticket: Ticket) -> Searched:
    """Move a cut-off that the user has set, so that it lets in as many unjudged hits as it did.

    Corrections change all distances, and the same number would soon mean something else.
    """
    both = outcome.spec.corrections, earlier.spec.corrections
    marks, frames = both[0].marks.keys() | both[1].marks.keys(), defaultdict(list)
    for check in (*both[0].checks, *both[1].checks):
        frames[check.frame.image].append(check.frame)

    def is_judged(hit: Hit) -> bool:
        if any(hit.image in each.by_image for each in both) and hit.key in marks:
            return True
        is_in_check = any(frame.holds(hit.drawn) for frame in frames[hit.image])
        return is_in_check or hit.is_example or hit.is_checked

    results, before = outcome.results, earlier.results.found(stop=ticket.stop)
    count = sum(not is_judged(hit) for hit in before)
    top = len(before) + len(marks) + sum(len(check.marks) for check in both[0].checks) + 1
    ranked = results.rerun(top=top, cutoff=None, stop=ticket.stop)
    if not (count and (distances := [hit.distance for hit in ranked if not is_judged(hit)])):
        return outcome
    cutoff = (distances[:count][-1] + distances[: count + 1][-1]) / 2
    results = results.rerun(cutoff=cutoff, stop=ticket.stop)
    return replace(outcome, spec=replace(outcome.spec, cutoff=cutoff), results=results)


def _follow_files(state: State, outcome: Searched) -> tuple[State, Searched]:
    """Give marks and checks the names that their files have in this collection."""
    own, results = state.corrections, outcome.results
    checks = results.checks if own.checks == outcome.spec.corrections.checks else own.checks
    located = Corrections(checks=checks).change(results.located(own.marks.values()))
    if (located.marks.keys(), checks) == (own.marks.keys(), own.checks):
        return state, outcome
    moved = state.with_spec(corrections=located).but(history=())
    return moved, replace(outcome, spec=moved.spec) if outcome.spec == state.spec else outcome


def _find_differences(request: Request, earlier: Request) -> dict[str, Any]:
    """The fields in which a request differs. The fewer they are, the more of a fit is reused."""

    def comparable(each: Request, name: str) -> object:
        if name == "classes":
            return [vars(one) for one in each.classes]
        return id(each.scales) if name == "scales" else getattr(each, name)

    return {
        name: getattr(request, name)
        for name in (field.name for field in fields(Request))
        if comparable(request, name) != comparable(earlier, name)
    }
