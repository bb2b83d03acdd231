"""The query: its examples, its regions, and the reading of the paint that will be searched."""

from collections.abc import Mapping, Sequence
from functools import partial

from psygnal import Signal

from napari_bpt_retrieval import Example, RetrievalError
from napari_bpt_retrieval.images import Colour
from napari_bpt_retrieval.plugin.model.background import Background
from napari_bpt_retrieval.plugin.model.classes import Classes, ObjectClass
from napari_bpt_retrieval.plugin.model.drafts import Analysis, Draft, Painting, Reading, analyse
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.notices import Notices
from napari_bpt_retrieval.plugin.model.picker import Picker


class Query:
    """The painted examples of all classes. `label` and `colours` are the current class's."""

    changed = Signal()
    #: Another query is about to take this one's place.
    ending = Signal()
    analysed = Signal(Draft)

    def __init__(
        self,
        background: Background,
        notices: Notices,
        library: Library,
        picker: Picker,
        classes: Classes,
    ) -> None:
        self.classes = classes
        self.drafts: list[Draft] = []
        self.active: Draft | None = None
        self.label = 1
        self.exact = False
        self._notices = notices
        self._library = library
        self._picker = picker
        self._worker = background.worker(self._failed)
        self._in_work: Draft | None = None
        self._analysis: object = None
        self._was_painted = False
        picker.finished.connect(self.changed.emit)
        classes.changed.connect(self._follow_class)
        classes.removed.connect(self._remove_class)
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
    def is_painted(self) -> bool:
        return any(draft.painting.colours for draft in self.drafts)

    @property
    def examples(self) -> tuple[Example, ...]:
        return tuple(reading.example for reading in self.readings)

    @property
    def examples_by_class(self) -> dict[ObjectClass, tuple[Example, ...]]:
        """The classes that have examples, in order."""
        by_class: dict[ObjectClass, tuple[Example, ...]] = dict.fromkeys(self.classes, ())
        for draft in self.drafts:
            if reading := draft.reading(self.exact):
                by_class[draft.object_class] += (reading.example,)
        return {each: examples for each, examples in by_class.items() if examples}

    @property
    def colours(self) -> Mapping[int, Colour]:
        return self.colours_of(self.classes.current)

    @property
    def label_for_missed(self) -> int:
        """The label of an object that is added by hand."""
        return self.label if self.label in self.colours else min(self.colours, default=1)

    def colours_of(self, chosen: ObjectClass) -> Mapping[int, Colour]:
        """Every painted label of a class, in order, with the colour in which it shows."""
        colours: dict[int, Colour] = {}
        for draft in reversed(self.drafts):
            colours |= draft.painting.colours if draft.object_class is chosen else {}
        return dict(sorted(colours.items()))

    def palette(self, class_name: str | None) -> Mapping[int, Colour]:
        """The colours of a class's hits: its own, unless they have several regions."""
        chosen = self.classes.named(class_name)
        colours = self.colours_of(chosen)
        return colours if len(colours) > 1 else dict.fromkeys(colours or [1], chosen.colour)

    def colour_of(self, class_name: str | None, label: int) -> Colour:
        return self.palette(class_name).get(label) or self.classes.named(class_name).colour

    def start_over(self, classes: Sequence[ObjectClass] = ()) -> None:
        """Begin another query. Names and settings that were never used stay for it."""
        self.ending.emit()
        self._worker.cancel()
        self.drafts, self.active, self.label, self.exact = [], None, 1, False
        self._notices.clear("query", "detail", "shown", "pick")
        was_painted, self._was_painted = self._was_painted, False
        self.classes.start_over(classes or (() if was_painted else list(self.classes)))

    def add(self, painting: Painting) -> Draft:
        self.active = draft = Draft(self.classes.current, painting)
        self.drafts.append(draft)
        self.repaint(draft, painting)
        return draft

    def repaint(self, draft: Draft, painting: Painting) -> None:
        draft.painting, draft.analysis, draft.choice = painting, None, None
        draft.picked &= painting.colours.keys()
        draft.waiting = True
        self._was_painted |= bool(painting.colours)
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
            self.classes.select(draft.object_class)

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

    def read_again(self) -> None:
        """Analyse what could not be read before, so that its error is told again."""
        for draft in self.drafts:
            draft.waiting = draft.analysis is None
        if not self._worker.busy:
            self._analyse_next()

    def _follow_class(self) -> None:
        if self.active and self.active.object_class is not self.classes.current:
            self.label = min(self.colours, default=1)
        self.changed.emit()

    def _remove_class(self, gone: ObjectClass) -> None:
        self.drafts = [draft for draft in self.drafts if draft.object_class is not gone]
        if self.active not in self.drafts:
            self.active = self.drafts[-1] if self.drafts else None
        self._analyse_next()

    def _follow_index(self) -> None:
        collection = self._library.collection
        if collection is not None and collection.analysis != self._analysis:
            self._analysis = collection.analysis
            for draft in self.drafts:
                draft.analysis, draft.waiting = None, True
            self._notices.clear("query", "detail")
            self._analyse_next()

    def _analyse_next(self) -> None:
        self._in_work = draft = next((draft for draft in self.drafts if draft.waiting), None)
        if draft is None:
            self._worker.cancel()
        else:
            painting, collection = draft.painting, self._library.collection
            self._worker.start(lambda _: analyse(painting, collection), partial(self._done, draft))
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
