"""The Result step: the estimates, the tables, and the limits and regions that shape them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.ndimage import binary_fill_holes

from napari_bpt_retrieval import Filter, Results, Tables, Threshold
from napari_bpt_retrieval.errors import QueryError, TooManyHitsError
from napari_bpt_retrieval.frontend import ImageKey, Roi
from napari_bpt_retrieval.plugin.model.checking import MOST_PIXELS
from napari_bpt_retrieval.plugin.model.findings import Counts, Estimates, Objects, Searched
from napari_bpt_retrieval.plugin.model.scheduler import Job, Ticket
from napari_bpt_retrieval.plugin.model.state import State, Step
from napari_bpt_retrieval.plugin.model.words import format_interval

#: What a value of a measurement is: the least that is positive, or an end of what is kept.
Limit = Literal["positive", "low", "high"]
Shapes = Sequence[tuple[str, NDArray[Any]]]


def estimate_of(state: State) -> Mapping[str, Any] | None:
    """The current class's row of `Results.estimate`, unless it would be out of date."""
    outcome, rows = state.estimates
    own = (row for row in rows if row["class"] == state.new_class)
    return next(own, None) if outcome is state.outcome and state.is_current else None


def plan_estimates(state: State) -> Job | None:
    """Estimating fits the search several times, so it is done only where it shows."""
    outcome = state.outcome
    if outcome is None or not state.is_current or state.step not in (Step.CHECK, Step.RESULT):
        return None
    stage = len(outcome.results.checks), outcome.results.network is not None

    def work(ticket: Ticket) -> Any:
        try:
            return outcome.results.estimate(stop=ticket.stop).to_dict("records")
        except TooManyHitsError:  # the count says so
            return ()

    def take(state: State, rows: Estimates) -> State:
        accuracy = {old: own for old, own in state.accuracy.items() if old[0] <= stage[0]}
        accuracy |= {stage: rows} if any(map(format_interval, rows)) else {}
        return state.but(estimates=(outcome, rows), accuracy=accuracy)

    return Job(work, take, outcome, ("count", "sheet", "preview"))


def plan_tables(state: State) -> Job | None:
    outcome, group, wants_objects = state.outcome, state.group, "objects" in state.watched
    if outcome is None or state.step is not Step.RESULT:
        return None

    def work(ticket: Ticket) -> dict[str, object]:
        tables, earlier = outcome.results.tables(stop=ticket.stop), state.objects
        objects = _list_objects(outcome, tables, earlier, ticket) if wants_objects else Objects()
        return {"counts": _tabulate_counts(outcome.results, tables, group), "objects": objects}

    key = outcome, group, wants_objects
    return Job(work, lambda state, tables: state.but(**tables), key, ("count", "estimates"))


def limit_of(state: State, column: str, limit: Limit) -> float | None:
    """A limit of the current class."""
    return getattr(_find_criterion(state, column, limit), limit.replace("positive", "value"), None)


def set_limit(state: State, column: str, limit: Limit, value: float) -> State:
    old, name = _find_criterion(state, column, limit), state.new_class
    if limit == "positive":
        others = [each for each in state.spec.thresholds if each is not old]
        new = replace(old or Threshold(column, value, class_name=name), value=value)
        return state.with_spec(thresholds=(*others, new))
    if old:  # one end cannot pass the other
        low = -math.inf if old.low is None or limit == "low" else old.low
        value = min(max(value, low), math.inf if old.high is None or limit == "high" else old.high)
    end: dict[str, Any] = {limit: value}
    kept = replace(old, **end) if old else Filter(column, class_name=name, **end)
    return state.with_spec(filters=(*(e for e in state.spec.filters if e is not old), kept))


def regions_of(state: State, image: ImageKey) -> Shapes:
    """The name and the corners of each region that is drawn on an image."""
    if image in state.drawn or state.outcome is None:
        return state.drawn.get(image, ())
    place = image, state.outcome.collection.image(*image).digest
    own = (roi for roi in state.spec.rois if (roi.image, roi.digest) == place)
    return [(roi.name, corners) for roi in own for corners in _trace_polygons(roi)]


def set_regions(state: State, image: ImageKey, shapes: Shapes) -> State:
    """Count within these polygons. Those of one name are one region."""
    if (outcome := state.outcome) is None:
        return state

    def take(state: State, rois: Sequence[Roi]) -> State:
        others = [roi for roi in state.spec.rois if roi.image != image]
        return state.but(group="roi").with_spec(rois=(*others, *rois))

    shape = outcome.collection.image(*image).shape
    job = Job(partial(_rasterise, outcome.results, image, shape, shapes), take)
    return state.but(drawn={**state.drawn, image: shapes}).order(f"regions {image}", job)


def _find_criterion(state: State, column: str, limit: Limit) -> Any:
    own = state.spec.thresholds if limit == "positive" else state.spec.filters
    names = None, state.new_class
    return next((each for each in own if each.column == column and each.class_name in names), None)


def _tabulate_counts(results: Results, tables: Tables, group: str) -> Counts:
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
    for line in _fill_in_none(table).to_dict("records"):
        place, name = tuple(line[key] for key in keys), line["class"]
        plane = tuple(map(int, re.findall(r"\d+", line.get("plane") or "")))
        images[place] = (line["file"], plane) if "file" in line else None
        cells = by_place.setdefault(place, {})
        cells[name] = line.get("status", "incomplete") if line["count"] is None else line["count"]
        if line.get("estimate") is not None:
            cells[f"{name}, truly there"] = format_interval(line)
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
    title = "All images" if table["count"].notna().all() else "Rows with a count"
    rows.insert(0, [title, *totals, *[None] * (len(titles) - len(names))])
    return Counts([group, *titles], rows, [None, *images.values()], groups)


def _list_objects(outcome: Searched, tables: Tables, earlier: Objects, ticket: Ticket) -> Objects:
    table = every = tables.objects()
    measured = [each for each in tables.columns() if each != "grade"]
    sizes = [each for each in measured if re.search("^(area|volume)_|_(area|volume)$", each)]
    measured = list(dict.fromkeys([*sizes, *measured]))
    calls = [each for each in table if each.endswith("_positive")]
    titles = ["id", "class", *calls, *measured, "file", "plane"]
    titles = [each for each in titles if each in table and each != "distance"]
    rows = _fill_in_none(table[titles]).to_numpy().tolist()
    basis = outcome.version, replace(outcome.spec, filters=(), thresholds=())
    if basis == earlier.basis:  # as while a limit is dragged
        return earlier._replace(titles=titles, rows=rows, hits=tables.hits)
    if outcome.results.request.filters:
        every = outcome.results.rerun(filters=()).tables(stop=ticket.stop).objects()
    values = {
        name: {c: own[c].dropna().astype(float).tolist() for c in measured if c != "distance"}
        for name, own in every.groupby("class")
    }
    return Objects(titles, rows, tables.hits, values, basis)


def _fill_in_none(table: Any) -> Any:
    """Return a DataFrame with Python's own values, and None for a missing one."""
    return table.astype(object).where(table.notna(), None)


def _trace_polygons(roi: Roi) -> list[NDArray[Any]]:
    from skimage import measure

    tools: Any = measure
    contours = tools.find_contours(np.pad(binary_fill_holes(roi.mask()), 1), 0.5)
    return [tools.approximate_polygon(each - 1, 0.7)[:-1] for each in contours if len(each) > 8]


def _rasterise(
    results: Results, image: ImageKey, shape: tuple[int, int], shapes: Shapes, _: Ticket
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
