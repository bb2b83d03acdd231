"""Going from step to step and from hit to hit, and giving verdicts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from napari_bpt_retrieval import Hit
from napari_bpt_retrieval.frontend import ImageKey
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.state import State, Step, View
from napari_bpt_retrieval.plugin.model.words import quantify

#: How many ranked hits are loaded at a time, and how near their end the selection may come.
PAGE, LOOK_AHEAD = 24, 4


def go_to(state: State, step: Step, image: ImageKey | None = None) -> State:
    view = state.view
    if step is view.step and image is None:
        return state
    if view.step is Step.EXAMPLE and ("pick" in state.orders or not state.query.is_settled):
        state = state.but(is_search_wanted=state.query.is_painted or "pick" in state.orders)
    state = state.clear("reopen", "rebuilt", "saved", "pick", "classes", "undo", "export").but(
        view=View(step, view.image, view.z, skipped=view.skipped, basis=view.basis),
        ranking=state.ranking._replace(outcome=None),
        preview=None if step is Step.EXAMPLE else state.preview,
    )
    return move(state, None, (image or view.image) if step is Step.RESULT else None)


def move(state: State, hit: Hit | None, image: ImageKey | None, *, frame: bool = True) -> State:
    """Show a hit or an image. A volume shows at its middle, and a slice within its stack."""
    view, z = state.view, state.view.z
    if state.outcome and image and (stack := state.outcome.results.stack_of(image)):
        if image != stack.image:
            image, z = stack.image, image[1][stack.z_axis]
        elif hit and frame:
            z = hit.drawn.middle
        elif image != view.image:
            z = stack.depth // 2
    chosen = view.chosen if hit and hit.key in view.chosen else frozenset()
    framing = object() if frame else view.framing
    return state.with_view(selected=hit, chosen=chosen, image=image, z=z, framing=framing)


def select(state: State, hit: Hit | None, among: Iterable[Hit] = ()) -> State:
    """Show a hit. The next verdict is about all that it is chosen `among`."""
    state = state.with_view(chosen=frozenset(each.key for each in among), awaits_more=False)
    state = move(state, hit, hit.image if hit else None)
    return more(state) if (state.row or 0) >= len(state.rows) - LOOK_AHEAD else state


def select_at(state: State, pixel: Sequence[int]) -> State:
    """Select the smallest hit at a pixel of the image or the slice on show."""
    point = (state.view.z, *pixel) if state.stack else tuple(pixel)
    box, hits = (*point, *(place + 1 for place in point)), state.preview and state.preview.hits
    there = [hit for hit in hits or () if hit.drawn.within(box).any()]
    smallest = min(there, key=lambda hit: hit.drawn.area, default=None)
    return move(state, smallest, state.view.image, frame=False)


def more(state: State) -> State:
    """List more of the ranked hits, unless that is under way."""
    ranking, results = state.ranking, state.ranking.results
    is_listed = results is not None and (results.request.top or 0) >= ranking.top
    if results is None or not (state.step is Step.RANKING and ranking.has_more and is_listed):
        return state
    return state.but(ranking=ranking._replace(top=len(results) + PAGE))


def show_slice(state: State, z: int) -> State:
    return state.with_view(z=z) if state.stack and 0 <= z < state.stack.depth else state


def set_all_in_image(state: State, on: bool) -> State:
    return state.but(all_in_image=on).with_view(framing=object())


def step_hit(state: State, rows: int) -> State:
    """Go to another hit of the gallery. Going on from a question skips it."""
    if state.step is Step.QUESTIONS and rows > 0:
        unanswered = {hit.key for hit in state.chosen} - state.corrections.marks.keys()
        return advance(state.with_view(skipped=state.view.skipped | unanswered))
    if not state.rows:
        return state
    row = 0 if state.row is None else state.row + rows
    return select(state, state.rows[min(max(row, 0), len(state.rows) - 1)])


def find_image_beside(state: State, steps: int) -> ImageKey | None:
    """The searched image that lies this many after the one on show."""
    images, image = state.images, state.view.image
    here = images.index(image) if image in images else -steps
    return images[(here + steps) % len(images)] if images else None


def judge(
    state: State, grade: float, class_name: str | None = None, *, outline_wrong: bool = False
) -> State:
    """Give the chosen hits a verdict, and go on. A grade of 0 takes their verdicts away."""
    hits, corrections = state.chosen, state.corrections
    # Waiting for more hits, a further key press must not overturn the last verdict.
    if not (state.step.is_review and hits) or state.view.awaits_more:
        return state
    which = f"a hit in {hits[0].image[0]}" if len(hits) == 1 else quantify(len(hits), "hit")
    if not grade:
        return state.correct(corrections.change((), [h.key for h in hits]), f"unmarking {which}")
    known = (corrections.marks.get(hit.key) or hit.mark() for hit in hits)  # a mended one is drawn
    verdict: dict[str, Any] = {"grade": grade, "is_outline_wrong": outline_wrong}
    marks = [replace(mark, class_name=class_name or mark.class_name, **verdict) for mark in known]
    what = f"{'accepting' if grade > 0 else 'rejecting'} {which}"
    return advance(state.correct(corrections.change(marks), what))


def accept_rest(state: State) -> State:
    """Accept the questions on this page that have no answer yet."""
    waiting = state.waiting
    return judge(state.with_view(chosen=frozenset(h.key for h in waiting)), 1) if waiting else state


def clear_marks(state: State) -> State:
    return state.correct(replace(state.corrections, marks={}), "clearing the marks")


def advance(state: State) -> State:
    """Go on from the chosen hits to the next that has no verdict."""
    keys = {hit.key for hit in state.chosen}
    last = max((row for row, hit in enumerate(state.rows) if hit.key in keys), default=-1)
    later = [hit for hit in state.rows[last + 1 :] if not state.corrections.grade_of(hit)]
    if state.step is Step.QUESTIONS:
        waiting = state.waiting
        return select(state, next((hit for hit in (*later, *waiting) if hit in waiting), None))
    if later:
        return select(state, later[0])
    return more(state).with_view(awaits_more=state.ranking.has_more)


def follow_outcome(state: State) -> State:
    """Let go of hits that are ranked anew, and keep an image on show where a step needs one."""
    outcome, view, active = state.outcome, state.view, state.query.active
    if outcome is None:
        return state
    if view.basis != outcome.basis:
        state = state.with_view(page=(), next_page=(), skipped=frozenset(), basis=outcome.basis)
        state = move(state, None, None if view.step.is_review else view.image, frame=False)
    if state.class_filter not in (None, *outcome.results.class_names):
        state = state.but(class_filter=None)
    canvas = active.painting.canvas if active else None
    if view.step is Step.EXAMPLE and view.canvas is not canvas:
        state = state.with_view(canvas=canvas, image=None).but(preview=None)
    if view.step is Step.RESULT and view.image is None and state.images:
        state = move(state, None, state.images[0])
    return state


def plan_example_image(state: State) -> Job | None:
    """Find the example's own image among the searched ones, or else that of the best hit."""
    outcome, draft = state.outcome, state.query.active
    if outcome is None or state.step is not Step.EXAMPLE or (draft and not draft.analysis):
        return None
    opened = draft.analysis.opened if draft and draft.analysis else None

    def work(_: Ticket) -> tuple[ImageKey | None, bool]:
        if opened and (copies := outcome.collection.copies_of(opened.image)):
            return copies[0], opened.orientation == 1
        return next((hit.image for hit in outcome.results), None), False

    def show(state: State, found: tuple[ImageKey | None, bool]) -> State:
        image, is_own = found
        state = state.with_view(shows_example=is_own)
        return move(state, None, image, frame=not is_own and state.view.image is None)

    return Job(work, show, (outcome.basis, opened))
