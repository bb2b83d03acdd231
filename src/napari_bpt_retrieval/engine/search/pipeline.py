"""A search from top to bottom: read, fit, retrieve, select."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.classes import FittedClass
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.locating import located
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.method import Method
from napari_bpt_retrieval.engine.search.placing import Placer, example_marks
from napari_bpt_retrieval.engine.search.request import Request
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.selection import Selection


@dataclass(frozen=True, eq=False)
class Search:
    """A request that has been read and fitted for one snapshot of an index."""

    catalogue: Catalogue
    method: Method
    request: Request  # with the scales and the marks' features that fitting has measured
    classes: Mapping[str, FittedClass]
    examples: Sequence[Mark]  # the paint, wherever its picture is in the collection
    placer: Placer


class Ranking(NamedTuple):
    """The outcome of a search."""

    hits: list[Hit]
    proven: bool
    stale: tuple[str, ...]


def fit(
    catalogue: Catalogue,
    method: Method,
    request: Request,
    stop: threading.Event | None = None,
    placer: Placer | None = None,
) -> Search:
    """Read the paint, and fit each class's scorer and segmenter to it and to the marks.

    The `placer` of an earlier search of the same catalogue knows where its marks lie.
    """
    check_stop(stop)
    placer = placer or Placer(catalogue)
    request = replace(request, marks=tuple(located(mark, catalogue) for mark in request.marks))
    queries = {each.name: method.reader.read(each, catalogue.index) for each in request.classes}
    examples = [mark for query in queries.values() for mark in example_marks(query, catalogue)]
    marks = request.marks
    if not request.has_scales_of(method):  # another recipe measured their features
        marks = tuple(replace(mark, features={}) if mark.features else mark for mark in marks)
    marks = placer.described(marks, list(queries.values()), method, stop)

    classes = {}
    for name, query in queries.items():
        model = CostModel(query, catalogue, method, request.scales_of(name, method))
        rivals = [mark for mark in examples if mark.class_name != name]
        training = placer.training_set([*marks, *rivals], query, method)
        scorer = method.learner.fit(model, training)
        classes[name] = FittedClass(model, training, scorer, method.segmenter.fit(model, scorer))

    scales = {name: each.model.scales for name, each in classes.items()}
    request = replace(request, marks=marks).with_scales(scales, method)
    return Search(catalogue, method, request, classes, examples, placer)


def rank(
    search: Search,
    top: int | None,
    cutoffs: Mapping[str, float],
    within: frozenset[ImageKey] | None,
    executor: Executor | None = None,
    stop: threading.Event | None = None,
) -> Ranking:
    """Return the accepted hits, the examples, and the best others up to each class's cut-off."""
    selection = Selection(search.classes, search.placer, search.method.overlap, within)
    pinned = selection.pin(search.request.marks, search.examples, top, search.request.per_image)
    room = None if top is None else top - len(pinned)

    candidates = {
        name: search.method.retriever.ranked(
            search.catalogue,
            each.scorer,
            selection.bounds(name, cutoffs[name], room),
            executor,
            stop,
        )
        for name, each in search.classes.items()
    }
    hits = selection.select(candidates, room, stop)

    proven = all(each.proven for each in candidates.values())
    return Ranking(pinned + hits, proven, selection.stale_files)


def taught(search: Search, marks: Iterable[Mark], stop: threading.Event | None = None) -> Request:
    """Return the request with further marks, and with the weights that all of them teach."""
    request = search.request
    known = {mark.key: mark.verdict for mark in request.marks}
    request = replace(request, marks=(*request.marks, *marks))
    marks = request.marks
    n_new = sum(known.get(mark.key) != mark.verdict for mark in marks)
    for name, each in search.classes.items() if n_new else ():
        check_stop(stop)
        training = search.placer.training_set(marks, each.model.query, search.method)
        settings = search.method.learner.reweight(each.model, training, n_new / len(marks))
        request = request.with_settings(name, settings)
    return request
