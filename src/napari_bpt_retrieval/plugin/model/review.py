"""Going through the hits: which are listed, which one is selected, and marking it."""

from collections.abc import Hashable, Sequence

from psygnal import Signal

from napari_bpt_retrieval import Hit, Results
from napari_bpt_retrieval.engine.search import ImageKey
from napari_bpt_retrieval.plugin.model.hit_lists import HitLists, image_of
from napari_bpt_retrieval.plugin.model.jobs import Job, Jobs, OnError
from napari_bpt_retrieval.plugin.model.marks import Marks

#: More hits are fetched once the selection is this close to the end of the list.
LOOK_AHEAD = 4


class Review:
    #: The lists, the counts or the switches have changed.
    changed = Signal()
    #: Another hit or image is on show. The argument tells whether the user asked for it.
    moved = Signal(bool)
    running_out = Signal()

    def __init__(self, jobs: Jobs, marks: Marks, on_error: OnError) -> None:
        self.marks = marks
        self.lists: HitLists | None = None
        self.ranked: Sequence[Hit] = ()
        self.in_image: Sequence[Hit] = ()
        self.images: Sequence[ImageKey] = ()
        self.selected: Hit | None = None
        self.image: ImageKey | None = None
        self.by_image = False
        self.all_in_image = False
        self.cutoff: float | None = None
        self.count_within: int | None = None
        self._wanted: Hashable | None = None
        self._advance_when_listed = False
        self._lister = jobs.lane(on_error)
        self._counter = jobs.lane(on_error)
        marks.changed.connect(self._update)

    @property
    def results(self) -> Results | None:
        return self.lists.results if self.lists else None

    @property
    def rows(self) -> Sequence[Hit]:
        return self.in_image if self.by_image else self.ranked

    @property
    def shows_whole_image(self) -> bool:
        return self.by_image or self.all_in_image

    @property
    def on_show(self) -> Sequence[Hit]:
        """The hits that the preview draws."""
        others = self.in_image if self.shows_whole_image else ()
        unlisted = self.selected is not None and _position(others, self.selected.key) is None
        return [*others, self.selected] if self.selected and unlisted else others

    @property
    def row(self) -> int | None:
        return _position(self.rows, self.selected.key) if self.selected else None

    @property
    def grade(self) -> float:
        return self.marks.grade_of(self.selected.key) if self.selected else 0.0

    def show(self, lists: HitLists | None, *, from_the_top: bool = True) -> None:
        self.lists, self.count_within = lists, None
        if lists is None:
            self._lister.cancel()
            self._counter.cancel()
            self.ranked = self.in_image = self.images = ()
            self.cutoff, self.by_image = None, False
            self._move(None, None, asked=False)
            return
        self.images = lists.images
        if from_the_top:
            self._wanted = _TOP
        self._update()

    def select(self, hit: Hit) -> None:
        self._advance_when_listed = False
        self._move(hit, image_of(hit), asked=True)
        row = self.row
        if not self.by_image and row is not None and row >= len(self.rows) - LOOK_AHEAD:
            self.running_out.emit()

    def select_when_listed(self, key: Hashable) -> None:
        """Go to a new mark as soon as it is in the lists, without moving the camera."""
        self._wanted = key

    def step(self, rows: int) -> None:
        if self.rows:
            row = 0 if self.row is None else self.row + rows
            self.select(self.rows[min(max(row, 0), len(self.rows) - 1)])

    def step_image(self, steps: int) -> None:
        if self.images:
            here = self.images.index(self.image) if self.image in self.images else -steps
            self.by_image = True
            self._move(None, self.images[(here + steps) % len(self.images)], asked=True)

    def set_grade(self, grade: float) -> None:
        if self.selected and grade:
            self.marks.change(add=[self.selected.mark(grade)])
        elif self.selected:
            self.marks.change(remove=[self.selected.key])

    def mark_and_advance(self, grade: float) -> None:
        # Waiting for more hits, a further key press must not overturn the last verdict.
        if self.selected and not (self._advance_when_listed and self._more_to_come):
            self.set_grade(grade)
            self._advance()

    def undo(self) -> None:
        """Take back the last mark, and return to its hit."""
        touched = self.marks.undo()
        if hit := next((hit for hit in self.rows if hit.key in touched), None):
            self.select(hit)

    def set_by_image(self, on: bool) -> None:
        self.by_image = on
        self._switched()

    def set_all_in_image(self, on: bool) -> None:
        self.all_in_image = on
        self._switched()

    def set_cutoff(self, cutoff: float | None) -> None:
        self.cutoff, self.count_within = cutoff, None
        self._update()
        self.changed.emit()

    def hit_at(self, row: int, column: int) -> Hit | None:
        for hit in self.on_show:
            top, left, bottom, right = hit.box
            inside = top <= row < bottom and left <= column < right
            if inside and hit.mark().crop[row - top, column - left]:
                return hit
        return None

    @property
    def _more_to_come(self) -> bool:
        return self.lists is not None and not self.by_image and not self.lists.exhausted

    def _advance(self) -> None:
        start = 0 if self.row is None else self.row + 1
        if hit := self._first_unmarked(self.rows[start:]):
            self.select(hit)
        elif self._more_to_come:
            self._advance_when_listed = True
            self.running_out.emit()

    def _first_unmarked(self, hits: Sequence[Hit]) -> Hit | None:
        return next((hit for hit in hits if not self.marks.grade_of(hit.key)), None)

    def _switched(self) -> None:
        self._update_lists()
        self._move(self.selected, self.image or next(iter(self.images), None), asked=True)

    def _move(self, hit: Hit | None, image: ImageKey | None, *, asked: bool) -> None:
        elsewhere = image != self.image
        self.selected, self.image = hit, image
        if elsewhere:
            self.in_image = ()
            if self.shows_whole_image:
                self._update_lists()
        self.changed.emit()
        self.moved.emit(asked)

    def _update(self) -> None:
        self._update_lists()
        lists, cutoff, marks = self.lists, self.cutoff, self.marks.all
        if lists is None or cutoff is None:
            self._counter.cancel()
        else:
            self._counter.start(
                lambda job: len(lists.within(cutoff, marks, job.stop)), self._counted
            )

    def _update_lists(self) -> None:
        lists, cutoff, marks = self.lists, self.cutoff, self.marks.all
        image = self.image if self.shows_whole_image else None
        if lists is None:
            return

        def work(job: Job) -> tuple[list[Hit], list[Hit]]:
            in_image = lists.in_image(image, cutoff, marks, job.stop) if image else []
            return lists.ranked(marks), in_image

        self._lister.start(work, self._listed)

    def _listed(self, lists: tuple[list[Hit], list[Hit]]) -> None:
        self.ranked, self.in_image = lists
        wanted, self._wanted = self._wanted, None
        hit = None
        if wanted is not _TOP:
            key = wanted or (self.selected and self.selected.key)
            hit = next((hit for hit in (*self.rows, *self.in_image) if hit.key == key), None)
        hit = hit or self._first_unmarked(self.rows) or next(iter(self.rows), None)
        image = image_of(hit) if hit else self.image if self.by_image else None
        self._move(hit, image, asked=wanted is _TOP)
        if self._advance_when_listed:
            self._advance_when_listed = False
            self._advance()

    def _counted(self, count: int) -> None:
        self.count_within = count
        self.changed.emit()


#: In place of a hit's key: start again at the first unmarked hit.
_TOP = object()


def _position(hits: Sequence[Hit], key: Hashable) -> int | None:
    return next((row for row, hit in enumerate(hits) if hit.key == key), None)
