"""The dock's one state. Nothing in it changes, but for the label image that napari paints into."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from napari_bpt_retrieval import (
    Collection,
    Hit,
    IndexSettings,
    Mark,
    Mend,
    Mender,
    Progress,
    Request,
    Results,
    SavedSearch,
)
from napari_bpt_retrieval.frontend import EXPORT_FORMATS, ImageKey, Stack
from napari_bpt_retrieval.images import Colour
from napari_bpt_retrieval.plugin.model.canvas import Canvas, LayerPixels
from napari_bpt_retrieval.plugin.model.drafts import LoadedExample, QueryState
from napari_bpt_retrieval.plugin.model.findings import Estimates, Findings
from napari_bpt_retrieval.plugin.model.glance import Glance
from napari_bpt_retrieval.plugin.model.scheduler import Job
from napari_bpt_retrieval.plugin.model.sheet import Place, Point, Sheet
from napari_bpt_retrieval.plugin.model.spec import Corrections, ObjectClass, Spec

Action = Callable[["State"], "State"]
#: A mend, given the mender and how many sizes larger than its own choice to go.
Operation = Callable[[Mender, int], Mend]

_FEW_PIXELS = 30_000_000  # about ten seconds of indexing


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


class Tool(Enum):
    """What the mouse does under Check, with what the user is told to do."""

    ADD = "Click a missed object. Right-click a wrong one. Shift+click what is no part of it."
    BOX = "Drag a box around one object, to add it or to outline it anew."
    SPLIT = "Click each of two objects that share an outline, or drag a line between them."
    PIECE = "Click inside the selected object to cut a piece off, or beside it to add one."
    JOIN = "Click each of the two outlines that are one object."

    @property
    def drags(self) -> bool:
        return self in (Tool.BOX, Tool.SPLIT)


class Offer(NamedTuple):
    """A cure that takes one click."""

    label: str
    action: Action


class Notice(NamedTuple):
    text: str
    offer: Offer | None
    is_error: bool


@dataclass(frozen=True, eq=False)
class Library:
    """The images to search: a folder, or else the open layers."""

    folder: Path | None = None
    settings: IndexSettings = field(default_factory=IndexSettings)
    glance: Glance | None = None
    #: A new folder waits for the user to choose how it is indexed.
    awaits_choice: bool = False
    progress: Progress | None = None
    seconds_left: float | None = None
    collection: Collection | None = None
    version: Hashable = None  # the collection's, which takes a while to work out
    layers: Mapping[str, LayerPixels] = field(default_factory=dict)
    indexed_layers: Mapping[str, LayerPixels] = field(default_factory=dict)
    #: What the grouping pattern that the user is typing would do.
    grouping: str = ""
    installing: Literal["no", "asked", "begun"] = "no"

    @property
    def channels(self) -> tuple[str, ...]:
        """The channels to choose from, as the first image has them."""
        if self.folder is not None:
            return self.glance.channels if self.glance else ()
        return next((pixels.names for pixels in self.layers.values() if pixels.names), ())

    @property
    def image_count(self) -> int:
        """How many images are indexed. A z-stack is one."""
        own = self.collection
        return 0 if own is None else len(own) - own.index.stacks.further_slices

    @property
    def has_new_layers(self) -> bool:
        return self.folder is None and self.layers != self.indexed_layers

    @property
    def is_ready(self) -> bool:
        return self.collection is not None and not self.has_new_layers

    @property
    def has_few_open_pixels(self) -> bool:
        """Whether the open layers are small enough to index unasked."""
        return 0 < sum(math.prod(each.shape) for each in self.layers.values()) <= _FEW_PIXELS


@dataclass(frozen=True, eq=False)
class View:
    """Where the user is."""

    step: Step = Step.EXAMPLE
    image: ImageKey | None = None
    z: int = 0  # the slice on show, if `image` is a z-stack
    selected: Hit | None = None
    #: The keys of the hits that the next verdict is about, if those are several.
    chosen: frozenset[Hashable] = frozenset()
    #: The camera goes to the image when this changes.
    framing: object = None
    #: The plane on which the user is painting, and whether `image` is that one.
    canvas: Canvas | None = None
    shows_example: bool = False
    #: The questions hold still until all are answered or skipped, or their `basis` has gone.
    page: Sequence[Hit] = ()
    next_page: Sequence[Hit] = ()
    skipped: frozenset[Hashable] = frozenset()
    basis: object = None
    #: The last of the ranked hits is marked, and more are being listed.
    awaits_more: bool = False


class Attempt(NamedTuple):
    """What makes a mend, so that it can be made again at another size."""

    mender: Mender
    operation: Operation
    #: For an added object, the point on it and then those off it.
    points: tuple[Point, ...] = ()


@dataclass(frozen=True, eq=False)
class Checking:
    """The frame in hand under Check, and the tool that mends it."""

    #: What is open, or is to be opened. None is the next random frame.
    place: Place | None = None
    sheet: Sheet | None = None
    objects: tuple[Mark, ...] = ()  # as they were last read off the sheet
    selected: Mark | None = None
    #: The user has finished the sheet, and its check is being made.
    is_finished: bool = False
    #: There is nothing left to check, or the place cannot be opened.
    is_stuck: bool = False
    #: The part that is edited, or None for whole objects.
    part: int | None = None
    tool: Tool = Tool.ADD
    #: The line that is being dragged, or the first of two clicks.
    trace: tuple[Point, ...] = ()
    first_click: Point | None = None
    #: The last mend, and what made it.
    last: tuple[Mend, Attempt] | None = None
    #: What the user has done while a mend or a check was being made.
    queue: tuple[Action, ...] = ()

    @property
    def open_sheet(self) -> Sheet | None:
        """The sheet, while it may be edited."""
        return None if self.is_finished else self.sheet


class Earlier(NamedTuple):
    """The state that Undo goes back to. `what` ends the sentence "Undid …"."""

    what: str
    corrections: Corrections
    view: View
    checking: Checking


@dataclass(frozen=True, eq=False)
class Work(Findings):
    """What belongs to one search, beside its spec. All of it goes when the search ends."""

    view: View = field(default_factory=View)
    checking: Checking = field(default_factory=Checking)
    history: tuple[Earlier, ...] = ()
    #: The paint is to be searched, once the index and its own analysis are there.
    is_search_wanted: bool = False
    #: The last request that ran, for what it has measured in the images.
    measured: Request | None = None
    #: The estimates for each number of checks so far, without and with a network.
    accuracy: Mapping[tuple[int, bool], Estimates] = field(default_factory=dict)
    #: How far training has got, and the classes that were renamed meanwhile.
    training: str = ""
    renames: tuple[tuple[str, str], ...] = ()
    #: The only class that the gallery lists, if it is not all.
    class_filter: str | None = None
    #: What is counted by: "file", "roi", or one of `Tables.groups`.
    group: str = "file"
    #: The names and the corners of the regions, as the user drew them.
    drawn: Mapping[ImageKey, Sequence[tuple[str, Any]]] = field(default_factory=dict)
    #: Those of "distances" and "objects" that are in view, and so have to be worked out.
    watched: frozenset[str] = frozenset()
    export_folder: Path | None = None
    #: Where this search was exported. Exporting there again replaces that without asking.
    exported: frozenset[Path] = frozenset()
    is_export_wanted: bool = False
    #: The automatic copy, from the first correction on.
    autosave: Path | None = None


@dataclass(frozen=True, eq=False)
class State(Work):
    """Everything that the dock knows."""

    library: Library = field(default_factory=Library)
    query: QueryState = field(default_factory=QueryState)
    spec: Spec = field(default_factory=Spec)
    #: The state in which the last query ended, to go back to.
    ended: "State | None" = None
    #: A saved search: to be read, with examples that wait for layers, and waiting for its index.
    to_open: Path | None = None
    loaded: Sequence[LoadedExample] = ()
    reopening: tuple[SavedSearch, Step, ImageKey | None] | None = None
    best_per_image: bool = False
    all_in_image: bool = False
    #: napari shows three axes, or others than the last two.
    is_turned: bool = False
    first_row: int = 0  # of the hits that are in view in the gallery
    export_which: Literal["found", "checked", "accepted", "all"] = "found"
    export_formats: Sequence[str] = EXPORT_FORMATS
    #: At most one message a topic, the newest last.
    notices: Mapping[str, Notice] = field(default_factory=dict)
    #: The jobs that actions have asked for, and the names of all jobs that are not done.
    orders: Mapping[str, Job] = field(default_factory=dict)
    pending: frozenset[str] = frozenset()

    def but(self, **changes: Any) -> "State":
        return replace(self, **changes)

    def with_library(self, **changes: Any) -> "State":
        return replace(self, library=replace(self.library, **changes))

    def with_query(self, **changes: Any) -> "State":
        return replace(self, query=replace(self.query, **changes))

    def with_spec(self, **changes: Any) -> "State":
        return replace(self, spec=replace(self.spec, **changes))

    def with_view(self, **changes: Any) -> "State":
        return replace(self, view=replace(self.view, **changes))

    def with_checking(self, **changes: Any) -> "State":
        return replace(self, checking=replace(self.checking, **changes))

    def with_class(self, name: str, /, **changes: Any) -> "State":
        classes = (replace(e, **changes) if e.name == name else e for e in self.spec.classes)
        return self.with_spec(classes=tuple(classes))

    def tell(self, topic: str, text: str, offer: Offer | None = None) -> "State":
        return self.but(notices={**self.clear(topic).notices, topic: Notice(text, offer, False)})

    def warn(self, topic: str, problem: object, offer: Offer | None = None) -> "State":
        notice = Notice(str(problem), offer, True)
        return self.but(notices={**self.clear(topic).notices, topic: notice})

    def clear(self, *topics: str) -> "State":
        return self.but(notices={t: each for t, each in self.notices.items() if t not in topics})

    def accept(self, topic: str) -> "State":
        """Take up what a message offers."""
        offer = self.notices[topic].offer
        return offer.action(self.clear(topic)) if offer else self

    def order(self, name: str, job: Job) -> "State":
        """Ask for a job, in place of any other of that name."""
        return self.but(orders={**self.orders, name: job})

    def cancel(self, *names: str) -> "State":
        return self.but(orders={n: job for n, job in self.orders.items() if n not in names})

    def watch(self, name: str, on: bool) -> "State":
        return self.but(watched=self.watched | {name} if on else self.watched - {name})

    def correct(self, corrections: Corrections, what: str) -> "State":
        """Make one step that can be undone."""
        if corrections == self.corrections:
            return self
        # Only the last step keeps its sheet, since a sheet can take hundreds of megabytes.
        last = [e._replace(checking=Checking(e.checking.place)) for e in self.history[-1:]]
        now = Earlier(what, self.corrections, self.view, self.checking)
        state = self.but(history=(*self.history[:-1], *last, now))
        return state.with_spec(corrections=corrections).clear("undo")

    @property
    def step(self) -> Step:
        return self.view.step

    @property
    def corrections(self) -> Corrections:
        return self.spec.corrections

    @property
    def results(self) -> Results | None:
        return self.outcome.results if self.outcome else None

    @property
    def is_indexing(self) -> bool:
        return "index" in self.orders

    @property
    def is_current(self) -> bool:
        """Whether the outcome reflects all that the user has done."""
        is_of_spec = self.outcome is not None and self.outcome.spec == self.spec
        return is_of_spec and not self.is_search_wanted

    @property
    def is_counted(self) -> bool:
        return self.is_current and self.count is not None and self.count.outcome is self.outcome

    @property
    def stack(self) -> Stack | None:
        """The z-stack on show, if the hits are volumes."""
        image = self.view.image
        return self.outcome.results.stack_of(image) if self.outcome and image else None

    @property
    def current(self) -> ObjectClass:
        """The class that takes new examples and changes to the settings."""
        return self.spec.find_class(self.query.class_name)

    @property
    def new_class(self) -> str:
        """The class of an object that is added, which must be one that is searched for."""
        own = self.current
        return (own if own.examples else next(iter(self.spec.searched), own)).name

    @cached_property
    def palettes(self) -> Mapping[str, Mapping[int, Colour]]:
        """By class, the colours of its hits' labels: its own, unless they have several regions."""
        palettes = {}
        for each in self.spec.classes:
            own = self.query.colours_of(each) or dict.fromkeys(each.labels or [1], each.colour)
            palettes[each.name] = own if len(own) > 1 else dict.fromkeys(own, each.colour)
        return palettes

    def palette(self, class_name: str | None) -> Mapping[int, Colour]:
        return self.palettes[self.spec.find_class(class_name).name]

    @property
    def rows(self) -> Sequence[Hit]:
        """The hits in the gallery."""
        return self.ranking.hits if self.step is Step.RANKING else self.view.page

    @property
    def row(self) -> int | None:
        """Where in the gallery the selected hit is."""
        key = self.view.selected and self.view.selected.key
        return next((row for row, hit in enumerate(self.rows) if hit.key == key), None)

    @property
    def chosen(self) -> list[Hit]:
        """The hits that a verdict is about: several in the gallery, or else the selected one."""
        several = [hit for hit in self.rows if hit.key in self.view.chosen]
        return several or ([self.view.selected] if self.view.selected else [])

    @property
    def waiting(self) -> list[Hit]:
        """The page's questions that are neither answered nor skipped."""
        marks, skipped = self.corrections.marks, self.view.skipped
        return [hit for hit in self.view.page if hit.key not in marks and hit.key not in skipped]
