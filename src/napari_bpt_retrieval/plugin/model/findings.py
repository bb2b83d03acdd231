"""What the background jobs work out from a search's spec."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval import Collection, Hit, Results
from napari_bpt_retrieval.frontend import ImageKey, Stack
from napari_bpt_retrieval.images import Window
from napari_bpt_retrieval.plugin.model.outlining import Figure
from napari_bpt_retrieval.plugin.model.pictures import Channel
from napari_bpt_retrieval.plugin.model.sheet import Sheet
from napari_bpt_retrieval.plugin.model.spec import Spec

#: A row of `Results.estimate` for each class.
Estimates = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Searched:
    """The results of one spec, in one version of the collection."""

    spec: Spec
    collection: Collection
    version: Hashable
    results: Results

    @property
    def basis(self) -> object:
        """Equal for outcomes whose hits differ only by what verdicts have taught."""
        return self.version, self.spec.basis


@dataclass(frozen=True, eq=False)
class Count:
    """All that one outcome has found."""

    outcome: Searched
    found: Results
    by_image: Mapping[ImageKey, Sequence[Hit]]
    by_class: Mapping[str, int]


class Distances(NamedTuple):
    """What the cut-off's histogram shows."""

    by_class: Mapping[str, Sequence[float]] = {}
    accepted: Sequence[float] = ()
    rejected: Sequence[float] = ()


class Ranked(NamedTuple):
    """The ranked hits, in the order of an `outcome` that need not be the latest."""

    outcome: Searched | None = None
    top: int = 24
    results: Results | None = None
    hits: Sequence[Hit] = ()

    @property
    def has_more(self) -> bool:
        return self.results is not None and len(self.results) >= (self.results.request.top or 0)


class Counts(NamedTuple):
    """A row for each image, group or drawn region. The groups are those that there are."""

    titles: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    images: Sequence[ImageKey | None] = ()
    groups: Sequence[str] = ()


class Objects(NamedTuple):
    """A row for each hit that the filters keep, and the measurements of all, by class."""

    titles: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    hits: Sequence[Hit] = ()
    values: Mapping[str, Mapping[str, Sequence[float]]] = {}
    #: What `values` follows from, which no filter or threshold changes.
    basis: object = None

    def find_row(self, hit: Hit) -> int | None:
        # Working out a key hashes a mask, so only the hits in that image are asked for theirs.
        here = (row for row, each in enumerate(self.hits) if each.image == hit.image)
        return next((row for row in here if self.hits[row].key == hit.key), None)


@dataclass(frozen=True, eq=False)
class Preview:
    """A window of an image, and the masks in it."""

    image: ImageKey
    stack: Stack | None
    z: int
    window: Window
    backdrop: Sequence[Channel]
    #: What is found in the image, and what that list follows from.
    hits: Sequence[Hit]
    source: object
    figures: Sequence[Figure]
    labels: NDArray[np.uint16]  # as large as the backdrop's planes; with slices in a turned view
    outlines: NDArray[np.uint8]  # RGBA, and finer than the other two
    is_of_example: bool
    sheet: Sheet | None
    #: The camera goes here when this changes.
    framing: object
    #: Where the side views lie in the image's pixels, and the slices that they go through.
    side_windows: Sequence[Window] = ()
    side_slices: range = range(0)


class Sides(NamedTuple):
    """A stack's cuts along the rows and along the columns, as RGB with outlines."""

    place: object = None  # the preview's stack and side windows
    pictures: Sequence[NDArray[np.uint8]] = (np.zeros((2, 2, 3), np.uint8),) * 2


@dataclass(frozen=True, eq=False)
class Findings:
    """Each stands until its job gives the next. All go when the index does."""

    outcome: Searched | None = None
    #: The spec whose search was stopped or has failed, and is not run again unasked.
    halted: Spec | None = None
    count: Count | None = None
    distances: Distances = field(default_factory=Distances)
    ranking: Ranked = field(default_factory=Ranked)
    #: None for a hit whose file has changed.
    thumbnails: Mapping[Hashable, NDArray[np.uint8] | None] = field(default_factory=dict)
    #: The searched images.
    images: Sequence[ImageKey] = ()
    estimates: tuple[Searched | None, Estimates] = None, ()
    counts: Counts = field(default_factory=Counts)
    objects: Objects = field(default_factory=Objects)
    preview: Preview | None = None
    sides: Sides = field(default_factory=Sides)
