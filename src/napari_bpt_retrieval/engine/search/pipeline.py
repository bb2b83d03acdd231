"""A search from top to bottom: read, fit, retrieve, join across z, select."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index.stacks import Stacks
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.classes import FittedClass
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.locating import located
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.method import Method
from napari_bpt_retrieval.engine.search.placing import example_marks
from napari_bpt_retrieval.engine.search.request import Request
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds, Candidates
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.selection import Selection
from napari_bpt_retrieval.engine.search.volumes.joining import JoinedCandidates
from napari_bpt_retrieval.engine.search.volumes.model import VolumeModel, measured
from napari_bpt_retrieval.engine.search.volumes.placing import StackPlacer
from napari_bpt_retrieval.engine.search.volumes.reading import read_volumes, with_outlines_exact

_SEEDS_BY_VOLUME = 20  # a guess at how many flat candidates go by for each volume
_VOLUMES = "volumes"  # what the examples say of volumes, among a class's scales


@dataclass(frozen=True, eq=False)
class Search:
    """A request that has been read and fitted for one snapshot of an index."""

    catalogue: Catalogue
    method: Method
    request: Request  # with the scales and the marks' features that fitting has measured
    classes: Mapping[str, FittedClass]
    examples: Sequence[Mark]  # the paint, wherever its picture is in the collection
    placer: StackPlacer
    stacks: Stacks  # those whose hits are volumes

    def images(self, keys: frozenset[ImageKey] | None) -> frozenset[ImageKey] | None:
        """Return images as its hits name them: as stacks, or else as their planes."""
        if keys is None:
            return None
        planes = (plane for key in keys for plane in self.catalogue.index.stacks.planes(key))
        return frozenset(map(self.stacks.whole, planes))

    def like_its_hits(self, marks: Iterable[Mark]) -> list[Mark]:
        """Return marks in stacks as volumes if its hits are, and else as sections."""
        first, latest = next(iter(self.classes.values())), {}
        for mark in marks:
            model = self.classes.get(mark.class_name or "", first).volumes
            for each in [model.as_volume(mark)] if model else self.placer.all_sections(mark):
                latest[each.key, each.digest] = each
        return list(latest.values())

    def selection(self, within: frozenset[ImageKey] | None) -> Selection:
        return Selection(self.classes, self.placer, self.method.overlap, self.images(within))

    def ranked(
        self,
        name: str,
        bounds: Bounds,
        executor: Executor | None = None,
        stop: threading.Event | None = None,
    ) -> Candidates | JoinedCandidates:
        """Return one class's candidates, cheapest first."""
        fitted, within = self.classes[name], bounds.within
        if fitted.volumes is None:
            return self.method.retriever.ranked(
                self.catalogue, fitted.scorer, bounds, executor, stop
            )
        seed_bounds = bounds._replace(
            top=bounds.top and _SEEDS_BY_VOLUME * bounds.top,
            within=within and frozenset(p for key in within for p in self.stacks.planes(key)),
            per_image=None,
        )
        seeds = self.method.retriever.ranked(
            self.catalogue, fitted.scorer, seed_bounds, executor, stop
        )
        return JoinedCandidates(seeds, self.stacks, fitted.volumes, bounds.cutoff, stop)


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
    earlier: Search | None = None,
) -> Search:
    """Read the paint, and fit each class's scorer and segmenter to it and to the marks.

    An `earlier` search of the same catalogue knows where its marks lie, and its hits' masks.
    """
    check_stop(stop)
    index, placer = catalogue.index, earlier.placer if earlier else StackPlacer(catalogue)
    stacks = Stacks(()) if request.is_in_planes else index.stacks
    request = replace(request, marks=tuple(located(mark, catalogue) for mark in request.marks))
    painted = [with_outlines_exact(each, method.reader, index) for each in request.classes]
    if spacing := next(filter(None, (each.settings.z_spacing for each in painted)), None):
        painted = [replace(c, settings=replace(c.settings, z_spacing=spacing)) for c in painted]
    queries = {each.name: method.reader.read(each, index) for each in painted}
    examples = [mark for query in queries.values() for mark in example_marks(query, catalogue)]
    readings = {}
    for each in painted if stacks else ():
        known = request.scales_of(each.name, method).get(_VOLUMES)
        readings[each.name] = read_volumes(each, queries[each.name], catalogue, known)
        examples = readings[each.name].in_place_of(examples, each.name, stacks)
    marks = request.marks
    if not request.has_scales_of(method):  # another recipe measured their features
        marks = tuple(replace(mark, features={}) if mark.features else mark for mark in marks)
    marks = placer.described(marks, list(queries.values()), method, stop)
    if stacks:
        marks = measured(marks, queries[request.class_name], catalogue, placer)

    classes, scales = {}, {}
    for name, query in queries.items():
        model = CostModel(query, catalogue, method, request.scales_of(name, method))
        rivals = [mark for mark in examples if mark.class_name != name]
        training = placer.training_set([*marks, *rivals], query, method)
        scorer = method.learner.fit(model, training)
        masker, volumes, scales[name] = method.segmenter.fit(model, scorer), None, model.scales
        if earlier and name in earlier.classes and masker.draws_like(earlier.classes[name].masker):
            masker = earlier.classes[name].masker
        if reading := readings.get(name):
            volumes = VolumeModel.fit(model, scorer, masker, placer, reading, marks)
            scales[name] = model.scales | {_VOLUMES: reading.to_json()}
        classes[name] = FittedClass(model, training, scorer, masker, volumes)

    request = replace(request, marks=marks).with_scales(scales, method)
    return Search(catalogue, method, request, classes, examples, placer, stacks)


def rank(
    search: Search,
    top: int | None,
    cutoffs: Mapping[str, float],
    within: frozenset[ImageKey] | None,
    executor: Executor | None = None,
    stop: threading.Event | None = None,
) -> Ranking:
    """Return the accepted hits, the examples, and the best others up to each class's cut-off."""
    selection, marks = search.selection(within), search.like_its_hits(search.request.marks)
    pinned = selection.pin(marks, search.examples, top, search.request.per_image)
    room = None if top is None else top - len(pinned)

    candidates = {
        name: search.ranked(name, selection.bounds(name, cutoffs[name], room), executor, stop)
        for name in search.classes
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
