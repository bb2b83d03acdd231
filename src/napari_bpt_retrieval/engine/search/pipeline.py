"""A search from top to bottom: read, fit, retrieve, join across z, select."""

import contextlib
import gc
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.records import stored_path
from napari_bpt_retrieval.engine.index.stacks import Stacks
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.checks import Check, Checks
from napari_bpt_retrieval.engine.search.classes import FittedClass
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.learning.checked_nodes import label_checked_leaves
from napari_bpt_retrieval.engine.search.learning.learner import ClassFeedback, Fit
from napari_bpt_retrieval.engine.search.learning.network_term import trust_in, with_network_term
from napari_bpt_retrieval.engine.search.locating import is_here, locate_check, locate_mark
from napari_bpt_retrieval.engine.search.masking.segmenters import Masker, MaskEvidence
from napari_bpt_retrieval.engine.search.method import Method
from napari_bpt_retrieval.engine.search.nesting import parents_of
from napari_bpt_retrieval.engine.search.overlap import OverlapRule
from napari_bpt_retrieval.engine.search.placing import Placer, example_marks
from napari_bpt_retrieval.engine.search.query.channels import unused_channels
from napari_bpt_retrieval.engine.search.query.reader import ClassQuery, Query
from napari_bpt_retrieval.engine.search.request import Request
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.search.volumes.feedback import fit_volume_terms, with_measures
from napari_bpt_retrieval.engine.search.volumes.reading import (
    VolumeExamples,
    read_volumes,
    with_outlines_exact,
)
from napari_bpt_retrieval.engine.search.volumes.segmenter import VolumeSegmenter
from napari_bpt_retrieval.engine.unet.applying import UNWATCHED, Effort

# The keys of a class's scales: what the examples say of volumes, what distances are divided by,
# what the learner has to keep, and which channels are only measured.
_VOLUMES, _DISTANCES, _LEARNER, _UNUSED = "volumes", "distances", "learner", "unused channels"


_MANY_OBJECTS = 100_000  # of Python's; about 5,000 hits

_Scales = Mapping[str, Mapping[str, Any]]  # by class


class Ranking(NamedTuple):
    """The outcome of a search."""

    hits: list[Hit]
    proven: bool
    stale: tuple[str, ...]


def fit(
    catalogue: Catalogue,
    method: Method,
    request: Request,
    effort: Effort = UNWATCHED,
    earlier: Search | None = None,
    only: frozenset[ImageKey] | None = None,
) -> Search:
    """Read the paint, and fit each class's scorer and segmenter to it and to the marks.

    An `earlier` search of the same catalogue only saves time: it knows where its marks lie, what
    they teach, and its hits' masks. If `only` some images will be ranked, a network is not run on
    the others.
    """
    catalogue, network, stop = catalogue.plain, request.network, effort.stop
    check_stop(stop)
    index = catalogue.index
    stacks = Stacks(()) if request.is_in_planes else index.stacks
    known = {each.name: request.scales_of(each.name, method) for each in request.classes}
    painted = _settle_for_stacks(request, method, index, stacks)
    queries, unused, overlap = _read_classes(painted, known, catalogue, method)
    if network and any(trust_in(network, q, n) for q in queries.values() for n in q.labels):
        planes = only and frozenset(p for key in only for p in stacks.planes(stacks.whole(key)))
        catalogue = catalogue.with_network(network.unet, planes, effort)
    earlier = earlier if earlier and earlier.catalogue is catalogue else None

    checks = tuple(locate_check(check, catalogue) for check in request.checks)
    all_checks, here = Checks(checks).all, Checks(c for c in checks if is_here(c.frame, catalogue))
    examples = [mark for query in queries.values() for mark in example_marks(query, catalogue)]
    readings: dict[str, VolumeExamples] = {}
    for each in painted if stacks else ():
        query, earlier_reading = queries[each.name], known[each.name].get(_VOLUMES)
        each = replace(each, settings=query.settings)
        readings[each.name] = read_volumes(each, query, catalogue, all_checks, earlier_reading)
        examples = readings[each.name].in_place_of(examples, each.name, stacks)
    examples.sort(key=lambda mark: mark.key)

    placer = earlier.placer.renew() if earlier else Placer(catalogue)
    marks = tuple(locate_mark(mark, catalogue) for mark in request.marks)
    if not request.has_scales_of(method):  # another recipe measured their features
        marks = tuple(replace(mark, features={}) if mark.features else mark for mark in marks)
    marks = placer.describe(marks, list(queries.values()), method, stop)
    if stacks:
        marks = with_measures(marks, next(iter(queries.values())), catalogue, placer)
    standing = overlap.standing(marks)
    feedback = {
        name: ClassFeedback(
            _cost_model(query, known, catalogue, method),
            placer.training_set(standing, query, method),
            placer,
            known[name].get(_LEARNER, {}),
        )
        for name, query in queries.items()
    }

    basis = request.classes, [[(m.mark, m.tile) for m in f.training] for f in feedback.values()]
    if earlier and earlier.basis == basis:  # as after a check
        fits = {name: each.from_marks for name, each in earlier.classes.items()}
    else:
        fits = method.learner.fit(feedback)

    classes, by_class = {}, dict[str, dict[str, Any]]()
    for name, fitted in fits.items():
        check_stop(stop)
        model, scorer, memory = fitted
        by_class[name] = {_DISTANCES: model.scales, _LEARNER: memory, _UNUSED: unused[name]}
        marks = placer.with_relations(marks, model.query)
        if checks:
            scorer = method.learner.with_checks(fitted, feedback[name], all_checks)
        scorer, volumes = with_network_term(scorer, model.query, network), None
        masker = _fit_masker(fitted, method, all_checks, network, is_flat=not stacks)
        if earlier and name in earlier.classes and masker.draws_like(earlier.classes[name].masker):
            masker = earlier.classes[name].masker
        if reading := readings.get(name):
            trust = trust_in(network, model.query, model.query.labels[0])
            whole = fit_volume_terms(fitted, placer, reading.measures, standing).times(1 - trust)
            scorer, in_use = replace(scorer, whole=whole), network if trust else None
            volumes = VolumeSegmenter(model, scorer, masker, placer, reading, here, in_use)
            by_class[name][_VOLUMES] = reading.to_json()
        classes[name] = FittedClass(fitted, scorer, masker, volumes)

    scales = {**first_folder(request, index), "recipe": method.digests(weights=False)}
    request = replace(request, marks=marks, checks=checks, scales={**scales, "classes": by_class})
    return Search(
        catalogue, method, request, classes, examples, placer, stacks, here, overlap, basis
    )


def _settle_for_stacks(
    request: Request, method: Method, index: Index, stacks: Stacks
) -> list[ClassQuery]:
    """Return the classes with what z-stacks decide about their paint and their settings."""
    painted = [with_outlines_exact(each, method.reader, index) for each in request.classes]
    if spacing := next(filter(None, (each.settings.z_spacing for each in painted)), None):
        painted = [replace(c, settings=replace(c.settings, z_spacing=spacing)) for c in painted]
    if stacks:  # a volume is grown from the sections of all its parts
        painted = [replace(c, settings=replace(c.settings, enclosed=False)) for c in painted]
    return painted


def _read_classes(
    painted: Sequence[ClassQuery], known: _Scales, catalogue: Catalogue, method: Method
) -> tuple[dict[str, Query], _Scales, OverlapRule]:
    """Return each class's query, the channels that it only measures, and how the classes nest."""
    names = catalogue.index.space.names
    queries = {each.name: method.reader.read(each, catalogue.index) for each in painted}
    unused = {
        name: _choose_unused_channels(q, known[name], catalogue, method)
        for name, q in queries.items()
    }
    narrowed = {
        name: query.without_channels(next(iter(unused[name].values())), every=names)
        for name, query in queries.items()
    }
    parents = parents_of({n: _cost_model(q, known, catalogue, method) for n, q in narrowed.items()})
    layers = Counter(map(parents.get, queries))
    # Any channel may be what tells two rival classes apart.
    queries |= {name: each for name, each in narrowed.items() if layers[parents.get(name)] == 1}
    return queries, unused, replace(method.overlap, parents=parents)


def _cost_model(query: Query, known: _Scales, catalogue: Catalogue, method: Method) -> CostModel:
    scales = known[query.name].get(_DISTANCES, {})
    return CostModel(query, catalogue, method, method.learner, scales)


def _fit_masker(
    fitted: Fit,
    method: Method,
    checks: Sequence[Check],
    network: TrainedNetwork | None,
    *,
    is_flat: bool,
) -> Masker:
    """Return what draws a class's masks, as its examples, the checks and a network teach."""
    model, query = fitted.model, fitted.model.query
    has_say = trust_in(network, query, model.regions[0].label)
    evidence = MaskEvidence(
        method.learner.margins(fitted, checks) if is_flat else {},
        list(label_checked_leaves(checks, query, model.catalogue)) if query.outer else (),
        network.columns_of(query.name) if network and has_say else {},
    )
    return method.segmenter.fit(model, evidence)


def _choose_unused_channels(
    query: Query, known: Mapping[str, Any], catalogue: Catalogue, method: Method
) -> dict[str, list[str]]:
    """Return the channels that are only measured, under a key that tells the examples.

    The choice looks at the collection, so it is kept while that grows, and for another folder.
    """
    key = repr(sorted({piece.paint.box for part in query.parts for piece in part.pieces}))
    if (names := known.get(_UNUSED, {}).get(key)) is None:
        names = unused_channels(query, catalogue) if method.reader.chooses_channels else []
    return {key: [name for name in names if name in catalogue.index.space.names]}


def first_folder(request: Request, index: Index) -> dict[str, Any]:
    """Return the folder that a request was first run on, and that folder's latest space."""
    folder, scales = index.folder and stored_path(str(index.folder)), request.scales or {}
    if "space" in scales and (folder is None or folder != scales["folder"]):
        return {"folder": scales["folder"], "space": scales["space"]}
    return {"folder": folder, "space": index.space.to_json()}


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Python would look through all the hits so far again and again, for a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            # This makes them old at once. Otherwise the user's next calls would look through them.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def rank(
    search: Search,
    top: int | None,
    cutoffs: Mapping[str, float],
    within: frozenset[ImageKey] | None,
    executor: Executor | None = None,
    stop: threading.Event | None = None,
) -> Ranking:
    """Return the user's own objects, and then the best others up to each class's cut-off."""
    selection = search.selection(within)
    pinned = selection.pin(
        search.checked_objects,
        search.standing_marks,
        search.examples,
        top,
        search.request.per_image,
    )
    room = None if top is None else top - len(pinned)

    candidates = {
        name: search.rank(name, selection.bounds(name, cutoffs[name], room), executor, stop)
        for name in search.classes
    }
    hits = selection.select(candidates, room, stop)

    proven = all(each.proven for each in candidates.values())
    return Ranking(pinned + hits, proven, selection.stale_files)
