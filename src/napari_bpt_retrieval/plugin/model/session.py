"""Everything that one dock knows, wired together."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from psygnal import Signal

from napari_bpt_retrieval.engine.export import SavedSearch, load_search
from napari_bpt_retrieval.engine.images import Picture, Window, window_around
from napari_bpt_retrieval.engine.index import Index, stored_settings
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search import ImageKey, Mark, QueryImage
from napari_bpt_retrieval.plugin.model.archive import Archive, autosaves
from napari_bpt_retrieval.plugin.model.canvas import Opened
from napari_bpt_retrieval.plugin.model.drafts import Draft, Paint
from napari_bpt_retrieval.plugin.model.jobs import Jobs
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.marks import Marks
from napari_bpt_retrieval.plugin.model.notices import Notices, Offer, counted
from napari_bpt_retrieval.plugin.model.picker import Picked, Picker
from napari_bpt_retrieval.plugin.model.query import Query
from napari_bpt_retrieval.plugin.model.review import Review
from napari_bpt_retrieval.plugin.model.scene import Stage, image_shape, read_picture
from napari_bpt_retrieval.plugin.model.searcher import Searcher
from napari_bpt_retrieval.plugin.model.thumbnails import Thumbnails
from napari_bpt_retrieval.plugin.model.tuning import Tuning

T = TypeVar("T")

#: A larger image opens as a part of this size, which one texture holds on any graphics card.
LONGEST_EXCERPT = 8192


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Full-size pixels of a searched image: all of it, unless it is huge."""

    image: ImageKey
    window: Window
    picture: Picture


class Session:
    #: The marks and the hits now belong to another query, or to other images.
    search_ended = Signal()
    #: A saved search's examples, as (picture, labels), are to become the query.
    examples_loaded = Signal(object)

    def __init__(self) -> None:
        self.jobs = jobs = Jobs()
        self.notices = notices = Notices()
        self.library = library = Library(jobs, notices)
        self.picker = Picker(jobs, notices)
        self.query = Query(jobs, notices, library, self.picker)
        self.tuning = Tuning(notices)
        self.marks = Marks()
        self.review = Review(jobs, self.marks, partial(library.report, "search"))
        self.searcher = Searcher(jobs, notices, library, self.query, self.tuning, self.review)
        self.stage = Stage(jobs, library, self.query, self.review)
        self.thumbnails = Thumbnails(
            jobs, self.query, self.review, partial(library.report, "search")
        )
        self.archive = Archive(jobs, notices, library, self.review, self.searcher)
        self._opener = jobs.lane(partial(library.report, "open"))
        self._clicked: tuple[tuple[Index, ImageKey], Opened] | None = None
        self._is_sketch = False
        library.dropped.connect(self._on_dropped)
        self.query.ending.connect(self._on_query_ending)
        self.query.analysed.connect(self._on_analysed)

    def start(self) -> None:
        """Get ready in the background, and offer the last search if it had marks."""
        self.library.compile()
        if last := next(iter(autosaves()), None):
            self._offer_to_reopen(last, "Your last search was saved, with its marks.")

    def close(self) -> None:
        self.jobs.close()
        self.archive.set_aside()

    def fetch(self, read: Callable[[], T], then: Callable[[T], object]) -> None:
        """Read something that is to become a layer."""
        self.notices.clear("open")
        self._opener.start(lambda _: read(), then)

    def excerpt(self, then: Callable[[Excerpt], object]) -> None:
        """Read the image that is on show."""
        results, image, hit = self.review.results, self.review.image, self.review.selected
        if results is None or image is None:
            return
        index, box = results.index_snapshot, hit.box if hit else (0, 0, 1, 1)

        def read() -> Excerpt:
            window = window_around(box, image_shape(index, image), LONGEST_EXCERPT)
            return Excerpt(image, window, read_picture(index, image, window))

        self.fetch(read, then)

    def click_result(self, row: int, column: int) -> None:
        """Select the hit at this pixel of the image on show, or else add the missed object."""
        review, label = self.review, self.label_for_missed()
        if review.results is None or review.image is None:
            return
        if not review.shows_whole_image:
            text = "To add a missed object with a click, show all the hits in its image."
            self.notices.tell(
                "pick", text, Offer("Show all", partial(review.set_all_in_image, True))
            )
            return
        hit = review.hit_at(row, column)
        if hit and self.marks.grade_of(hit.key) >= 0:
            review.select(hit)
            return
        index, image = review.results.index_snapshot, review.image
        taken = [m for m in self.marks.all if (m.path, m.plane) == image and m.grade > 0]
        added: list[Hashable] = []

        def add(mask: Picked) -> None:
            if added and review.image != image:
                return  # G and S must not change a mask that is no longer on show
            free = Mask.around(mask * np.int32(label)).without([other.mask for other in taken])
            if not free.area:
                return
            mark = Mark(*image, free.box, free.labels)
            review.select_when_listed(mark.key)
            self.marks.change(add=[mark], remove=added)
            added[:] = [mark.key]

        self.picker.pick(partial(self._open_clicked, index, image), (row, column), add)

    def open_search(self, path: Path) -> None:
        def read() -> tuple[SavedSearch, Sequence[tuple[Picture, Paint]], bool]:
            saved = load_search(path)
            examples = [
                (example.image.source.read(example.image.plane), example.labels)
                for example in saved.request.examples
            ]
            return saved, examples, bool(saved.folder and stored_settings(saved.folder))

        self.notices.clear("reopen")
        self.fetch(read, lambda loaded: self._reopen(*loaded))

    def _reopen(
        self, saved: SavedSearch, examples: Sequence[tuple[Picture, Paint]], indexed: bool
    ) -> None:
        self.examples_loaded.emit(examples)
        settings = saved.request.settings
        self.query.restore_reading(settings.exact_paint, settings.reading)
        self.tuning.adopt(settings)
        self.searcher.resume(saved)

        def search_there() -> None:
            self.library.choose(saved.folder, saved.index_settings)
            self.searcher.search()

        if indexed or saved.folder is None:
            search_there()
        elif saved.folder.is_dir():
            # A file from somebody else must not start writing to a folder unasked.
            text = f"This search was made on {saved.folder}, which has no index now."
            self.notices.tell("open", text, Offer("Index it", search_there))
        else:
            text = f"{saved.folder} is not there. Choose where the images are, and press Search."
            self.notices.error("open", text)

    def label_for_missed(self) -> int:
        painted = self.query.colours
        return self.query.label if self.query.label in painted else min(painted, default=1)

    def _open_clicked(self, index: Index, image: ImageKey) -> Opened:
        if self._clicked is None or self._clicked[0] != (index, image):
            image_shape(index, image)
            opened = Opened(QueryImage(index.open_source(image[0]), image[1], index))
            self._clicked = (index, image), opened
        return self._clicked[1]

    def _on_dropped(self, other_images: bool) -> None:
        if other_images:
            self._end_search()
        else:
            self.searcher.drop_results()

    def _on_query_ending(self) -> None:
        if self.searcher.request is not None or self._is_sketch:
            self.tuning.start_over()
        self._is_sketch = False
        self.searcher.resume(None)
        self._end_search()

    def _on_analysed(self, draft: Draft) -> None:
        settings = draft.analysis and draft.analysis.sketch_settings
        if settings and not self._is_sketch:
            self._is_sketch = True
            self.tuning.start_over(settings)

    def _end_search(self) -> None:
        saved, count = self.archive.set_aside(), len(self.marks)
        self._opener.cancel()
        self.picker.forget()
        self.searcher.start_over()
        self.search_ended.emit()
        self.marks.start_over()
        self.notices.clear("reopen", "lost marks")
        if saved and count:
            self._offer_to_reopen(
                saved, f"The last search was saved with {counted(count, 'mark')}."
            )

    def _offer_to_reopen(self, path: Path, text: str) -> None:
        self.notices.tell("reopen", text, Offer("Reopen", partial(self.open_search, path)))
