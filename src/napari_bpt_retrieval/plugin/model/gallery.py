"""What the gallery lists: a page of questions or the ranked hits, with their thumbnails."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from napari_bpt_retrieval import Hit, RetrievalError, thumbnail
from napari_bpt_retrieval.frontend import OverlapRule
from napari_bpt_retrieval.plugin.model import review, searching
from napari_bpt_retrieval.plugin.model.findings import Ranked
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.state import State, Step

#: The engine picks questions that differ from each other, so they are asked a page at a time.
#: The next page is fetched when few are left, so that the user never waits for it.
QUESTIONS, _RESERVE = 9, 4
_DEEPEST = 2000  # the rank to which one class's hits are looked for without being asked
_THUMBNAIL_SIDE = 200  # twice what the grid shows, for sharp screens
_THUMBNAILS_AHEAD, _THUMBNAILS_KEPT = 60, 600  # the first is more than any screen shows


def keep_to(state: State, class_name: str | None) -> State:
    """List only one class, or with None all."""
    state = state.but(class_filter=class_name, ranking=state.ranking._replace(outcome=None))
    return state.with_view(page=(), next_page=())


def set_best_per_image(state: State, on: bool) -> State:
    return state.but(best_per_image=on, ranking=state.ranking._replace(outcome=None))


def is_behind(state: State) -> bool:
    """Whether marks have taught the search something since the hits were ranked."""
    return state.ranking.outcome is not state.outcome or not state.is_current


def refine(state: State) -> State:
    """List the hits in the order that the marks have taught."""
    return state.but(ranking=state.ranking._replace(outcome=None)) if is_behind(state) else state


def turn_page(state: State) -> State:
    """Turn a finished page of questions, and keep one of its questions selected."""
    if state.step is not Step.QUESTIONS or state.row is not None:
        return state
    if not state.waiting:
        state = state.with_view(page=_drop_settled(state, state.view.next_page), next_page=())
    return review.select(state, next(iter(state.waiting), None))


def plan_questions(state: State) -> Job | None:
    outcome, view, name, left = state.outcome, state.view, state.class_filter, len(state.waiting)
    if outcome is None or view.step is not Step.QUESTIONS or view.next_page or left > _RESERVE:
        return None
    count = (QUESTIONS + left + len(view.skipped)) * (len(outcome.spec.searched) if name else 1)

    def work(ticket: Ticket) -> list[Hit]:
        asked = outcome.results.questions(count, stop=ticket.stop)
        return _prepare(hit for hit in asked if name in (None, hit.class_name))

    def take(state: State, hits: list[Hit]) -> State:
        apart = _drop_settled(state, hits)
        for each in state.waiting:
            apart = [h for h in apart if h.image != each.image or not h.drawn.overlap(each.drawn)]
        return state.with_view(next_page=apart[:QUESTIONS])

    # After a whole page of answers at once, the search has to learn them first.
    after = ("preview",) if left else ("search",)
    return Job(work, take, (outcome, name, bool(left)), after, (outcome.basis, name))


def plan_ranking(state: State) -> Job | None:
    """The list holds still while it is marked, unless a mark that it follows is taken back."""
    outcome, ranking, marks = state.outcome, state.ranking, state.corrections.marks
    if outcome is None or state.step is not Step.RANKING:
        return None
    name, per_image, listed = state.class_filter, state.best_per_image or None, ranking.outcome
    top, known = ranking.top, ranking.results
    learned_from = listed.spec.corrections.marks if listed else {}
    if listed and listed.basis == outcome.basis and learned_from.keys() <= marks.keys():
        outcome = listed
    else:
        top, known = review.PAGE + sum(mark.grade > 0 for mark in marks.values()), None

    def work(ticket: Ticket) -> Ranked:
        results, depth = known, top
        while True:
            if results is None or (results.request.top or 0) < depth:
                results = outcome.results.rerun(
                    top=depth, per_image=per_image, cutoff=None, stop=ticket.stop
                )
            hits = results.reviewed(marks.values(), keep_rejected=True)
            own = Ranked(outcome, top, results, [h for h in hits if name in (None, h.class_name)])
            if not (name and own.has_more and len(own.hits) < review.PAGE and depth < _DEEPEST):
                return own._replace(hits=_prepare(own.hits))
            depth *= 2

    def take(state: State, ranking: Ranked) -> State:
        state, view = state.but(ranking=ranking), state.view
        if ranking.results is not None:
            state = searching.tell_if_unproven(state, ranking.results)
        if known is not None and (row := state.row) is not None:
            state = state.with_view(selected=ranking.hits[row], awaits_more=False)
            return review.advance(state) if view.awaits_more else state
        unmarked = (hit for hit in ranking.hits if not state.corrections.grade_of(hit))
        return review.select(state, next(unmarked, next(iter(ranking.hits), None)))

    after = ("search",) * (known is None)
    return Job(work, take, (outcome, top, per_image, name, marks, after), after)


def thumbnail_key(state: State, hit: Hit) -> Hashable:
    return hit.key, tuple(state.palette(state.corrections.class_of(hit)).items())


def plan_thumbnails(state: State) -> Job | None:
    first = state.first_row * (state.step is Step.RANKING)
    hits = (*state.rows[first : first + _THUMBNAILS_AHEAD], *state.view.next_page)
    missing = {k: hit for hit in hits if (k := thumbnail_key(state, hit)) not in state.thumbnails}

    def work(ticket: Ticket) -> None:
        by_file = {hit.path: hit for hit in missing.values()}
        for path, any_hit in by_file.items():
            source = cache(any_hit.open_source)  # which decodes it once for all its hits
            for key, hit in missing.items():
                if hit.path == path and not ticket.stop.is_set():
                    pixels, colours = None, state.palette(state.corrections.class_of(hit))
                    with suppress(RetrievalError):  # selecting the hit says what is wrong
                        pixels = thumbnail(hit, _THUMBNAIL_SIDE, colours, source())
                    ticket.post(partial(_keep_thumbnail, key, pixels))

    return Job(work, key=tuple(missing), basis=state.step) if missing else None


def _keep_thumbnail(key: Hashable, pixels: Any, state: State) -> State:
    kept = list(state.thumbnails.items())[-_THUMBNAILS_KEPT:]
    return state.but(thumbnails=dict([*kept, (key, pixels)]))


def _drop_settled(state: State, hits: Iterable[Hit]) -> Sequence[Hit]:
    """The hits that are not skipped, and on whose objects there is no verdict."""
    rule = OverlapRule()
    return [
        hit
        for hit in hits
        if hit.key not in state.view.skipped
        and not any(
            rule.overrules(mark, hit.drawn)
            if mark.class_name == hit.class_name
            else hit.drawn.iou(mark.mask) >= rule.near_copy  # one class may lie inside another
            for mark in state.corrections.by_image.get(hit.image, ())
            if mark.is_volume == hit.is_volume and mark.digest == hit.mark().digest
        )
    ]


def _prepare(hits: Iterable[Hit]) -> list[Hit]:
    """Draw and explain the hits now; they keep both, so the main thread never waits for them."""
    hits = list(hits)
    for hit in hits:
        _ = hit.key, hit.regions
    return hits
