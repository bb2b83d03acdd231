"""The Result step's tables, and the filters, thresholds and regions that shape them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from psygnal import Signal

from napari_bpt_retrieval import Filter, Hit, ImageKey, Results, Roi, Tables, Threshold
from napari_bpt_retrieval.errors import QueryError
from napari_bpt_retrieval.plugin.model.accuracy import with_interval
from napari_bpt_retrieval.plugin.model.background import Background, OnError, Ticket
from napari_bpt_retrieval.plugin.model.checking import MOST_PIXELS
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.notices import Notices, Offer
from napari_bpt_retrieval.plugin.model.review import Review, Step
from napari_bpt_retrieval.plugin.model.searcher import Searcher

#: What a value of a measurement is: the least that is positive, or an end of what is kept.
Limit = Literal["positive", "low", "high"]

#: Finding what is left out walks the whole folder. In a larger one, that waits for the table.
_FEW_IMAGES = 2000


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


class Tabulation:
    """It compares the index with the folder and measures objects, so it works only on show."""

    changed = Signal()

    def __init__(
        self,
        background: Background,
        notices: Notices,
        library: Library,
        searcher: Searcher,
        review: Review,
        on_error: OnError,
    ) -> None:
        self.counts, self.objects = Counts(), Objects()
        #: What is counted by: "file", "roi", or one of `Tables.groups`.
        self.group = "file"
        self._wants_objects = False
        self._notices, self._library, self._review = notices, library, review
        self._searcher = searcher
        self._worker, self._checker = background.worker(on_error), background.worker(on_error)
        self._rasteriser = background.worker(on_error)
        self._drawn: dict[ImageKey, Sequence[tuple[str, NDArray[Any]]]] = {}
        searcher.finished.connect(self._on_outcome)
        review.stepped.connect(self._update)

    @property
    def criteria(self) -> Sequence[Filter | Threshold]:
        request = self._searcher.request
        return (*request.filters, *request.thresholds) if request else ()

    def count_by(self, group: str) -> None:
        self.group = group
        self._update()

    def want_objects(self, on: bool) -> None:
        self._wants_objects = on
        self._update()

    def limit_of(self, class_name: str, column: str, limit: Limit) -> float | None:
        name = "value" if limit == "positive" else limit
        own = (each for each in self.criteria if each.column == column and hasattr(each, name))
        return next((getattr(e, name) for e in own if e.class_name in (None, class_name)), None)

    def set_limit(self, class_name: str, column: str, limit: Limit, value: float) -> None:
        kind = Threshold if limit == "positive" else Filter
        own = [each for each in self.criteria if isinstance(each, kind)]
        old = next(
            (e for e in own if e.column == column and e.class_name in (None, class_name)), None
        )
        new: Filter | Threshold
        if isinstance(old, Filter):  # one end cannot pass the other
            low = -math.inf if old.low is None or limit == "low" else old.low
            high = math.inf if old.high is None or limit == "high" else old.high
            end: dict[str, Any] = {limit: min(max(value, low), high)}
            new = replace(old, **end)
        elif limit == "positive":
            new = replace(old or Threshold(column, value, class_name=class_name), value=value)
        else:
            new = Filter(column, class_name=class_name, **{limit: value})
        changed = (*(each for each in own if each is not old), new)
        self._searcher.set_criteria(**{"filters" if kind is Filter else "thresholds": changed})

    def clear_limits(self) -> None:
        self._searcher.set_criteria(filters=(), thresholds=())

    def regions_of(self, image: ImageKey) -> list[tuple[str, NDArray[Any]]]:
        """The name and the corners of each region that is drawn on an image."""
        request, outcome = self._searcher.request, self._review.outcome
        if image in self._drawn or request is None or outcome is None:
            return list(self._drawn.get(image, ()))
        place = image, outcome.collection.image(*image).digest
        own = (roi for roi in request.rois if (roi.image, roi.digest) == place)
        return [(roi.name, corners) for roi in own for corners in _polygons(roi)]

    def set_regions(self, image: ImageKey, shapes: Sequence[tuple[str, NDArray[Any]]]) -> None:
        """Count within these polygons. Those of one name are one region."""
        if (outcome := self._review.outcome) is None:
            return
        self._drawn[image] = shapes
        shape = outcome.collection.image(*image).shape

        def done(rois: Sequence[Roi]) -> None:
            request = self._searcher.request
            others = [roi for roi in request.rois if roi.image != image] if request else []
            self.group = "roi"
            self._searcher.set_criteria(rois=(*others, *rois))

        work = partial(_rasterised, outcome.results, image, shape, shapes)
        self._rasteriser.start(work, done)

    def start_over(self) -> None:
        self._rasteriser.cancel()
        self._drawn, self.group = {}, "file"

    def _on_outcome(self, reranked: bool) -> None:
        self._update()
        outcome = self._review.outcome
        if reranked and (outcome is None or len(outcome.collection) <= _FEW_IMAGES):
            self._check()

    def _update(self) -> None:
        results, group, wants_objects = self._review.results, self.group, self._wants_objects
        if results is None or self._review.step is not Step.RESULT:
            self._worker.cancel()
            self._show((Counts(), Objects()))
            return

        def work(ticket: Ticket) -> tuple[Counts, Objects]:
            tables = results.tables(stop=ticket.stop)
            objects = _objects(results, tables, ticket) if wants_objects else Objects()
            return _counts(results, tables, group), objects

        self._worker.start(work, self._show)
        self._check()

    def _check(self) -> None:
        """Say which images have no count."""
        if (results := self._review.results) is None:
            self._checker.cancel()
            self._tell((None, False))
        else:
            self._checker.start(lambda _: (results.left_out(), bool(results.stale)), self._tell)

    def _tell(self, checked: tuple[str | None, bool]) -> None:
        left_out, has_changed = checked
        # While indexing goes on, the count says that it is only of the images so far.
        if left_out and not self._library.busy:
            offer = Offer("Update index", self._library.build) if has_changed else None
            self._notices.tell("left out", left_out, offer)
        else:
            self._notices.clear("left out")

    def _show(self, tables: tuple[Counts, Objects]) -> None:
        self.counts, self.objects = tables
        self.changed.emit()


def _counts(results: Results, tables: Tables, group: str) -> Counts:
    """Turn a table with a row for each class into one with columns for each."""
    groups = ["file", *tables.groups, *["roi"] * bool(results.request.rois)]
    group = group if group in groups else "file"
    if group in ("file", "roi"):
        table = tables.counts() if group == "file" else tables.counts_in_rois()
        keys = [key for key in ("roi", "file", "scene", "plane") if key in table]
    else:  # two plates in two folders stay apart
        keys = list(dict.fromkeys(each for each in ("folder", group) if each in groups))
        table = tables.counts_by(*keys)
    by_place: dict[tuple[Any, ...], dict[str, Any]] = {}
    images: dict[tuple[Any, ...], ImageKey | None] = {}
    for line in _records(table):
        place, name = tuple(line[key] for key in keys), line["class"]
        plane = tuple(map(int, re.findall(r"\d+", line.get("plane") or "")))
        images[place] = (line["file"], plane) if "file" in line else None
        cells = by_place.setdefault(place, {})
        cells[name] = line.get("status", "incomplete") if line["count"] is None else line["count"]
        if line.get("estimate") is not None:
            cells[f"{name}, truly there"] = with_interval(line)
        extras = (key for key in line if key.endswith("_positive_share") or key.startswith("per_"))
        cells |= {f"{name}, {key}": line[key] for key in extras if line[key] is not None}
    names = results.class_names
    titles = list(dict.fromkeys([*names, *(key for own in by_place.values() for key in own)]))
    rows = [
        [" ".join(str(each) for each in place if each not in (None, "")), *map(own.get, titles)]
        for place, own in by_place.items()
    ]
    if group == "roi":
        return Counts(["region", *titles], rows, list(images.values()), groups)
    totals = [sum(n for own in by_place.values() if isinstance(n := own[c], int)) for c in names]
    rows.insert(0, ["All images", *totals, *[None] * (len(titles) - len(names))])
    return Counts([group, *titles], rows, [None, *images.values()], groups)


def _objects(results: Results, tables: Tables, ticket: Ticket) -> Objects:
    table = every = tables.objects()
    if results.request.filters:
        every = results.rerun(filters=()).tables(stop=ticket.stop).objects()
    measured = [each for each in tables.columns() if each != "grade"]
    sizes = [each for each in measured if each.startswith(("area_", "volume_"))]
    measured = list(dict.fromkeys([*sizes, *measured]))
    calls = [each for each in table if each.endswith("_positive")]
    titles = ["id", "class", *calls, *measured, "file", "plane"]
    titles = [each for each in titles if each in table and each != "distance"]
    values = {
        name: {c: own[c].dropna().astype(float).tolist() for c in measured if c != "distance"}
        for name, own in every.groupby("class")
    }
    rows = [list(line.values()) for line in _records(table[titles])]
    return Objects(titles, rows, tables.hits, values)


def _records(table: Any) -> Any:
    """A DataFrame's rows as dicts, with None for a missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _polygons(roi: Roi) -> list[NDArray[Any]]:
    from scipy.ndimage import binary_fill_holes
    from skimage import measure

    tools: Any = measure
    contours = tools.find_contours(np.pad(binary_fill_holes(roi.mask()), 1), 0.5)
    return [tools.approximate_polygon(each - 1, 0.7)[:-1] for each in contours if len(each) > 8]


def _rasterised(
    results: Results,
    image: ImageKey,
    shape: tuple[int, int],
    shapes: Sequence[tuple[str, NDArray[Any]]],
    _: Ticket,
) -> list[Roi]:
    if math.prod(shape) > MOST_PIXELS:
        raise QueryError("This image is too large to draw regions on here. Use QuPath's GeoJSON.")
    rois: list[Roi] = []
    for name in dict(shapes):
        mask = Image.new("L", shape[::-1])
        for corners in (corners for own, corners in shapes if own == name):
            ImageDraw.Draw(mask).polygon(np.rint(corners)[:, ::-1].ravel().tolist(), 1)
        given = results.with_rois(image, np.asarray(mask), {1: name}).request.rois
        rois += [roi for roi in given if roi not in results.request.rois]
    return rois
