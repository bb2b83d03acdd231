"""The Check step: opening a frame, editing and finishing it, and training on the finished ones."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_bpt_retrieval import Check, Frame, Mark, Progress, Results
from napari_bpt_retrieval.errors import QueryError
from napari_bpt_retrieval.frontend import TRAINING_STEPS
from napari_bpt_retrieval.plugin.model import review
from napari_bpt_retrieval.plugin.model.findings import Searched
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.sheet import Place, Sheet
from napari_bpt_retrieval.plugin.model.spec import Corrections
from napari_bpt_retrieval.plugin.model.state import Checking, State, Step, Tool, View
from napari_bpt_retrieval.plugin.model.words import title_of

MOST_PIXELS = 2**27  # of a whole image or stack; its labels take 256 MB
#: With fewer checked objects, the held-out half cannot show whether a network helps.
FEWEST_OBJECTS = 30
_MARGIN = 1.5  # widths of the largest example around a frame, for objects that stick out


def include_edits(state: State) -> Corrections:
    """The user's corrections, with the edits that are not finished."""
    sheet, objects = state.checking.sheet, state.checking.objects
    return sheet.apply_to(state.corrections, objects) if sheet else state.corrections


def list_finished(state: State) -> dict[Place, list[Check]]:
    """What is checked, random frames first. A stack that is checked whole is one place."""
    by_place: dict[Place, list[Check]] = {}
    for check in sorted(state.corrections.checks, key=lambda c: c.frame.draw or (math.inf,)):
        stack = state.outcome and state.outcome.results.stack_of(check.frame.image)
        place = stack.image if stack and check.frame.draw is None else check.frame
        by_place.setdefault(place, []).append(check)
    return by_place


def open_place(state: State, place: Place | None, sought: Mark | None = None) -> State:
    """Turn to a place, and select the object that is `sought` there."""
    state = put_down(state).with_checking(place=place, selected=sought)
    return review.go_to(state, Step.CHECK)


def edit_image(state: State) -> State:
    """Open the image on show for editing, with the selected hit still selected."""
    hit, image = state.view.selected, state.view.image
    if image is None or state.step is Step.CHECK:
        return state
    return open_place(state, image, hit.mark() if hit else None)


def step_image(state: State, steps: int) -> State:
    """Turn from a frame to its whole image, and from an image to another."""
    sheet = state.checking.sheet
    if sheet and not sheet.is_whole:
        return open_place(state, state.view.image)
    return open_place(state, review.find_image_beside(state, steps))


def finish(state: State) -> State:
    """Declare that the sheet's objects are right, and are all there is. Then go on."""
    sheet, place = state.checking.open_sheet, None
    if sheet is None or state.preview is None or state.preview.sheet is not sheet:
        return state  # nothing is finished unseen
    if not isinstance(state.checking.place, Frame):
        whole = (p for p, own in list_finished(state).items() if not own[0].frame.draw)
        done = {each.image if isinstance(each, Frame) else each for each in whole}
        at = state.images.index(sheet.image) if sheet.image in state.images else -1
        later = [*state.images[at + 1 :], *state.images[: max(at, 0)]]
        place = next((image for image in later if image not in done), None)
    return read(state).with_checking(is_finished=True, place=place, selected=None)


def withdraw(state: State, place: Place) -> State:
    """Take a check away, so that the search decides there again."""
    state = put_down(state)
    gone = list_finished(state).get(place, [])
    kept = tuple(check for check in state.corrections.checks if check not in gone)
    return state.correct(replace(state.corrections, checks=kept), f"unchecking {title_of(place)}")


def put_down(state: State) -> State:
    """Close the sheet, unless its check is being made. Its edits stand, finished or not."""
    if state.checking.is_finished:
        return state
    state = read(state)
    sheet, view, corrections = state.checking.sheet, state.view, include_edits(state)
    state = _close_sheet(state).with_checking(queue=()).cancel("mend")
    if sheet is None:
        return state
    before = state.but(view=View(Step.CHECK))  # which is where Undo leads
    return before.correct(corrections, f"your edits in {title_of(sheet.place)}").but(view=view)


def follow_step(state: State) -> State:
    is_in_hand = state.checking.sheet or state.checking.is_stuck
    return put_down(state) if is_in_hand and state.step is not Step.CHECK else state


def change(state: State, add: Sequence[Mark] = (), remove: Iterable[Mark] = ()) -> State:
    """Take objects off the sheet and add others, the first of which is then selected."""
    state, keys = read(state), {mark.key for mark in remove}
    gone = [mark for mark in state.checking.objects if mark.key in keys]
    if (sheet := state.checking.open_sheet) is None or not (add or gone):
        return state
    sheet.redraw(add, gone)
    return read(state).with_checking(selected=sheet.object_like(add[0] if add else None))


def read(state: State) -> State:
    """Take in what has been painted on the sheet."""
    own, name = state.checking, state.new_class
    if (sheet := own.open_sheet) is None:
        return state
    if (objects := sheet.read(name, own.part or min(state.palette(name)))) is own.objects:
        return state
    selected = sheet.object_like(own.selected)
    return state.with_checking(objects=objects, selected=selected).clear("undo")


def undo(state: State) -> State:
    """Take back the last step, go to where it was made, and say what it was."""
    state = read(state)
    own, sheet = state.checking, state.checking.open_sheet
    if sheet and sheet.undo():
        return read(state).tell("undo", "Undid the last edit here.")
    if sheet and any(sheet.edits(own.objects)):  # napari has no steps left for it
        return _close_sheet(state).tell("undo", "Undid your edits here.")
    if not state.history:
        return state.tell("undo", "There is nothing to undo.")
    what, corrections, view, then = state.history[-1]
    state = _close_sheet(state).with_spec(corrections=corrections).but(history=state.history[:-1])
    state = state.with_checking(place=then.place, sheet=then.sheet, objects=then.objects)
    state = state.but(view=replace(view, framing=object(), awaits_more=False))
    return state.tell("undo", f"Undid {what}.")


def plan_sheet(state: State) -> Job | None:
    outcome, own, checks = state.outcome, state.checking, state.corrections.checks
    if outcome is None or state.step is not Step.CHECK or own.sheet or own.is_stuck:
        return None

    def take(state: State, opened: tuple[Place, Sheet] | None) -> State:
        if opened is None:
            return _give_up(state)
        place, sheet = opened
        selected = sheet.object_like(state.checking.selected)
        state = state.with_checking(place=place, sheet=sheet, objects=sheet.start)
        state = state.with_view(image=state.preview and state.preview.image)  # to keep its slice
        state = review.move(state.with_checking(selected=selected), None, sheet.image)
        return state.with_view(z=selected.mask.middle) if selected and selected.is_volume else state

    def work(ticket: Ticket) -> tuple[Place, Sheet] | None:
        return _open(outcome, _catch_up(outcome, checks, ticket), own.place, ticket)

    return Job(work, take, (outcome, state.spec, own.place), ("search",), failed=_give_up)


def plan_record(state: State) -> Job | None:
    """Make the check of a finished sheet."""
    outcome, own, checks = state.outcome, state.checking, state.corrections.checks
    if outcome is None or (sheet := own.sheet) is None or not own.is_finished:
        return None

    def work(ticket: Ticket) -> tuple[Check, ...]:
        results = _catch_up(outcome, checks, ticket)
        return results.check(sheet.place, sheet.by_class(own.objects, results.class_names)).checks

    def take(state: State, checks: tuple[Check, ...]) -> State:
        # A frame that was mended before it was finished must not flatter the search's estimate.
        here = [m for m in state.corrections.marks.values() if sheet.lies_under(m)]
        mends = [mark.key for mark in here if not mark.is_asked and sheet.holds(mark)]
        # A check holds sections. These marks say which of them are one object.
        corrections = state.corrections.change(own.objects * sheet.is_volume, mends)
        view, following = state.view, state.checking
        before = state.with_checking(place=sheet.place)  # which is where Undo leads
        before = review.move(before.but(view=View(Step.CHECK)), None, sheet.image)
        what = f"finishing {title_of(sheet.place)}"
        state = before.correct(replace(corrections, checks=checks), what)
        return _close_sheet(state.but(view=view, checking=following))

    def keep_edits(state: State, _: object) -> State:
        return _give_up(put_down(state.with_checking(is_finished=False, place=sheet.place)))

    return Job(work, take, (sheet, checks), ("search",), failed=keep_edits)


def count_lacking_objects(state: State) -> int:
    """How many more objects have to be checked before training is offered."""
    return max(0, FEWEST_OBJECTS - sum(len(check.marks) for check in state.corrections.checks))


def can_train(state: State) -> bool:
    """Whether there is enough to learn from that no network has seen."""
    results = state.results
    if results is None or "train" in state.orders or count_lacking_objects(state):
        return False
    has_news = state.spec.network is None or results.is_network_outdated
    return has_news and bool(results.method.learner.feedback_terms)


def train(state: State, steps: int = TRAINING_STEPS) -> State:
    """Train a network on the checks as they are now, while the user goes on working."""
    if (outcome := state.outcome) is None or not can_train(state):
        return state
    checks = state.corrections.checks

    def work(ticket: Ticket) -> Results:
        told = ""

        def report(progress: Progress) -> None:
            nonlocal told
            text = f"{progress.message}: {progress.done / max(progress.total, 1):.0%}"
            if text != told:
                told = text
                ticket.post(lambda state: state.but(training=text))

        results = _catch_up(outcome, checks, ticket)
        return results.train(steps=steps, progress=report, stop=ticket.stop)

    def take(state: State, trained: Results) -> State:
        if (network := trained.network) is None:
            return state
        for old, new in state.renames:
            network = network.rename_class(old, new)
        return state.with_spec(network=network).tell("training", network.summary())

    state = state.but(training="Preparing to train…", renames=()).clear("training")
    return state.order("train", Job(work, take, topic="training"))


def _close_sheet(state: State) -> State:
    """Let go of the sheet. Only the box stays in hand."""
    own = state.checking
    tool = Tool.BOX if own.tool is Tool.BOX else Tool.ADD
    return state.but(checking=Checking(own.place, part=own.part, tool=tool, queue=own.queue))


def _give_up(state: State, _: object = None) -> State:
    return state.with_checking(is_stuck=True).but(preview=None)


def _catch_up(outcome: Searched, checks: tuple[Check, ...], ticket: Ticket) -> Results:
    """The results, brought up to checks that the search has not caught up with."""
    results = outcome.results
    return results if results.checks == checks else results.rerun(checks=checks, stop=ticket.stop)


def _open(
    outcome: Searched, results: Results, place: Place | None, ticket: Ticket
) -> tuple[Place, Sheet] | None:
    if (place := place or results.next_frame(stop=ticket.stop)) is None:
        return None
    if isinstance(place, Frame):  # one that lies in a larger check is edited there
        own = Check(place, {})
        place = next((c.frame for c in results.checks if c.covers(own) and c.box != own.box), place)
    key, collection = place.image if isinstance(place, Frame) else place, outcome.collection
    image, stack = collection.image(*key), results.stack_of(key)
    image.check_current()
    hits = list(results.rerun(within=[stack.image if stack else key]).found(stop=ticket.stop))
    mender = results.mender(key, [])
    if stack and key != stack.image:
        z = key[1][stack.z_axis]
        hits, mender = [hit.section(z) for hit in hits], mender.in_slice(z)
    marks = [replace(hit.mark(), is_asked=False) for hit in hits if hit.drawn.area]
    areas = [np.count_nonzero(each.examples[0].labels) for each in results.request.classes]
    window: tuple[int, ...] = (0, 0, *image.shape)
    if isinstance(place, Frame):
        frames, margin = [place], round(_MARGIN * math.sqrt(max(areas)))
        boxes = np.array([place.box, *(mark.box for mark in marks if place.holds(mark.mask))])
        corners = boxes[:, :2].min(axis=0) - margin, boxes[:, 2:].max(axis=0) + margin
        window = tuple(np.clip(corners, 0, image.shape).ravel().tolist())
    else:
        planes = stack.slices if stack and key == stack.image else [key]
        slices = (collection.image(*each) for each in planes)
        frames = [Frame(Path(e.path), e.plane, (0, 0, *e.shape), None, e.digest) for e in slices]
        window = (0, 0, 0, len(planes), *image.shape) if planes[1:] else window
    if math.prod(np.ptp(np.reshape(window, (2, -1)), axis=0).tolist()) > MOST_PIXELS:
        raise QueryError(f"{key[0]} is too large to check as a whole. Check frames instead.")
    return place, Sheet(frames, key, image.digest, window, marks, int(min(areas)), mender)
