"""The query: its examples, its regions, and the reading of the paint that will be searched."""

from collections.abc import Mapping
from functools import partial

from psygnal import Signal

from napari_bpt_retrieval.engine.errors import RetrievalError
from napari_bpt_retrieval.engine.export import Colour
from napari_bpt_retrieval.engine.search import Example
from napari_bpt_retrieval.plugin.model.canvas import recipe_of
from napari_bpt_retrieval.plugin.model.drafts import Analysis, Draft, Painting, Reading, analyse
from napari_bpt_retrieval.plugin.model.jobs import Jobs
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.notices import Notices
from napari_bpt_retrieval.plugin.model.picker import Picker


class Query:
    changed = Signal()
    #: Another query is about to take this one's place.
    ending = Signal()
    analysed = Signal(Draft)
    #: The user chose another reading of the same paint.
    reread = Signal()

    def __init__(self, jobs: Jobs, notices: Notices, library: Library, picker: Picker) -> None:
        self.drafts: list[Draft] = []
        self.active: Draft | None = None
        self.label = 1
        self.exact = False
        self._notices = notices
        self._library = library
        self._picker = picker
        self._lane = jobs.lane(self._failed)
        self._in_work: Draft | None = None
        self._index_recipe: object = None
        picker.finished.connect(self.changed.emit)
        library.changed.connect(self._follow_index)
        library.wanted_detail = self._finer_detail

    @property
    def settled(self) -> bool:
        return not self._picker.busy and not any(draft.waiting for draft in self.drafts)

    @property
    def readable(self) -> bool:
        return all(draft.readings for draft in self.drafts if draft.painting.colours)

    @property
    def readings(self) -> list[Reading]:
        return [reading for draft in self.drafts if (reading := draft.reading(self.exact))]

    @property
    def examples(self) -> tuple[Example, ...]:
        return tuple(reading.example for reading in self.readings)

    @property
    def colours(self) -> Mapping[int, Colour]:
        """Every painted label, in order, with the colour in which it shows."""
        colours: dict[int, Colour] = {}
        for draft in reversed(self.drafts):
            colours |= draft.painting.colours
        return dict(sorted(colours.items()))

    def start_over(self) -> None:
        self.ending.emit()
        self._lane.cancel()
        self.drafts, self.active, self.label, self.exact = [], None, 1, False
        self._notices.clear("query", "detail", "shown", "pick")
        self.changed.emit()

    def add(self, painting: Painting) -> Draft:
        self.active = draft = Draft(painting)
        self.drafts.append(draft)
        self.repaint(draft, painting)
        return draft

    def repaint(self, draft: Draft, painting: Painting) -> None:
        draft.painting, draft.analysis, draft.choice = painting, None, None
        draft.picked &= painting.colours.keys()
        draft.waiting = True
        self._notices.clear("query", "detail")
        self._analyse_next()

    def remove(self, draft: Draft) -> None:
        self.drafts.remove(draft)
        if self.active is draft:
            self.active = self.drafts[-1] if self.drafts else None
        self._notices.clear("query", "detail", "shown")
        self._analyse_next()

    def activate(self, draft: Draft, label: int) -> None:
        if (draft, label) != (self.active, self.label):
            self.active, self.label = draft, label
            self.changed.emit()

    def select_label(self, label: int) -> None:
        if label != self.label:
            self.label = label
            self.changed.emit()

    def next_reading(self) -> None:
        if self.active and self.active.readings:
            self.active.choice = self.active.position(self.exact) + 1
            self.set_exact(False)

    def set_exact(self, exact: bool) -> None:
        self.exact = exact
        self._check_detail()
        self.changed.emit()
        self.reread.emit()

    def restore_reading(self, exact: bool, choice: int) -> None:
        self.exact = exact
        if self.drafts:
            self.drafts[0].choice = choice
        self.changed.emit()

    def read_again(self) -> None:
        """Analyse what could not be read before, so that its error is told again."""
        for draft in self.drafts:
            draft.waiting = draft.analysis is None
        if not self._lane.busy:
            self._analyse_next()

    def _follow_index(self) -> None:
        index = self._library.index
        recipe = recipe_of(index)
        if recipe not in (None, self._index_recipe):
            self._index_recipe = recipe
            for draft in self.drafts:
                draft.analysis, draft.waiting = None, True
            self._notices.clear("query", "detail")
            self._analyse_next()

    def _analyse_next(self) -> None:
        self._in_work = draft = next((draft for draft in self.drafts if draft.waiting), None)
        if draft is None:
            self._lane.cancel()
        else:
            painting, collection = draft.painting, self._library.collection
            self._lane.start(lambda _: analyse(painting, collection), partial(self._done, draft))
        self.changed.emit()

    def _done(self, draft: Draft, analysis: Analysis) -> None:
        draft.analysis, draft.waiting = analysis, False
        self._check_detail()
        self.analysed.emit(draft)
        self._analyse_next()

    def _failed(self, error: RetrievalError) -> None:
        if self._in_work:
            self._in_work.waiting = False
        self._library.report("query", error)
        self._analyse_next()

    def _finer_detail(self) -> int | None:
        """The detail that the query needs, if the index has less."""
        settings = self._library.settings
        needs = [
            reading.needed_detail
            for reading in self.readings
            for image in [reading.example.image]
            if reading.needed_detail < settings.smallest_in(image.source.info(image.plane))
        ]
        return min(needs, default=None)

    def _check_detail(self) -> None:
        self._notices.clear("detail")
        detail = self._finer_detail()
        if detail is not None and self._library.collection is not None:
            text = "The query is small for this index, so matches may be missed."
            self._notices.tell("detail", text, self._library.finer_offer(detail))
