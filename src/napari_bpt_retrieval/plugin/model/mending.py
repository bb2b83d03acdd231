"""The tools that mend masks by clicks on the image under review."""

from collections.abc import Callable
from enum import Enum
from functools import partial

from psygnal import Signal

from napari_bpt_retrieval import Hit, Mend, Mender, RetrievalError
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.notices import Notices
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review, Step

#: A row and a column, after the slice in a z-stack.
Point = tuple[int, ...]
#: A mend, given the mender and how many sizes larger than its own choice to go.
_Operation = Callable[[Mender, int], Mend]


class Tool(Enum):
    """What a click does, with what the user is told to do."""

    SELECT = "To mend a mask, choose a tool and click on the image."
    ADD = "Click a missed object to add it to the highlighted class. G grows it, and S shrinks it."
    SPLIT = "Click each of the two objects that share one outline."
    PIECE = "Click inside the selected hit to cut a piece off, or beside it to add one."
    JOIN = "Click each of the two hits that are one object."


class Mending:
    """Turns clicks into marks. Each mend is one step that can be undone."""

    changed = Signal()

    def __init__(
        self, background: Background, notices: Notices, query: Query, review: Review
    ) -> None:
        #: Where the first of two clicks fell.
        self.first_click: Point | None = None
        self._chosen: Tool | None = None
        self._notices, self._query, self._review = notices, query, review
        self._worker = background.worker(self._failed)
        self._opener = background.worker(lambda _: None)  # the first click tells what is wrong
        self._mender: tuple[object, Mender] | None = None
        self._place: object = None
        self._resize: Callable[[int], None] | None = None
        review.changed.connect(self._follow_review)

    @property
    def tool(self) -> Tool:
        return self._chosen or (Tool.ADD if self._review.step is Step.IMAGES else Tool.SELECT)

    def choose(self, tool: Tool | None) -> None:
        """Take up a tool. Choosing it again, or None, puts it down."""
        self._chosen, self.first_click = None if tool is self._chosen else tool, None
        self._notices.clear("mend")
        self._get_ready()
        self.changed.emit()

    def click(self, point: Point) -> None:
        """Use the tool on a pixel of the image under review."""
        self._use(self._in_slice(point))

    def _in_slice(self, pixel: Point) -> Point:
        return (self._review.z, *pixel) if self._review.stack else pixel

    def _use(self, point: Point) -> None:
        if self._worker.busy:  # the hit under this click may be the one that is being made
            self._worker.when_idle(partial(self._use, point))
            return
        review, tool, first = self._review, self.tool, self.first_click
        hit, selected = review.hit_at(*point), review.selected
        self._notices.clear("mend")
        if tool is Tool.ADD and hit is None:
            name, label = self._query.classes.current.name, self._query.label_for_missed
            self._mend(lambda mender, size: mender.add(point, name, label=label, larger=size))
        elif tool is Tool.PIECE and selected and review.grade >= 0:

            def change(mender: Mender, size: int) -> Mend:
                method = mender.remove_piece if hit is selected else mender.add_piece
                return method(selected, point, larger=size)

            self._mend(change)
        elif tool not in (Tool.SPLIT, Tool.JOIN):
            if hit and review.step is not Step.QUESTIONS:  # where a verdict is about the question
                review.select(hit, frame=False)
        elif first and selected:
            self._second_click(tool, selected, first, hit, point)
        elif hit:
            review.select(hit, frame=False)
            self.first_click = point
        else:
            self._notices.error("mend", "There is no hit there. Click inside an outline.")
        self.changed.emit()

    def resize(self, steps: int) -> None:
        """Make the last added object or piece larger or smaller."""
        if self._resize:
            self._resize(steps)

    def _second_click(
        self, tool: Tool, first_hit: Hit, first: Point, hit: Hit | None, point: Point
    ) -> None:
        if tool is Tool.SPLIT:
            self._mend(lambda mender, _: mender.split(first_hit, first, point))
        elif hit is None or hit.key == first_hit.key:
            self._notices.error("mend", "Click inside the other hit's outline.")
            return
        else:
            self._mend(lambda mender, _: mender.join(first_hit, hit))
        self._chosen = self.first_click = self._resize = None

    def _mend(self, operation: _Operation) -> None:
        review, marks = self._review, self._review.marks
        # As the user has judged them, which the search may not have learned yet.
        hits = [
            hit.judged(mark) if (mark := marks.get(hit.key)) else hit
            for hit in review.on_show
            if marks.grade_of(hit.key) >= 0
        ]
        opened = self._get_mender()
        if opened is None:
            return
        mender, size = opened.among(hits), 0
        made: Mend | None = None

        def apply(mend: Mend) -> None:
            nonlocal made, size
            review.select_when_listed(mend.marks[0].key)
            replaced = [mark.key for mark in made.marks] if made else []
            made, size = mend, mend.larger
            marks.change(add=mend.marks, remove=[*replaced, *mend.withdrawn])

        def resize(steps: int) -> None:
            nonlocal size
            if made is None or marks.get(made.marks[0].key):  # not after it was undone
                size += steps
                self._worker.start(partial(_carry_out, operation, mender, size), apply)

        self._resize = resize
        resize(0)

    def _get_mender(self) -> Mender | None:
        outcome, image = self._review.outcome, self._review.image
        if outcome is None or image is None:
            return None
        examples = [(each.name, each.examples) for each in outcome.results.request.classes]
        basis = outcome.collection, image, examples
        if self._mender is None or self._mender[0] != basis:
            self._mender = basis, outcome.results.mender(image)
        return self._mender[1]

    def _get_ready(self) -> None:
        """Analyse the image before the first click, where one is likely."""
        if self.tool is Tool.SELECT or (mender := self._get_mender()) is None:
            return
        point = self._in_slice(
            self._review.selected.window[:2] if self._review.selected else (0, 0)
        )
        self._opener.start(lambda _: mender.prepare(point))

    def _follow_review(self) -> None:
        place = self._review.step, self._review.image
        if place != self._place:
            self._place, self._resize = place, None
            self._worker.cancel()
            self.choose(None)

    def _failed(self, error: RetrievalError) -> None:
        self._notices.error("mend", error)


def _carry_out(operation: _Operation, mender: Mender, size: int, _: Ticket) -> Mend:
    return operation(mender, size)
