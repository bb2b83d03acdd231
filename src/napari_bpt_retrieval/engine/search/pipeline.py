"""A search from top to bottom: read, fit, retrieve, join across z, select."""

import contextlib
import gc
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.records import stored_path
from napari_bpt_retrieval.engine.index.stacks import Stacks
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.classes import FittedClass
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.learning.checked_nodes import checked_leaves
from napari_bpt_retrieval.engine.search.learning.learner import Lesson
from napari_bpt_retrieval.engine.search.learning.network_term import trust_in, with_network_term
from napari_bpt_retrieval.engine.search.locating import is_here, located, located_check
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.method import Method
from napari_bpt_retrieval.engine.search.nesting import parents_of
from napari_bpt_retrieval.engine.search.overlap import OverlapRule
from napari_bpt_retrieval.engine.search.placing import example_marks
from napari_bpt_retrieval.engine.search.query.channels import unused_channels
from napari_bpt_retrieval.engine.search.query.reader import Query
from napari_bpt_retrieval.engine.search.request import Request
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds, Candidates
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.selection import Selection
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.search.volumes.checked import checked_objects
from napari_bpt_retrieval.engine.search.volumes.joining import JoinedCandidates
from napari_bpt_retrieval.engine.search.volumes.placing import StackPlacer
from napari_bpt_retrieval.engine.search.volumes.reading import read_volumes, with_outlines_exact
from napari_bpt_retrieval.engine.search.volumes.segmenter import VolumeSegmenter
from napari_bpt_retrieval.engine.search.volumes.teaching import fit_volume_terms, with_measures
from napari_bpt_retrieval.engine.unet.applying import UNWATCHED, Effort

_SEEDS_BY_VOLUME = 20  # a guess at how many flat candidates go by for each volume
# The keys of a class's scales: what the examples say of volumes, what distances are divided by,
# what the learner has to keep, and which channels are only measured.
_VOLUMES, _DISTANCES, _LEARNER, _UNUSED = "volumes", "distances", "learner", "unused channels"


@dataclass(frozen=True, eq=False)
class Search:
    """A request that has been read and fitted for one snapshot of an index."""

    catalogue: Catalogue
    method: Method
    request: Request  # with what has been measured in its images, but nothing that was fitted
    classes: Mapping[str, FittedClass]
    examples: Sequence[Mark]  # the paint, wherever its picture is in the collection
    placer: StackPlacer
    stacks: Stacks  # those whose hits are volumes
    checks: Checks  # those whose images are here
    overlap: OverlapRule  # the method's, knowing which classes lie inside others

    @property
    def parents(self) -> Mapping[str, str]:
        return self.overlap.parents

    @property
    def network(self) -> TrainedNetwork | None:
        """The request's network, if it has a say."""
        return None if self.catalogue is self.catalogue.plain else self.request.network

    @property
    def channels(self) -> dict[str, list[str]]:
        """By class, the channels that it is found by."""
        names = self.catalogue.index.space.names
        return {
            name: list(compress(names, each.model.matching.channel_weights))
            for name, each in self.classes.items()
        }

    @cached_property
    def part_names(self) -> dict[str, dict[int, str]]:
        """By class, what each of its labels is called."""
        queries = {name: each.model.query for name, each in self.classes.items()}
        return {
            name: {label: query.settings.part_name(label) for label in query.labels}
            for name, query in queries.items()
        }

    def images(self, keys: frozenset[ImageKey] | None) -> frozenset[ImageKey] | None:
        """Return images as its hits name them: as stacks, or else as their planes."""
        if keys is None:
            return None
        planes = (plane for key in keys for plane in self.catalogue.index.stacks.planes(key))
        return frozenset(map(self.stacks.whole, planes))

    @property
    def cutoffs(self) -> dict[str, float]:
        """For each class, the distance up to which a hit counts."""
        given = self.request.cutoff
        return {
            n: c.calibration.cutoff if given is None else given for n, c in self.classes.items()
        }

    @cached_property
    def standing_marks(self) -> list[Mark]:
        """The request's marks, one for each object, and with as many axes as the hits."""
        return self.overlap.standing(self.like_its_hits(self.request.marks))

    @cached_property
    def checked_objects(self) -> list[Mark]:
        """The objects of its checks, with as many axes as the hits."""
        models = {name: each.volumes for name, each in self.classes.items()}
        return checked_objects(self.checks, self.stacks, models, self.request.marks)

    def like_its_hits(self, marks: Iterable[Mark]) -> list[Mark]:
        """Return marks in stacks as volumes if its hits are, and else as sections."""
        first, latest = next(iter(self.classes.values())), dict[object, Mark]()
        for mark in marks:
            model = self.classes.get(mark.class_name or "", first).volumes
            for each in [model.as_volume(mark)] if model else self.placer.all_sections(mark):
                latest.pop((each.key, each.digest), None)
                latest[each.key, each.digest] = each
        return list(latest.values())

    def selection(self, within: frozenset[ImageKey] | None) -> Selection:
        return Selection(self.classes, self.placer, self.overlap, self.checks, self.images(within))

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
            cutoff=fitted.seed_cutoff(bounds.cutoff),
            top=bounds.top and _SEEDS_BY_VOLUME * bounds.top,
            within=within and frozenset(p for key in within for p in self.stacks.planes(key)),
            per_image=None,
        )
        seeds = self.method.retriever.ranked(
            self.catalogue, fitted.scorer, seed_bounds, executor, stop
        )
        return JoinedCandidates(seeds, self.stacks, fitted.volumes, bounds, stop)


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

    An `earlier` search of the same catalogue only saves time: it knows where its marks lie, and
    its hits' masks. If `only` some images will be ranked, a network is not run on the others.
    """
    index, stop = catalogue.plain.index, effort.stop
    check_stop(stop)
    stacks = Stacks(()) if request.is_in_planes else index.stacks
    known = {each.name: request.scales_of(each.name, method) for each in request.classes}
    painted = [with_outlines_exact(each, method.reader, index) for each in request.classes]
    if spacing := next(filter(None, (each.settings.z_spacing for each in painted)), None):
        painted = [replace(c, settings=replace(c.settings, z_spacing=spacing)) for c in painted]
    if stacks:  # a volume is grown from the sections of all its parts
        painted = [replace(c, settings=replace(c.settings, enclosed=False)) for c in painted]
    queries = {each.name: method.reader.read(each, index) for each in painted}
    catalogue, network = catalogue.plain, request.network

    def model_of(query: Query, catalogue: Catalogue) -> CostModel:
        scales = known[query.name].get(_DISTANCES, {})
        return CostModel(query, catalogue, method, method.learner, scales)

    unused = {name: _unused(q, known[name], catalogue, method) for name, q in queries.items()}
    narrowed = {
        n: q.without_channels(next(iter(unused[n].values())), every=index.space.names)
        for n, q in queries.items()
    }
    parents = parents_of({name: model_of(query, catalogue) for name, query in narrowed.items()})
    overlap, layers = replace(method.overlap, parents=parents), Counter(map(parents.get, queries))
    # Any channel may be what tells two rival classes apart.
    queries |= {name: each for name, each in narrowed.items() if layers[parents.get(name)] == 1}
    painted = [replace(each, settings=queries[each.name].settings) for each in painted]
    if network and any(trust_in(network, q, n) for q in queries.values() for n in q.labels):
        planes = only and frozenset(p for key in only for p in stacks.planes(stacks.whole(key)))
        catalogue = catalogue.with_network(network.unet, planes, effort)
    earlier = earlier if earlier and earlier.catalogue is catalogue else None
    placer = earlier.placer.renewed() if earlier else StackPlacer(catalogue)
    examples = [mark for query in queries.values() for mark in example_marks(query, catalogue)]
    readings = {}
    for each in painted if stacks else ():
        earlier_reading = known[each.name].get(_VOLUMES)
        readings[each.name] = read_volumes(each, queries[each.name], catalogue, earlier_reading)
        examples = readings[each.name].in_place_of(examples, each.name, stacks)

    marks = tuple(located(mark, catalogue) for mark in request.marks)
    if not request.has_scales_of(method):  # another recipe measured their features
        marks = tuple(replace(mark, features={}) if mark.features else mark for mark in marks)
    marks = placer.described(marks, list(queries.values()), method, stop)
    if stacks:
        marks = with_measures(marks, next(iter(queries.values())), catalogue, placer)
    models = {name: model_of(query, catalogue) for name, query in queries.items()}
    standing = overlap.standing(marks)
    lessons = {
        name: Lesson(
            models[name],
            placer.training_set(standing, query, method),
            placer,
            known[name].get(_LEARNER, {}),
        )
        for name, query in queries.items()
    }

    classes, by_class = {}, dict[str, dict[str, Any]]()
    checks = tuple(located_check(check, catalogue) for check in request.checks)
    teaching, here = Checks(checks).all, Checks(c for c in checks if is_here(c.frame, catalogue))
    for name, fitted in method.learner.fit(lessons).items():
        check_stop(stop)
        model, scorer, memory = fitted
        marks = placer.with_relations(marks, model.query)
        if checks:
            scorer = method.learner.with_checks(fitted, lessons[name], teaching)
        scorer = with_network_term(scorer, model.query, network)
        masker, volumes = method.segmenter.fit(model, scorer), None
        masker.learned_margins = {} if stacks else method.learner.margins(fitted, teaching)
        if masker.wrapper:
            masker.wrapper.learn(checked_leaves(teaching, model.query, catalogue))
        if network and trust_in(network, model.query, model.regions[0].label):
            masker.network_columns = network.columns_of(name)
        by_class[name] = {_DISTANCES: model.scales, _LEARNER: memory, _UNUSED: unused[name]}
        if earlier and name in earlier.classes and masker.draws_like(earlier.classes[name].masker):
            masker = earlier.classes[name].masker
        if reading := readings.get(name):
            trust = trust_in(network, model.query, model.query.labels[0])
            whole = fit_volume_terms(fitted, placer, reading.measures, standing).times(1 - trust)
            scorer = replace(scorer, whole=whole)
            volumes = VolumeSegmenter(
                model, scorer, masker, placer, reading, here, network if trust else None
            )
            by_class[name][_VOLUMES] = reading.to_json()
        classes[name] = FittedClass(model, scorer, fitted.scorer, masker, volumes)

    scales = {**first_folder(request, index), "recipe": method.digests(weights=False)}
    request = replace(request, marks=marks, checks=checks, scales={**scales, "classes": by_class})
    examples.sort(key=lambda mark: mark.key)
    return Search(catalogue, method, request, classes, examples, placer, stacks, here, overlap)


def _unused(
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
        name: search.ranked(name, selection.bounds(name, cutoffs[name], room), executor, stop)
        for name in search.classes
    }
    hits = selection.select(candidates, room, stop)

    proven = all(each.proven for each in candidates.values())
    return Ranking(pinned + hits, proven, selection.stale_files)
