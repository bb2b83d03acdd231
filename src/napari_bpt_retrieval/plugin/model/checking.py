"""The Check step: the frame in hand, finishing it, and the list of finished ones."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from psygnal import Signal

from napari_bpt_retrieval import Check, Frame, ImageKey, Mark, RetrievalError
from napari_bpt_retrieval.errors import QueryError
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.classes import ObjectClass
from napari_bpt_retrieval.plugin.model.marks import Corrections, Marks
from napari_bpt_retrieval.plugin.model.outcome import Outcome
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review, Step
from napari_bpt_retrieval.plugin.model.searcher import Searcher
from napari_bpt_retrieval.plugin.model.sheet import Sheet

#: A frame, or a whole image, which may be a z-stack.
Place = Frame | ImageKey

MOST_PIXELS = 2**27  # of a whole image or stack; its labels take 256 MB
_MARGIN = 1.5  # widths of the largest example around a frame, for objects that stick out


class Finished(NamedTuple):
    """One entry in the list of what is checked."""

    place: Place
    title: str
    checks: Sequence[Check]


class Checking:
    """Opens a sheet whenever the Check step has none, and the search has caught up."""

    changed = Signal()
    #: The objects on the sheet are other ones.
    edited = Signal()
    #: Some pixels of the sheet are to get these values, as one step that can be undone.
    painting = Signal(object, object)
    undoing = Signal()

    def __init__(
        self,
        background: Background,
        query: Query,
        marks: Marks,
        searcher: Searcher,
        review: Review,
        on_error: OnError,
    ) -> None:
        self.sheet: Sheet | None = None
        #: The sheet that the canvas shows. Nothing is finished unseen.
        self.seen: Sheet | None = None
        self.selected: Mark | None = None
        #: The part that is edited, or None for whole objects.
        self.part: int | None = None
        #: What is in hand, or is to be opened. None is the next random frame.
        self.place: Place | None = None
        #: There is nothing left to check, or the place cannot be opened.
        self.is_stuck = False
        self._query, self._marks, self._searcher, self._review = query, marks, searcher, review
        self._on_error = on_error
        self._opener, self._recorder = (
            background.worker(self._failed),
            background.worker(self._lost),
        )
        self._unrecorded: Sheet | None = None
        self._last_finished: tuple[Corrections, Sheet] | None = None
        self._sought: Mark | None = None
        self._in_planes = False
        searcher.changed.connect(self._proceed)
        searcher.finished.connect(self._on_outcome)
        review.stepped.connect(self._on_stepped)
        query.classes.restyled.connect(self._on_restyled)

    @property
    def is_recording(self) -> bool:
        return self._unrecorded is not None

    @property
    def corrections(self) -> Corrections:
        """The user's corrections, with the edits that are not finished."""
        sheet = self.sheet or self._unrecorded
        return sheet.applied_to(self._marks.now) if sheet else self._marks.now

    @property
    def class_name(self) -> str:
        """The class of a new object."""
        current, searched = self._query.classes.current, self._query.examples_by_class
        return (current if current in searched else next(iter(searched), current)).name

    @property
    def finished(self) -> list[Finished]:
        """What is checked, in order. The slices of a stack that is checked whole are one entry."""
        results, by_place = self._review.results, dict[Place, list[Check]]()
        for check in self._marks.checks:
            stack = None if results is None else results.stack_of(check.frame.image)
            is_slice = stack is not None and check.frame.draw is None
            place = stack.image if stack and is_slice else check.frame
            by_place.setdefault(place, []).append(check)
        entries = [Finished(place, title_of(place), own) for place, own in by_place.items()]
        return sorted(entries, key=lambda each: each.checks[0].frame.draw or (math.inf,))

    def open(self, place: Place | None, sought: Mark | None = None) -> None:
        """Turn to a place, and select the object that is `sought` there."""
        self.put_down()
        self.place, self._sought = place, sought
        self._review.go_to(Step.CHECK)
        self._proceed()

    def step_image(self, steps: int) -> None:
        """Turn from a frame to its whole image, and from an image to another."""
        is_frame = self.sheet is not None and not self.sheet.is_whole
        self.open(self._review.image if is_frame else self._review.image_beside(steps))

    def finish(self) -> None:
        """Declare that the sheet's objects are right, and are all there is. Then go on."""
        if (sheet := self.sheet) is None or sheet is not self.seen:
            return
        self.read()
        self._unrecorded, self.sheet, self.selected = sheet, None, None
        is_browsing = not isinstance(self.place, Frame)
        self.place = self._next_unchecked_image() if is_browsing else None
        self._proceed()

    def withdraw(self, entry: Finished) -> None:
        """Take a check away, so that the search decides there again."""
        self.put_down()
        places = {check.frame for check in entry.checks}
        kept = tuple(check for check in self._marks.checks if check.frame not in places)
        self._marks.step_to(replace(self._marks.now, checks=kept), f"unchecking {entry.title}")
        self._proceed()

    def put_down(self) -> None:
        """Close the sheet. Its edits stand, although the frame is not finished."""
        self._opener.cancel()
        self.read()
        sheet, self.sheet, self.selected, self.is_stuck = self.sheet, None, None, False
        if sheet:
            self._keep_edits(sheet)
        self.changed.emit()

    def start_over(self) -> None:
        self._recorder.cancel()
        self.sheet = self._unrecorded = self._last_finished = self.place = self.part = None
        self.put_down()

    def select(self, mark: Mark | None) -> None:
        self.selected = mark
        self.changed.emit()

    def set_part(self, label: int | None) -> None:
        self.part = label
        self.changed.emit()

    def change(self, add: Sequence[Mark] = (), remove: Iterable[Mark] = ()) -> None:
        """Take objects off the sheet and add others, the first of which is then selected."""
        sheet, keys = self.sheet, {mark.key for mark in remove}
        gone = [mark for mark in sheet.objects if mark.key in keys] if sheet else []
        if sheet and (add or gone):
            where, values = sheet.redrawn(add, gone)
            self.painting.emit(where, values)
            sheet.labels[where] = values
            self.read()
            self.select(_same_object(sheet, add[0] if add else None))

    def remove_selected(self) -> None:
        self.change(remove=[self.selected] if self.selected else [])

    def give_class(self, name: str) -> None:
        if (mark := self.selected) and mark.class_name != name:
            labels = list(self._query.palette(name))
            crop = np.where(np.isin(mark.crop, [0, *labels]), mark.crop, labels[0])
            self.change([replace(mark, crop=crop, class_name=name)], [mark])

    def read(self) -> None:
        """Take in what has been painted on the sheet."""
        name = self.class_name
        if self.sheet and self.sheet.read(name, self.part or min(self._query.palette(name))):
            self.select(_same_object(self.sheet, self.selected))
            self.edited.emit()

    def undo_edit(self) -> str | None:
        """Take back what is not among the corrections yet, and say what that was."""
        if sheet := self._unrecorded:
            self._recorder.cancel()
            self._unrecorded = None
            self._take_up(sheet)
            return f"finishing {title_of(_place_of(sheet))}"
        if (sheet := self.sheet) is None:
            return None
        before = sheet.labels.copy()
        self.undoing.emit()
        if not np.array_equal(before, sheet.labels):
            self.read()
            return "the last edit here"
        if not sheet.is_edited:
            return None
        self.sheet = None  # napari has no steps left for it
        self.open(self.place)
        self.edited.emit()
        return "your edits here"

    def return_to(self, checks: Sequence[Check]) -> None:
        """Show what an undo has changed. A frame that was just finished comes back as it was."""
        self.sheet = None  # which has no edits, or they would have been undone first
        if self._last_finished and self._last_finished[0] is self._marks.now and checks:
            self._take_up(self._last_finished[1])
        elif checks:
            self.open(checks[-1].frame)
        elif self._review.step is Step.CHECK:
            self.open(self.place)

    def _take_up(self, sheet: Sheet) -> None:
        self.put_down()
        self.sheet, self.place = sheet, _place_of(sheet)
        self._review.go_to(Step.CHECK)
        self._opened((self.place, sheet))
        self.edited.emit()

    def _keep_edits(self, sheet: Sheet) -> None:
        what = f"your edits in {title_of(_place_of(sheet))}"
        self._marks.step_to(sheet.applied_to(self._marks.now), what)

    def _next_unchecked_image(self) -> ImageKey | None:
        done = {_image_of(each.place) for each in self.finished if not each.checks[0].frame.draw}
        later = map(self._review.image_beside, range(1, len(self._review.images)))
        return next((image for image in later if image not in done), None)

    def _proceed(self) -> None:
        outcome, checks = self._searcher.outcome, self._marks.checks
        if outcome and not (self._searcher.busy or self._opener.busy or self._recorder.busy):
            if sheet := self._unrecorded:
                self._recorder.start(partial(_record, outcome, checks, sheet), self._recorded)
            elif self._review.step is Step.CHECK and not (self.sheet or self.is_stuck):
                self._opener.start(partial(_open, outcome, checks, self.place), self._opened)
        self.changed.emit()

    def _opened(self, opened: tuple[Place, Sheet] | None) -> None:
        self.is_stuck = opened is None
        if opened:
            self.place, self.sheet = opened
            self.selected, self._sought = _same_object(self.sheet, self._sought), None
            self._review.show_image(self.sheet.image)
            if self.selected and self.selected.is_volume:
                self._review.show_slice(self.selected.mask.middle)
        self.changed.emit()

    def _recorded(self, checks: tuple[Check, ...]) -> None:
        sheet, self._unrecorded, now = self._unrecorded, None, self._marks.now
        assert sheet is not None
        self._last_finished = now, sheet
        # A frame that was mended before it was finished must not flatter the search's estimate.
        mends = [
            m.key for m in self._marks.in_image(sheet.image) if not m.is_asked and sheet.holds(m)
        ]
        # A check holds sections. These marks say which of them are one object.
        volumes = sheet.objects if sheet.is_volume else []
        what = f"finishing {title_of(_place_of(sheet))}"
        self._marks.step_to(replace(now.changed(volumes, mends), checks=checks), what)
        self._proceed()

    def _lost(self, error: RetrievalError) -> None:
        sheet, self._unrecorded = self._unrecorded, None
        if sheet:
            self._keep_edits(sheet)
        self._failed(error)

    def _failed(self, error: RetrievalError) -> None:
        self.is_stuck = True
        self._on_error(error)
        self.changed.emit()

    def _on_stepped(self) -> None:
        if self._review.step is Step.CHECK:
            self._proceed()
        else:
            self.put_down()

    def _on_outcome(self, reranked: bool) -> None:
        results = self._review.results
        if results is None:
            self.put_down()
        elif results.request.is_in_planes != self._in_planes:  # images go by other names now
            self._in_planes, self.place = not self._in_planes, None
            self.put_down()

    def _on_restyled(self, restyled: ObjectClass, old_name: str) -> None:
        self._opener.cancel()
        self._recorder.cancel()
        self._last_finished = None
        for sheet in filter(None, (self.sheet, self._unrecorded)):
            sheet.rename_class(old_name, restyled.name)
        self.select(None)


def title_of(place: Place) -> str:
    path, plane = _image_of(place)
    name = path + f" [{', '.join(map(str, plane))}]" * bool(plane)
    draw = place.draw if isinstance(place, Frame) else None
    return f"frame {draw.number + 1} in {name}" if draw else name


def _image_of(place: Place) -> ImageKey:
    return place.image if isinstance(place, Frame) else place


def _place_of(sheet: Sheet) -> Place:
    return sheet.image if sheet.is_whole else sheet.frames[0]


def _same_object(sheet: Sheet, mark: Mark | None) -> Mark | None:
    if mark is None or mark.is_volume != sheet.is_volume:
        return None
    best = max(sheet.objects, key=lambda each: each.mask.iou(mark.mask), default=None)
    return best if best and best.mask.overlap(mark.mask) else None


def _record(
    outcome: Outcome, checks: tuple[Check, ...], sheet: Sheet, ticket: Ticket
) -> tuple[Check, ...]:
    results = outcome.with_checks(checks, ticket.stop)
    return results.check(_place_of(sheet), sheet.by_class(results.class_names)).checks


def _open(
    outcome: Outcome, checks: tuple[Check, ...], place: Place | None, ticket: Ticket
) -> tuple[Place, Sheet] | None:
    results, collection = outcome.with_checks(checks, ticket.stop), outcome.collection
    if (place := place or results.next_frame(stop=ticket.stop)) is None:
        return None
    if isinstance(place, Frame):  # one that lies in a larger check is edited there
        own = Check(place, {})
        place = next((c.frame for c in checks if c.covers(own) and c.box != own.box), place)
    key = _image_of(place)
    image, stack = collection.image(*key), results.stack_of(key)
    image.check_current()
    hits = list(results.rerun(within=[stack.image if stack else key]).found(stop=ticket.stop))
    if stack and key != stack.image:
        hits = [hit.section(key[1][stack.z_axis]) for hit in hits]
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
        frames = [
            Frame(
                Path(each[0]), each[1], (0, 0, *image.shape), None, collection.image(*each).digest
            )
            for each in planes
        ]
        window = (0, 0, 0, len(planes), *image.shape) if planes[1:] else window
    if math.prod(np.ptp(np.reshape(window, (2, -1)), axis=0).tolist()) > MOST_PIXELS:
        raise QueryError(f"{key[0]} is too large to check as a whole. Check frames instead.")
    return place, Sheet(frames, key, image.digest, window, marks, int(min(areas)))
