"""Going through the hits: the step that the user is at, what it lists, and marking."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto

from psygnal import Signal

from napari_bpt_retrieval import Hit, ImageKey, Mark, Results, Stack
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.canvas import Opened
from napari_bpt_retrieval.plugin.model.marks import Marks
from napari_bpt_retrieval.plugin.model.notices import counted
from napari_bpt_retrieval.plugin.model.outcome import Outcome, prepared
from napari_bpt_retrieval.plugin.model.questions import Questions
from napari_bpt_retrieval.plugin.model.ranking import Ranking
from napari_bpt_retrieval.plugin.model.searcher import Searcher
from napari_bpt_retrieval.plugin.model.tally import Tally

#: More hits are fetched once the selection is this close to the end of the ranking.
LOOK_AHEAD = 4


class Step(Enum):
    """What the dock shows. The review has two views: questions, and the ranked hits."""

    EXAMPLE = auto()
    QUESTIONS = auto()
    RANKING = auto()
    CHECK = auto()
    RESULT = auto()

    @property
    def is_review(self) -> bool:
        return self in (Step.QUESTIONS, Step.RANKING)


class Review:
    """Which image and which hit are on show."""

    #: The step, the lists or the switches have changed.
    changed = Signal()
    stepped = Signal()
    #: Other hits are on show. The argument tells whether the camera should go to them.
    moved = Signal(bool)

    def __init__(
        self,
        background: Background,
        searcher: Searcher,
        tally: Tally,
        marks: Marks,
        on_error: OnError,
    ) -> None:
        self.marks = marks
        self.questions = Questions(background, searcher, marks, on_error)
        self.ranking = Ranking(background, searcher, marks, on_error)
        self.step = Step.EXAMPLE
        self.selected: Hit | None = None
        #: The only class that the gallery lists, if it is not all.
        self.class_name: str | None = None
        self.image: ImageKey | None = None
        #: The slice on show, if `image` is a z-stack.
        self.z = 0
        #: What is found in `image`.
        self.in_image: Sequence[Hit] = ()
        #: The searched images. They are listed only for the steps that go through them.
        self.images: Sequence[ImageKey] = ()
        self.all_in_image = False
        #: Whether `image` is the one on which the user is painting.
        self.shows_example = False
        self._searcher, self._tally = searcher, tally
        self._lister, self._finder = background.worker(on_error), background.worker(on_error)
        self._listed_image: ImageKey | None = None
        self._image_numbers: dict[ImageKey, int] = {}
        self._example: Opened | None = None
        self._chosen: set[Hashable] = set()
        self._wanted: Hashable | None = None
        self._advance_when_listed = self._in_planes = False
        searcher.finished.connect(self._on_outcome)
        tally.counted.connect(self._on_count)
        marks.changed.connect(self._list_image)
        self.questions.changed.connect(self._on_questions)
        self.ranking.listed.connect(self._on_ranked)

    @property
    def outcome(self) -> Outcome | None:
        return self._searcher.outcome

    @property
    def results(self) -> Results | None:
        return self.outcome.results if self.outcome else None

    @property
    def stack(self) -> Stack | None:
        """The z-stack on show, if the hits are volumes."""
        results = self.results
        return results.stack_of(self.image) if results is not None and self.image else None

    @property
    def plane(self) -> ImageKey | None:
        """The image on show, or its slice."""
        return stack.slices[self.z] if (stack := self.stack) else self.image

    @property
    def rows(self) -> Sequence[Hit]:
        """The hits in the gallery."""
        if self.step is Step.RANKING:
            return self.ranking.hits
        return self.questions.page if self.step is Step.QUESTIONS else ()

    @property
    def chosen(self) -> list[Hit]:
        """The hits that a verdict is about: several in the gallery, or else the selected one."""
        several = [hit for hit in self.rows if hit.key in self._chosen]
        return several or ([self.selected] if self.selected else [])

    @property
    def row(self) -> int | None:
        return _position(self.rows, self.selected.key) if self.selected else None

    @property
    def image_number(self) -> int | None:
        return self._image_numbers.get(self.image) if self.image else None

    @property
    def shows_whole_image(self) -> bool:
        return self.all_in_image or not self.step.is_review

    @property
    def on_show(self) -> Sequence[Hit]:
        """The hits that the preview draws, the selected one last."""
        alone = self.step is Step.RANKING and not self.all_in_image
        others, selected = () if alone else self.in_image, self.selected
        if selected is None:
            return others
        return [*(hit for hit in others if hit.key != selected.key), selected]

    @property
    def grade(self) -> float:
        return self.marks.grade_of(self.selected.key) if self.selected else 0.0

    def go_to(self, step: Step, image: ImageKey | None = None) -> None:
        if step is self.step and image is None:
            return
        self.step, self._advance_when_listed, self.shows_example = step, False, False
        self._finder.cancel()
        self._searcher.follow_paint(step is Step.EXAMPLE)
        self.stepped.emit()
        self.questions.want(step is Step.QUESTIONS)
        self.ranking.want(step is Step.RANKING)
        image = image or self.image
        if step is Step.QUESTIONS:
            self._ask_next()
        elif step is Step.RANKING:
            self._on_ranked(reordered=True)
        else:
            self._move(None, image if step is Step.RESULT else None)
            self._find_image()

    def look_at_example(self, example: Opened | None) -> None:
        """Name the image on which the user is painting."""
        if example is not self._example:
            self._example = example
            if self.step is Step.EXAMPLE:
                self._move(None, None, frame=False)
                self._find_image()

    def select(self, hit: Hit, among: Iterable[Hit] = ()) -> None:
        """Show a hit. The next verdict is about all that it is chosen `among`."""
        self._advance_when_listed, self._chosen = False, {each.key for each in among}
        self._move(hit, hit.image)
        if self.step is Step.RANKING and (self.row or 0) >= len(self.rows) - LOOK_AHEAD:
            self.ranking.more()

    def select_at(self, pixel: Sequence[int]) -> None:
        """Select the smallest hit at a pixel of the image or the slice on show."""
        point = (self.z, *pixel) if self.stack else tuple(pixel)
        box = (*point, *(place + 1 for place in point))
        there = [hit for hit in self.in_image if hit.drawn.within(box).any()]
        self._move(
            min(there, key=lambda hit: hit.drawn.area, default=None), self.image, frame=False
        )

    def keep_to(self, class_name: str | None) -> None:
        """List only one class, or with None all."""
        if class_name != self.class_name:
            self.class_name = class_name
            self.questions.keep_to(class_name)
            self.ranking.keep_to(class_name)
            self.changed.emit()

    def select_when_listed(self, key: Hashable) -> None:
        """Go to a new mark as soon as it is in the lists, without moving the camera."""
        self._wanted = key

    def show_image(self, image: ImageKey) -> None:
        self._move(None, image)

    def show_slice(self, z: int) -> None:
        if (stack := self.stack) and z != self.z and 0 <= z < stack.depth:
            self.z = z
            self.moved.emit(False)

    def step_hit(self, rows: int) -> None:
        if self.step is Step.QUESTIONS and rows > 0:
            self._advance(self.chosen)
        elif self.rows:
            row = 0 if self.row is None else self.row + rows
            self.select(self.rows[min(max(row, 0), len(self.rows) - 1)])

    def image_beside(self, steps: int) -> ImageKey | None:
        """The searched image that lies this many after the one on show."""
        here = -steps if self.image_number is None else self.image_number
        return self.images[(here + steps) % len(self.images)] if self.images else None

    def set_grade(
        self, grade: float, class_name: str | None = None, *, outline_wrong: bool = False
    ) -> None:
        hits = self.chosen
        if not hits:
            return
        which = f"a hit in {hits[0].image[0]}" if len(hits) == 1 else counted(len(hits), "hit")
        if not grade:
            self.marks.change(remove=[hit.key for hit in hits], what=f"unmarking {which}")
            return
        marks = [
            replace(
                mark,
                grade=grade,
                class_name=class_name or mark.class_name,
                is_outline_wrong=outline_wrong,
            )
            for hit in hits
            for mark in [self.marks.get(hit.key) or hit.mark()]  # a mended one stays known as drawn
        ]
        self.marks.change(marks, what=f"{'accepting' if grade > 0 else 'rejecting'} {which}")

    def mark_and_advance(
        self, grade: float, class_name: str | None = None, *, outline_wrong: bool = False
    ) -> None:
        # Waiting for more hits, a further key press must not overturn the last verdict.
        if self.step.is_review and (hits := self.chosen) and not self._advance_when_listed:
            self.set_grade(grade, class_name, outline_wrong=outline_wrong)
            self._advance(hits)

    def accept_rest(self) -> None:
        """Accept the questions on this page that have no answer yet."""
        if self.step is Step.QUESTIONS and (waiting := self.questions.waiting):
            self._chosen = {hit.key for hit in waiting}
            self.mark_and_advance(1)

    def return_to(self, marks: Sequence[Mark]) -> None:
        """Show the hits whose verdicts have been undone."""
        if marks and self.step is Step.QUESTIONS:
            self.questions.bring_back(marks[0].key)
        keys = {mark.key for mark in marks}
        if hits := [hit for hit in self.rows if hit.key in keys]:
            self.select(hits[0], among=hits)

    def set_all_in_image(self, on: bool) -> None:
        self.all_in_image = on
        self._move(self.selected, self.image)
        self._list_image()

    def cutoff_for(self, hit: Hit) -> float:
        """The distance up to which a listed hit counts."""
        listed = self.ranking.results if self.step is Step.RANKING else None
        if listed is None or self._searcher.cutoff is not None:
            return math.inf if self._searcher.cutoff is None else self._searcher.cutoff
        return listed.suggested_cutoffs.get(hit.class_name, math.inf)

    def _advance(self, passed: Sequence[Hit]) -> None:
        last = _position(self.rows, passed[-1].key) if passed else None
        later = self.rows[0 if last is None else last + 1 :]
        if self.step is Step.QUESTIONS:
            self.questions.pass_over(passed)
            self._ask_next(later)
        elif hit := self._first_unmarked(later):
            self.select(hit)
        elif self.step is Step.RANKING and self.ranking.has_more:
            self._advance_when_listed = True
            self.ranking.more()

    def _first_unmarked(self, hits: Sequence[Hit]) -> Hit | None:
        return next((hit for hit in hits if not self.marks.grade_of(hit.key)), None)

    def _ask_next(self, preferred: Sequence[Hit] = ()) -> None:
        waiting, self._chosen = self.questions.waiting, set()
        hit = next((hit for hit in (*preferred, *waiting) if hit in waiting), None)
        self._move(hit, hit.image if hit else None)

    def _move(self, hit: Hit | None, image: ImageKey | None, *, frame: bool = True) -> None:
        results, z = self.results, None
        if results is not None and image and (stack := results.stack_of(image)):
            if image != stack.image:  # one of its slices
                image, z = stack.image, image[1][stack.z_axis]
            elif hit and (frame or not self._shows(hit)):
                z = hit.drawn.middle
            elif image != self.image:
                z = stack.depth // 2
        elsewhere = image != self.image
        if hit is None or hit.key not in self._chosen:
            self._chosen = set()
        self.selected, self.image, self.z = hit, image, self.z if z is None else z
        if elsewhere:
            self._lister.cancel()
            self.in_image, self._listed_image = (), None
            self._list_image()
        self.changed.emit()
        self.moved.emit(frame)

    def _shows(self, hit: Hit) -> bool:
        """Whether a volume needs no other slice: it is in this one, or the user has left it."""
        is_same = self.selected is not None and self.selected.key == hit.key
        return hit.image == self.image and (is_same or hit.box[0] <= self.z < hit.box[3])

    def _on_outcome(self, reranked: bool) -> None:
        if self.outcome is None:
            self._finder.cancel()
            self.images = ()
            self._move(None, None, frame=False)
        elif reranked:
            if self._in_planes != self.outcome.results.request.is_in_planes:
                self._in_planes = not self._in_planes
                self._move(None, None, frame=False)  # images go by other names now
            self._find_image()
        if self.results is None or self.class_name not in self.results.class_names:
            self.keep_to(None)

    def _on_count(self) -> None:
        # While a question is open, the outlines around it stay as they are.
        if self.step is not Step.QUESTIONS:
            self._list_image()

    def _on_questions(self) -> None:
        if self.step is Step.QUESTIONS:
            if self.row is None:
                self._ask_next()
            self.changed.emit()

    def _on_ranked(self, reordered: bool) -> None:
        if self.step is not Step.RANKING:
            return
        rows, key = self.rows, None if reordered else self.selected and self.selected.key
        hit = next((hit for hit in (*rows, *self.on_show) if hit.key == key), None)
        hit = self._take_wanted(rows) or hit or self._first_unmarked(rows) or next(iter(rows), None)
        self._move(hit, hit.image if hit else None, frame=reordered)
        if self._advance_when_listed:
            self._advance_when_listed = False
            self._advance(self.chosen)

    def _take_wanted(self, hits: Sequence[Hit]) -> Hit | None:
        hit = next((hit for hit in hits if hit.key == self._wanted), None)
        self._wanted = None if hit else self._wanted
        return hit

    def _find_image(self) -> None:
        """Work out which image to show, for the steps that show whole ones."""
        outcome, example = self.outcome, self._example
        if outcome is None or self.step.is_review:
            return
        collection, results = outcome

        def example_or_best(_: Ticket) -> tuple[ImageKey | None, bool]:
            copies = collection.copies_of(example.image) if example else []
            if copies and example:
                return copies[0], example.orientation == 1
            return next((hit.image for hit in results), None), False

        def show_example(found: tuple[ImageKey | None, bool]) -> None:
            image, self.shows_example = found
            self._move(None, image, frame=not self.shows_example and self.image is None)
            self._list_image()

        def show_listed(images: Sequence[ImageKey]) -> None:
            self.images, self._image_numbers = images, {image: n for n, image in enumerate(images)}
            self.changed.emit()
            if self.image_number is None and self.step is Step.RESULT:
                self._move(None, next(iter(images), None))
            self._list_image()

        if self.step is Step.EXAMPLE:
            self._finder.start(example_or_best, show_example)
        else:
            self._finder.start(lambda _: results.searched_images, show_listed)

    def _list_image(self) -> None:
        """Find what `image` holds, with the verdicts that the search has yet to learn."""
        outcome, image, count = self.outcome, self.image, self._tally.count
        if outcome is None or image is None or self.step is Step.CHECK:
            return
        marks = self.marks.in_image(image)
        # Around a question, a count that is a verdict behind will do.
        fresh = count is not None and count.outcome is outcome
        usable = count if fresh or (self.step is Step.QUESTIONS and count is not None) else None

        def work(ticket: Ticket) -> list[Hit]:
            if usable is None:
                found = outcome.results.rerun(within=[image], stop=ticket.stop).found(
                    stop=ticket.stop
                )
            else:
                found = usable.found
            return prepared(hit for hit in found.reviewed(marks) if hit.image == image)

        self._lister.start(work, self._listed)

    def _listed(self, hits: Sequence[Hit]) -> None:
        self.in_image, self._listed_image, hit = hits, self.image, self.selected
        if hit and self.step is Step.RESULT:  # learning may have changed its outline
            same = (each for each in hits if each.drawn.iou(hit.drawn) > 0.5)
            hit = next(same, None)
        self._move(self._take_wanted(hits) or hit, self.image, frame=False)


def _position(hits: Sequence[Hit], key: Hashable) -> int | None:
    return next((row for row, hit in enumerate(hits) if hit.key == key), None)
