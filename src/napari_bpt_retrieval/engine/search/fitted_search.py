"""A request once it has been fitted: all that ranking, asking and checking need."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from napari_bpt_retrieval.engine.index.stacks import Stacks
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.classes import FittedClass
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.method import Method
from napari_bpt_retrieval.engine.search.overlap import OverlapRule
from napari_bpt_retrieval.engine.search.placing import Placer
from napari_bpt_retrieval.engine.search.request import Request
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds, Candidates
from napari_bpt_retrieval.engine.search.selection import Selection
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.search.volumes.checked import join_checked_objects
from napari_bpt_retrieval.engine.search.volumes.joining import JoinedCandidates

_SEEDS_BY_VOLUME = 20  # a guess at how many flat candidates go by for each volume


@dataclass(frozen=True, eq=False)
class Search:
    """A request that has been read and fitted for one snapshot of an index."""

    catalogue: Catalogue
    method: Method
    request: Request  # with what has been measured in its images, but nothing that was fitted
    classes: Mapping[str, FittedClass]
    examples: Sequence[Mark]  # the paint, wherever its picture is in the collection
    placer: Placer
    stacks: Stacks  # those whose hits are volumes
    checks: Checks  # those whose images are here
    overlap: OverlapRule  # the method's, knowing which classes lie inside others
    basis: object  # equal for searches whose examples, settings and marks teach the same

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
        return self.overlap.standing(self.match_hit_axes(self.request.marks))

    @cached_property
    def checked_objects(self) -> list[Mark]:
        """The objects of its checks, with as many axes as the hits."""
        models = {name: each.volumes for name, each in self.classes.items()}
        return join_checked_objects(self.checks, self.stacks, models, self.request.marks)

    def match_hit_axes(self, marks: Iterable[Mark]) -> list[Mark]:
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

    def rank(
        self,
        name: str,
        bounds: Bounds,
        executor: Executor | None = None,
        stop: threading.Event | None = None,
    ) -> Candidates | JoinedCandidates:
        """Return one class's candidates, cheapest first."""
        fitted, within = self.classes[name], bounds.within
        if fitted.volumes is None:
            return self.method.retriever.rank(self.catalogue, fitted.scorer, bounds, executor, stop)
        seed_bounds = bounds._replace(
            cutoff=fitted.seed_cutoff(bounds.cutoff),
            top=bounds.top and _SEEDS_BY_VOLUME * bounds.top,
            within=within and frozenset(p for key in within for p in self.stacks.planes(key)),
            per_image=None,
        )
        seeds = self.method.retriever.rank(
            self.catalogue, fitted.scorer, seed_bounds, executor, stop
        )
        return JoinedCandidates(seeds, self.stacks, fitted.volumes, bounds, stop)
