"""Everything that one dock knows, wired together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from psygnal import Signal

from napari_bpt_retrieval import (
    Example,
    ImageKey,
    Request,
    SavedSearch,
    VolumeExample,
    load_search,
    stored_settings,
)
from napari_bpt_retrieval.images import Picture, Window, label_colour, window_around
from napari_bpt_retrieval.plugin.model.accuracy import Accuracy
from napari_bpt_retrieval.plugin.model.archive import Archive, autosaves, place_in
from napari_bpt_retrieval.plugin.model.background import Background
from napari_bpt_retrieval.plugin.model.checking import Checking
from napari_bpt_retrieval.plugin.model.classes import Classes, ObjectClass
from napari_bpt_retrieval.plugin.model.drafts import Draft, Paint
from napari_bpt_retrieval.plugin.model.exporter import Exporter
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.marks import Corrections, Marks
from napari_bpt_retrieval.plugin.model.mending import Mending
from napari_bpt_retrieval.plugin.model.notices import Notices, Offer, counted
from napari_bpt_retrieval.plugin.model.picker import Picker
from napari_bpt_retrieval.plugin.model.previewer import Previewer
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review, Step
from napari_bpt_retrieval.plugin.model.searcher import Searcher
from napari_bpt_retrieval.plugin.model.stack_picture import StackPicture
from napari_bpt_retrieval.plugin.model.tabulation import Tabulation
from napari_bpt_retrieval.plugin.model.tally import Tally
from napari_bpt_retrieval.plugin.model.thumbnails import Thumbnails
from napari_bpt_retrieval.plugin.model.trainer import Trainer
from napari_bpt_retrieval.plugin.model.tuning import Tuning

T = TypeVar("T")

#: A larger image opens as a part of this size, which one texture holds on any graphics card.
LONGEST_EXCERPT = 8192


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Full-size pixels of a searched image: all of it, unless it is huge."""

    image: ImageKey
    digest: str | None
    window: Window
    picture: Picture  # of the slice on show, in a z-stack
    stack: StackPicture | None = None  # if the hits are volumes


@dataclass(frozen=True, eq=False)
class LoadedExample:
    """One example of a saved search."""

    object_class: ObjectClass
    picture: Picture | StackPicture
    paint: Paint  # with three axes, if it was painted in several slices
    reading: int | None  # None if the paint is the object itself


@dataclass(frozen=True, eq=False)
class EarlierQuery:
    """What a query had when another took its place."""

    folder: Path | None
    classes: Sequence[ObjectClass]
    corrections: Corrections
    request: Request | None


class Session:
    """The dock without its widgets and its layers."""

    #: The marks and the hits now belong to another query, or to other images.
    search_ended = Signal()
    #: The images are other ones. The argument is the folder that they were in, if any.
    folder_left = Signal(object)
    #: A saved search's examples, each a `LoadedExample`, are to become the query.
    examples_loaded = Signal(object)

    def __init__(self) -> None:
        self.background = background = Background()
        self.notices = notices = Notices()
        self.library = library = Library(background, notices)
        self.picker = Picker(background, notices)
        self.classes = Classes(notices)
        self.query = query = Query(background, notices, library, self.picker, self.classes)
        self.tuning = Tuning(notices, self.classes)
        self.marks = marks = Marks()
        report = partial(library.report, "search")
        self.searcher = searcher = Searcher(background, notices, library, query, self.tuning, marks)
        self.tally = Tally(background, searcher, report)
        self.review = review = Review(background, searcher, self.tally, marks, report)
        self.checking = checking = Checking(background, query, marks, searcher, review, report)
        self.mending = Mending(background, notices, review, checking)
        self.trainer = Trainer(background, notices, library, self.classes, marks, searcher)
        self.accuracy = Accuracy(background, searcher, self.tally, review, report)
        self.previewer = Previewer(background, library, query, review, checking, self.mending)
        self.thumbnails = Thumbnails(background, query, review, report)
        self.archive = Archive(background, notices, library, marks, searcher, review, checking)
        self.exporter = Exporter(background, notices, library, searcher, review.ranking, checking)
        self.tabulation = Tabulation(background, notices, library, searcher, review, report)
        self.earlier: EarlierQuery | None = None
        self._folder: Path | None = None
        self._place: tuple[Step, ImageKey | None] | None = None
        self._opener = background.worker(partial(library.report, "open"))
        library.dropped.connect(self._on_dropped)
        query.ending.connect(self._on_query_ending)
        query.analysed.connect(self._on_analysed)
        query.changed.connect(self._follow_example)
        review.stepped.connect(self._on_stepped)
        marks.changed.connect(self._on_corrected)
        checking.edited.connect(self._on_corrected)
        self.tally.counted.connect(self._return_to_place)
        self.tally.counted.connect(self._tell_if_unproven)
        review.ranking.listed.connect(self._tell_if_unproven)
        self.classes.removed.connect(self._on_class_removed)

    def start(self) -> None:
        """Get ready in the background, and offer the last search if it had marks."""
        self.library.compile()
        if last := next(iter(autosaves()), None):
            self._offer_to_reopen(last, "Your last search was saved, with its corrections.")

    def close(self) -> None:
        self.checking.read()
        self.background.close()
        self.archive.set_aside()

    def fetch(self, read: Callable[[], T], then: Callable[[T], object]) -> None:
        """Read something that is to become a layer."""
        self.notices.clear("open")
        self._opener.start(lambda _: read(), then)

    def excerpt(self, then: Callable[[Excerpt], object]) -> None:
        """Read the image that is on show."""
        outcome, key, hit = self.review.outcome, self.review.image, self.review.selected
        plane = self.review.plane
        if outcome is None or key is None or plane is None:
            return
        image, box = outcome.collection.image(*key), hit.window if hit else (0, 0, 1, 1)

        def read() -> Excerpt:
            if plane != key:
                image.check_current()
                stack = StackPicture.around(image.open_source(), plane[1])
                assert stack is not None
                return Excerpt(key, image.digest, (0, 0, *image.shape), stack.picture, stack)
            window = window_around(box, image.shape, LONGEST_EXCERPT)
            return Excerpt(key, image.digest, window, image.picture(window))

        self.fetch(read, then)

    def give_class(self, place: int) -> None:
        """Turn to the class at this place in the list, and accept any selected hit as that."""
        if place >= len(self.classes) or self.review.step is Step.EXAMPLE:
            return
        chosen = self.classes[place]
        if chosen not in self.query.examples_by_class:
            self.notices.error("classes", f"{chosen.name} has no example yet. Give it one.")
            return
        self.classes.select(chosen)
        self.review.mark_and_advance(1, chosen.name)
        self.mending.in_turn(partial(self.checking.give_class, chosen.name))

    def reject(self) -> None:
        """Reject the chosen hits, or take the selected object off the sheet."""
        self.review.mark_and_advance(-1)
        self.mending.in_turn(self.checking.remove_selected)

    def approve(self) -> None:
        """Say that all the rest is right: on the page of questions, or in the frame."""
        self.review.accept_rest()
        self.mending.in_turn(self.checking.finish)

    def edit_image(self) -> None:
        """Open the image on show for editing, with the selected hit still selected."""
        hit, image = self.review.selected, self.review.image
        if image and self.review.step is not Step.CHECK:
            self.checking.open(image, hit.mark() if hit else None)

    def undo(self) -> None:
        """Take back the last step, go to where it was made, and say what it was."""
        self.mending.in_turn(self._undo)

    def _undo(self) -> None:
        what = self.checking.undo_edit()
        if what is None and (undone := self.marks.undo()):
            what = undone.what
            self.review.return_to(undone.marks)
            self.checking.return_to(undone.checks)
        self.notices.tell("undo", f"Undid {what}." if what else "There is nothing to undo.")

    def resize(self, steps: int) -> None:
        """Grow or shrink what the last click has outlined."""
        (self.picker if self.review.step is Step.EXAMPLE else self.mending).resize(steps)

    def keep_to_found_images(self, on: bool) -> None:
        """Search only the images in which something is found, or all images again."""
        count = self.tally.count
        self.searcher.keep_to(frozenset(count.by_image) if on and count else None)

    def take_up(self, earlier: EarlierQuery) -> None:
        """Go back to an earlier query's classes, and to its marks if the images are the same."""
        self.query.start_over(earlier.classes)
        if earlier.folder == self.library.folder:
            self.marks.start_over(earlier.corrections.marks.values(), earlier.corrections.checks)
            self.searcher.take_up(earlier.request)

    def open_search(self, path: Path) -> None:
        def read() -> tuple[SavedSearch, list[LoadedExample], bool]:
            saved = load_search(path)
            return (
                saved,
                _examples_of(saved.request),
                bool(saved.folder and stored_settings(saved.folder)),
            )

        self.notices.clear("reopen")
        self.fetch(read, lambda loaded: self._reopen(path, *loaded))

    def _reopen(
        self, path: Path, saved: SavedSearch, examples: list[LoadedExample], indexed: bool
    ) -> None:
        self._load(examples, saved)

        def search_there() -> None:
            self.library.choose(saved.folder, saved.index_settings)
            self.searcher.search()
            self._place = place_in(path) if path in autosaves() else None

        if indexed or saved.folder is None:
            search_there()
        elif saved.folder.is_dir():
            # A file from somebody else must not start writing to a folder unasked.
            text = f"This search was made on {saved.folder}, which has no index now."
            self.notices.tell("open", text, Offer("Index it", search_there))
        else:
            text = f"{saved.folder} is not there. Choose where the images are, and press Search."
            self.notices.error("open", text)

    def _load(self, examples: list[LoadedExample], saved: SavedSearch | None = None) -> None:
        self.query.start_over(list(dict.fromkeys(each.object_class for each in examples)))
        self.searcher.resume(saved)
        self.examples_loaded.emit(examples)

    def _follow_example(self) -> None:
        draft = self.query.active
        if draft is None or draft.analysis:
            self.review.look_at_example(draft.analysis.opened if draft and draft.analysis else None)

    def _on_stepped(self) -> None:
        self.notices.clear("reopen", "rebuilt", "saved", "pick", "classes", "undo")

    def _on_corrected(self) -> None:
        self.notices.clear("undo")

    def _return_to_place(self) -> None:
        if self._place is None or self.tally.count is None:
            return
        (step, image), self._place = self._place, None
        if self.review.step is Step.EXAMPLE:  # or else the user has gone on meanwhile
            self.checking.place = image if step is Step.CHECK else None
            self.review.go_to(step, image)

    def _tell_if_unproven(self) -> None:
        count = self.tally.count
        shown = self.review.ranking.results, None if count is None else count.found
        if all(results is None or results.proven for results in shown):
            self.notices.clear("unproven")
        elif self.notices.get("unproven") is None:
            text = "These are the best hits found, not proven: there are too many fits to try all."
            self.notices.tell("unproven", text)

    def _on_dropped(self, other_images: bool) -> None:
        if not other_images:
            self.searcher.drop_results()
            return
        corrections, request = self.checking.corrections, self.searcher.request
        left, self._folder = self._folder, self.library.folder
        self._end_search()
        if not self.searcher.is_reopening:
            self.folder_left.emit(left)
        if request and self.library.folder and (corrections or not self.query.is_painted):
            taught = f", with {_summary(corrections)}," if corrections else ""
            text = f"The last search{taught} can count this folder too."
            offer = Offer("Use it", partial(self._carry_over, corrections, request))
            self.notices.tell("reopen", text, offer)

    def _carry_over(self, corrections: Corrections, request: Request) -> None:
        """Count these images as the last ones were counted."""
        if not self.query.is_painted:
            self._load(_examples_of(request))
        self.searcher.start_over()
        self.marks.start_over(corrections.marks.values(), corrections.checks)
        self.searcher.take_up(replace(request, within=None))
        self.searcher.search()

    def _on_query_ending(self) -> None:
        self.earlier = EarlierQuery(
            self.library.folder,
            list(self.classes),
            self.checking.corrections,
            self.searcher.request,
        )
        self.searcher.resume(None)
        self._end_search()

    def _on_analysed(self, draft: Draft) -> None:
        settings = draft.analysis and draft.analysis.sketch_settings
        if settings and settings != draft.object_class.defaults:
            self.tuning.set_defaults(draft.object_class, settings)

    def _on_class_removed(self, gone: ObjectClass) -> None:
        self.checking.put_down()
        own = [mark for mark in self.marks.all if mark.grade > 0 and mark.class_name == gone.name]
        self.marks.change(remove=[mark.key for mark in own], what="removing a class's marks")
        if self.query.is_painted:
            self.searcher.search()
        else:
            self._end_search()

    def _end_search(self) -> None:
        saved, corrections = self.archive.set_aside(), self.checking.corrections
        self._place = None
        self.checking.start_over()
        self.trainer.stop()
        self.accuracy.start_over()
        self.tabulation.start_over()
        self._opener.cancel()
        self.picker.forget()
        self.searcher.start_over()
        self.exporter.start_over()
        self.search_ended.emit()
        self.marks.start_over()
        self.review.go_to(Step.EXAMPLE)
        self.notices.clear("reopen", "unplaced", "export", "mend", "training")
        if saved and corrections:
            text = f"The last search was saved with {_summary(corrections)}."
            self._offer_to_reopen(saved, text)

    def _offer_to_reopen(self, path: Path, text: str) -> None:
        self.notices.tell("reopen", text, Offer("Reopen", partial(self.open_search, path)))


def _summary(corrections: Corrections) -> str:
    counts = {"mark": len(corrections.marks), "check": len(corrections.checks)}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def _examples_of(request: Request) -> list[LoadedExample]:
    def loaded(example: Example, into: ObjectClass, reading: int | None) -> LoadedExample:
        source, plane, paint = example.image.source, example.image.plane, example.labels
        stack = None if request.is_in_planes else StackPicture.around(source, plane)
        if stack and isinstance(example, VolumeExample):
            paint = example.volume.within((0, 0, 0, stack.stack.depth, *paint.shape))
        picture = stack or source.read(plane)
        return LoadedExample(into, picture, paint, None if example.exact else reading)

    examples = []
    for place, each in enumerate(request.classes, 1):
        # The dock reads the paint itself, and hands over what it has outlined.
        settings = replace(each.settings, exact_paint=False, reading=0)
        into = ObjectClass(each.name, each.colour or label_colour(place), settings)
        for number, example in enumerate(each.examples):
            reading = 0 if number else each.settings.reading
            examples.append(loaded(example, into, None if each.settings.exact_paint else reading))
    return examples
