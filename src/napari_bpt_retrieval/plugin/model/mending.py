"""The tools that mend the sheet's objects, and the keys that mean one thing at each step."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_bpt_retrieval import Mark, Mend, Mender
from napari_bpt_retrieval.plugin.model import checking, review
from napari_bpt_retrieval.plugin.model.scheduler import Job
from napari_bpt_retrieval.plugin.model.sheet import Point
from napari_bpt_retrieval.plugin.model.state import Attempt, Operation, State, Step, Tool


def in_turn(state: State, action: Callable[..., State], *args: Any) -> State:
    """Do an action once the mends and the check that were asked for before it are made."""
    return state.with_checking(queue=(*state.checking.queue, lambda now: action(now, *args)))


def work_off_queue(state: State) -> State:
    while (queue := state.checking.queue) and not (
        "mend" in state.orders or state.checking.is_finished
    ):
        state = checking.read(state.with_checking(queue=queue[1:]))
        state = queue[0](state).with_checking(queue=queue[1:])
    return state


def give_class(state: State, place: int) -> State:
    """Turn to the class at this place in the list, and say that what is selected is of it."""
    if place >= len(state.spec.classes) or state.step is Step.EXAMPLE:
        return state
    chosen = state.spec.classes[place]
    if not chosen.examples:
        return state.warn("classes", f"{chosen.name} has no example yet. Give it one.")

    def reclassify(state: State) -> State:
        mark, labels = state.checking.selected, chosen.labels
        if mark is None or mark.class_name == chosen.name:
            return state
        crop = np.where(np.isin(mark.crop, [0, *labels]), mark.crop, labels[0])
        return checking.change(state, [replace(mark, crop=crop, class_name=chosen.name)], [mark])

    state = state.with_query(class_name=chosen.name, label=chosen.labels[0])
    return in_turn(review.judge(state, 1, chosen.name), reclassify)


def reject(state: State) -> State:
    """Reject the chosen hits, or take the selected object off the sheet."""
    return in_turn(review.judge(state, -1), lambda now: _remove(now, now.checking.selected))


def approve(state: State) -> State:
    """Say that all the rest is right: on the page of questions, or in the frame."""
    return in_turn(review.accept_rest(state), checking.finish)


def choose(state: State, tool: Tool) -> State:
    """Take up a tool. Choosing it again goes back to Add."""
    tool = Tool.ADD if tool is state.checking.tool else tool
    return state.with_checking(tool=tool, first_click=None, trace=()).clear("mend")


def click(state: State, point: Point) -> State:
    own, there = state.checking, _find_object(state, point)
    tool, selected, first, part = own.tool, own.selected, own.first_click, own.part
    state = state.clear("mend")
    if own.sheet is None:
        return state
    if tool is Tool.PIECE and selected:

        def change(mender: Mender, size: int) -> Mend:
            if part:
                return mender.set_part(selected, point, part, larger=size)
            method = mender.remove_piece if there is selected else mender.add_piece
            return method(selected, point, larger=size)

        return _mend(state, change)
    if first and selected and tool is Tool.SPLIT:
        return _mend(choose(state, tool), lambda mender, _: mender.split(selected, first, point))
    if first and selected:
        if there is None or there is selected:
            return state.warn("mend", "Click inside the other outline.")
        return _mend(choose(state, tool), lambda mender, _: mender.join(selected, there))
    if there and tool in (Tool.SPLIT, Tool.JOIN):
        return state.with_checking(selected=there, first_click=point, trace=(point,))
    if there:
        return state.with_checking(selected=there)
    if tool in (Tool.ADD, Tool.BOX):
        return _mend(state, _plan_adding(state, (point,)), (point,))
    return state.warn("mend", "There is no object there. Click inside an outline.")


def click_off(state: State, point: Point) -> State:
    """Say that a point is no part of the object that lies there."""
    if (there := _find_object(state, point)) is None:
        return state
    made, attempt = state.checking.last or (None, None)
    if made and attempt and attempt.points and there.key == made.marks[0].key:
        points = (*attempt.points, point)
        again = Attempt(attempt.mender, _plan_adding(state, points), points)
        return _order(state, again, made.larger, made.marks)
    return _mend(state, lambda mender, size: mender.remove_piece(there, point, larger=size))


def remove_at(state: State, point: Point) -> State:
    return _remove(state, _find_object(state, point))


def follow_drag(state: State, points: Sequence[Point]) -> State:
    if state.checking.tool is Tool.BOX:
        (*_, top, left), (*_, bottom, right) = points[0], points[-1]
        points = [(top, left), (top, right), (bottom, right), (bottom, left), (top, left)]
    return state.with_checking(trace=tuple(points))


def drag(state: State, points: Sequence[Point]) -> State:
    """Outline what is in a box, or cut an object along a line."""
    state, name = state.with_checking(trace=(), first_click=None), state.new_class
    if state.checking.tool is Tool.BOX:
        ends = points[0], points[-1]
        return _mend(state, lambda mender, size: mender.add_in_box(*ends, name, larger=size))
    places = np.linspace(0, len(points) - 1, 16 * len(points))  # a quick drag has few points
    line = [np.interp(places, range(len(points)), axis) for axis in np.transpose(points)]
    crossed = [_find_object(state, tuple(each)) for each in np.rint(line).astype(int).T.tolist()]
    if held := max(filter(None, set(crossed)), key=crossed.count, default=None):
        return _mend(state, lambda mender, _: mender.cut(held, points))
    return state.warn("mend", "That line crosses no object.")


def resize(state: State, steps: int) -> State:
    """Make the last added object or piece larger or smaller, unless it has been changed since."""
    made, attempt = state.checking.last or (None, None)
    if made and attempt and any(each.key == made.marks[0].key for each in state.checking.objects):
        return _order(state, attempt, made.larger + steps, made.marks)
    return state


def plan_mender(state: State) -> Job | None:
    """Analyse the sheet's image before the first click, which tells of any error."""
    if (sheet := state.checking.sheet) is None:
        return None
    middle = (np.reshape(sheet.window, (2, -1)).sum(axis=0) // 2).tolist()
    return Job(lambda _: sheet.mender.prepare(middle), key=sheet, after=("preview",), topic=None)


def _find_object(state: State, point: Point) -> Mark | None:
    return state.checking.sheet.object_at(point) if state.checking.sheet else None


def _remove(state: State, mark: Mark | None) -> State:
    return checking.change(state, remove=[mark]) if mark else state


def _plan_adding(state: State, points: Sequence[Point]) -> Operation:
    name, part, (on, *off) = state.new_class, state.checking.part, points
    return lambda mender, size: mender.add(on, name, label=part, off=off, larger=size)


def _mend(state: State, operation: Operation, points: tuple[Point, ...] = ()) -> State:
    if (sheet := state.checking.open_sheet) is None:
        return state
    mender = sheet.mender.among(state.checking.objects)
    return _order(state.with_checking(last=None), Attempt(mender, operation, points), 0, ())


def _order(state: State, attempt: Attempt, size: int, replaced: Sequence[Mark]) -> State:
    def take(state: State, mend: Mend) -> State:
        withdrawn = [each for each in state.checking.objects if each.key in mend.withdrawn]
        state = state.with_checking(last=(mend, attempt))
        return checking.change(state, mend.marks, [*replaced, *withdrawn])

    job = Job(lambda _: attempt.operation(attempt.mender, size), take, topic="mend")
    return state.clear("mend").order("mend", job)
