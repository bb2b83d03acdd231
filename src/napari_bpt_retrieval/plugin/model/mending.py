"""The tools that mend the sheet's objects by clicks and drags."""

from collections import deque
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial

import numpy as np
from psygnal import Signal

from napari_bpt_retrieval import Mark, Mend, Mender, RetrievalError
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.checking import Checking
from napari_bpt_retrieval.plugin.model.notices import Notices
from napari_bpt_retrieval.plugin.model.review import Review
from napari_bpt_retrieval.plugin.model.sheet import Sheet

#: A row and a column, after the slice in a whole z-stack.
Point = tuple[int, ...]
#: A mend, given the mender and how many sizes larger than its own choice to go.
_Operation = Callable[[Mender, int], Mend]


class Tool(Enum):
    """What the mouse does, with what the user is told to do."""

    ADD = "Click a missed object. Right-click a wrong one. Shift+click what is no part of it."
    BOX = "Drag a box around one object, to add it or to outline it anew."
    SPLIT = "Click each of two objects that share an outline, or drag a line between them."
    PIECE = "Click inside the selected object to cut a piece off, or beside it to add one."
    JOIN = "Click each of the two outlines that are one object."

    @property
    def drags(self) -> bool:
        return self in (Tool.BOX, Tool.SPLIT)


class Mending:
    """Turns the mouse's work into edits, in the order in which it was done."""

    changed = Signal()

    def __init__(
        self, background: Background, notices: Notices, review: Review, checking: Checking
    ) -> None:
        self.tool = Tool.ADD
        #: The line that is being dragged, or the first of two clicks.
        self.trace: Sequence[Point] = ()
        self._notices, self._review, self._checking = notices, review, checking
        self._worker = background.worker(self._failed)
        self._opener = background.worker(lambda _: None)  # the first click tells what is wrong
        self._queue: deque[Callable[[], object]] = deque()
        self._sheet: Sheet | None = None
        self._mender: Mender | None = None
        self._first_click: Point | None = None
        #: The last mend, the mender that made it, and how to make it otherwise.
        self._last: tuple[Mend, Mender, _Operation] | None = None
        self._points: list[Point] = []  # of the last added object: one on it, then those off it
        checking.changed.connect(self._follow_sheet)

    def choose(self, tool: Tool) -> None:
        """Take up a tool. Choosing it again goes back to Add."""
        self.tool = Tool.ADD if tool is self.tool else tool
        self._notices.clear("mend")
        self._first_click = None
        self.follow_drag(())

    def in_turn(self, action: Callable[[], object]) -> None:
        """Do something once the mends that were asked for are on the sheet."""
        self._queue.append(action)
        self._work_off()

    def click(self, point: Point) -> None:
        self.in_turn(partial(self._click, point))

    def click_off(self, point: Point) -> None:
        """Say that a point is no part of the object that lies there."""
        self.in_turn(partial(self._click_off, point))

    def remove_at(self, point: Point) -> None:
        self.in_turn(lambda: self._checking.change(remove=filter(None, [self._object_at(point)])))

    def follow_drag(self, points: Sequence[Point]) -> None:
        if points and self.tool is Tool.BOX:
            (*_, top, left), (*_, bottom, right) = points[0], points[-1]
            points = [(top, left), (top, right), (bottom, right), (bottom, left), (top, left)]
        self.trace = list(points)
        self.changed.emit()

    def drag(self, points: Sequence[Point]) -> None:
        self.follow_drag(())
        self.in_turn(partial(self._box if self.tool is Tool.BOX else self._cut, points))

    def resize(self, steps: int) -> None:
        """Make the last added object or piece larger or smaller."""
        self.in_turn(partial(self._again, None, steps))

    def _work_off(self) -> None:
        while self._queue and not self._worker.busy:
            self._queue.popleft()()
        if self._queue:
            self._worker.when_idle(self._work_off)

    def _object_at(self, point: Point) -> Mark | None:
        return self._sheet.object_at(point) if self._sheet else None

    def _click(self, point: Point) -> None:
        checking, tool, first = self._checking, self.tool, self._first_click
        there, selected, part = self._object_at(point), checking.selected, checking.part
        self._notices.clear("mend")
        if tool is Tool.PIECE and selected and part:
            self._mend(lambda mender, size: mender.set_part(selected, point, part, larger=size))
        elif tool is Tool.PIECE and selected:

            def change(mender: Mender, size: int) -> Mend:
                method = mender.remove_piece if there is selected else mender.add_piece
                return method(selected, point, larger=size)

            self._mend(change)
        elif first and selected:
            self._second_click(selected, first, there, point)
        elif there:
            checking.select(there)
            if tool in (Tool.SPLIT, Tool.JOIN):
                self._first_click = point
                self.follow_drag([point])
        elif tool in (Tool.ADD, Tool.BOX):
            self._mend(self._adding([point]))
            self._points = [point]
        else:
            self._notices.error("mend", "There is no object there. Click inside an outline.")

    def _click_off(self, point: Point) -> None:
        there = self._object_at(point)
        if there and self._points and self._last and there.key == self._last[0].marks[0].key:
            self._points = [*self._points, point]
            self._again(self._adding(self._points), 0)
        elif there:
            self._mend(lambda mender, size: mender.remove_piece(there, point, larger=size))

    def _adding(self, points: Sequence[Point]) -> _Operation:
        name, part, (on, *off) = self._checking.class_name, self._checking.part, points
        return lambda mender, size: mender.add(on, name, label=part, off=off, larger=size)

    def _second_click(self, held: Mark, first: Point, there: Mark | None, point: Point) -> None:
        if self.tool is Tool.SPLIT:
            self._mend(lambda mender, _: mender.split(held, first, point))
        elif there is None or there is held:
            self._notices.error("mend", "Click inside the other outline.")
            return
        else:
            self._mend(lambda mender, _: mender.join(held, there))
        self.choose(Tool.ADD)

    def _box(self, points: Sequence[Point]) -> None:
        name, ends = self._checking.class_name, (points[0], points[-1])
        self._mend(lambda mender, size: mender.add_in_box(*ends, name, larger=size))

    def _cut(self, points: Sequence[Point]) -> None:
        places = np.linspace(0, len(points) - 1, 16 * len(points))  # a quick drag has few points
        line = [np.interp(places, range(len(points)), axis) for axis in np.transpose(points)]
        crossed = [self._object_at(tuple(each)) for each in np.rint(line).astype(int).T.tolist()]
        self._first_click = None
        if held := max(filter(None, set(crossed)), key=crossed.count, default=None):
            self._mend(lambda mender, _: mender.cut(held, points))
        else:
            self._notices.error("mend", "That line crosses no object.")

    def _mend(self, operation: _Operation) -> None:
        self._last, self._points = None, []
        if self._sheet and self._mender:
            self._start(self._mender.among(self._sheet.objects), operation, 0, ())

    def _again(self, operation: _Operation | None, steps: int) -> None:
        """Make the last mend otherwise, unless it has been undone or changed."""
        if self._last is None:
            return
        made, mender, before = self._last
        if self._sheet and any(each.key == made.marks[0].key for each in self._sheet.objects):
            self._start(mender, operation or before, made.larger + steps, made.marks)

    def _start(
        self, mender: Mender, operation: _Operation, size: int, replaced: Sequence[Mark]
    ) -> None:
        def work(_: Ticket) -> Mend:
            return operation(mender, size)

        def apply(mend: Mend) -> None:
            objects = self._sheet.objects if self._sheet else []
            withdrawn = [each for each in objects if each.key in mend.withdrawn]
            self._last = mend, mender, operation
            self._checking.change(mend.marks, [*replaced, *withdrawn])

        self._notices.clear("mend")
        self._worker.start(work, apply)

    def _follow_sheet(self) -> None:
        sheet, results = self._checking.sheet, self._review.results
        if sheet is self._sheet:
            return
        self._sheet, self._mender, self._last = sheet, None, None
        self._worker.cancel()
        self._queue.clear()
        self.tool, self._first_click = Tool.BOX if self.tool is Tool.BOX else Tool.ADD, None
        self.follow_drag(())
        if sheet and results is not None:
            mender, stack = results.mender(sheet.image, []), results.stack_of(sheet.image)
            if stack and not sheet.is_volume:
                mender = mender.in_slice(sheet.image[1][stack.z_axis])
            middle = (np.reshape(sheet.window, (2, -1)).sum(axis=0) // 2).tolist()
            self._mender = mender
            self._opener.start(lambda _: mender.prepare(middle), gives_way=True)

    def _failed(self, error: RetrievalError) -> None:
        self._notices.error("mend", error)
