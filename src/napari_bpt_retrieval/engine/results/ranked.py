"""The hits of one search, what it was run with, and running it again."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, overload

import numpy as np

from napari_bpt_retrieval.engine.checking.estimating import Estimator
from napari_bpt_retrieval.engine.checking.frames import Sampler
from napari_bpt_retrieval.engine.index import Index, Progress
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.search import (
    Catalogue,
    ClassQuery,
    Hit,
    ImageKey,
    Request,
    SearchSettings,
    pipeline,
)
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.locating import image_named
from napari_bpt_retrieval.engine.unet.applying import Effort

Listener = Callable[[Progress], None]

_NEEDS_NO_FIT = frozenset({"top", "per_image", "within", "cutoff"})
_OF_TABLES = frozenset({"filters", "thresholds", "rois"})  # they change no hit


class RankedHits(Sequence[Hit]):
    """The part of `Results` that holds the fitted search and its ranking."""

    def __init__(
        self,
        search: Search,
        ranking: pipeline.Ranking | None,
        executor: Executor | None,
        request: Request | None = None,
    ) -> None:
        # A `request` that is given differs only in its checks, and is fitted when that is needed.
        self._fitted, self._known_ranking, self._executor = search, ranking, executor
        self._found: Self | None = None
        self._estimates: Estimator | None = None
        self._sampler = Sampler(search)
        self.request, self.method = request or search.request, search.method
        placer = search.placer.renew()
        self.unplaced_marks = tuple(m for m in self.request.marks if not placer.tile_under(m))

    @classmethod
    def of(cls, search: Search, executor: Executor | None, stop: threading.Event | None) -> Self:
        """Rank a fitted search as its request asks."""
        return cls(search, _rank_as_requested(search, executor, stop), executor)

    @property
    def _index(self) -> Index:
        return self._fitted.catalogue.plain.index

    @property
    def _search(self) -> Search:
        return self._fit(None)

    def _fit(self, stop: threading.Event | None) -> Search:
        if self._fitted.request is not self.request:
            self._fitted = replace(self._fit_to(self.request, stop), request=self.request)
        return self._fitted

    def _fit_to(
        self, request: Request, stop: threading.Event | None, progress: Listener | None = None
    ) -> Search:
        effort = Effort(self._executor, progress, stop)
        return pipeline.fit(self._fitted.catalogue, self.method, request, effort, self._fitted)

    @property
    def _ranking(self) -> pipeline.Ranking:
        if self._known_ranking is None:
            self._known_ranking = _rank_as_requested(self._search, self._executor, None)
        return self._known_ranking

    @property
    def proven(self) -> bool:
        """Whether no layouts are better. False if an image's search reached the limit on steps."""
        return self._ranking.proven

    @property
    def passed_over(self) -> tuple[str, ...]:
        """Files whose hits were left out, because they have changed since they were indexed."""
        return self._ranking.stale

    def __len__(self) -> int:
        return len(self._ranking.hits)

    @overload
    def __getitem__(self, rank: int) -> Hit: ...
    @overload
    def __getitem__(self, rank: slice) -> list[Hit]: ...
    def __getitem__(self, rank: int | slice) -> Hit | list[Hit]:
        return self._ranking.hits[rank]

    def __repr__(self) -> str:
        return f"<Results: {len(self)} hits{'' if self.proven else ', best found, not proven'}>"

    @property
    def settings(self) -> SearchSettings:
        """The first class's settings in force, with any weights that marks have taught."""
        return self.class_settings[self.class_names[0]]

    @property
    def class_settings(self) -> Mapping[str, SearchSettings]:
        """Each class's settings in force, by its name."""
        return {
            each.name: each.settings.over(self._search.classes[each.name].settings)
            for each in self.request.classes
        }

    @property
    def accepted(self) -> list[Hit]:
        """The hits that the user has accepted."""
        return [hit for hit in self if hit.grade > 0]

    @cached_property
    def stale(self) -> tuple[str, ...]:
        """The files that have changed since they were indexed, whether they had hits or not."""
        return tuple(sorted({*self.passed_over, *self._index.info().stale}))

    @property
    def searched_images(self) -> list[ImageKey]:
        """Each image that was searched, as (path, plane)."""
        within, stale = self._search.images(self.request.within), set(self.stale)
        images = dict.fromkeys(map(self._search.stacks.whole, self._index.images()))
        return [key for key in images if key[0] not in stale and (within is None or key in within)]

    @property
    def image_count(self) -> int:
        """How many images were searched, changed ones included. A stack of volumes is one."""
        within = self._search.images(self.request.within)
        if within is not None:
            return len(within)
        return self._index.image_count - self._search.stacks.further_slices

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, in the order in which they were given."""
        return [each.name for each in self.request.classes]

    @property
    def parents(self) -> Mapping[str, str]:
        """For each class that lies inside another, that one's name."""
        return self._search.parents

    @property
    def cores(self) -> Mapping[str, int]:
        """For each class with one part inside the other, the label of the part it is found by."""
        queries = (each.model.query for each in self._search.classes.values())
        return {query.name: query.regions[0].label for query in queries if query.outer}

    @property
    def relations(self) -> Mapping[str, Sequence[tuple[int, str, int]]]:
        """For each class, how its labels lie to each other, such as (1, "inside", 2)."""
        return {n: each.model.query.related_labels for n, each in self._search.classes.items()}

    @property
    def example_areas(self) -> Mapping[str, tuple[int, int]]:
        """For each class, the pixels that are painted, and those of the examples as searched.

        They differ where a click or rough paint was replaced by the object that it marks.
        """
        areas = {}
        for each in self.request.classes:
            parts = self._search.classes[each.name].model.query.parts
            searched = {piece.paint for part in parts for piece in part.pieces}
            painted = sum(int(np.count_nonzero(example.labels)) for example in each.examples)
            areas[each.name] = painted, sum(mask.area for mask in searched)
        return areas

    @property
    def searched_channels(self) -> Mapping[str, Sequence[str]]:
        """For each class, the channels that it is found by. All are measured."""
        return self._search.channels

    @property
    def part_names(self) -> Mapping[str, Mapping[int, str]]:
        """For each class, what its labels are called in tables and exports."""
        return self._search.part_names

    @property
    def suggested_cutoffs(self) -> Mapping[str, float]:
        """For each class, the distance up to which `found` counts a hit if no cut-off is set."""
        return {name: each.calibration.cutoff for name, each in self._search.classes.items()}

    @property
    def suggested_cutoff(self) -> float:
        """The suggested cut-off of the first class."""
        return self.suggested_cutoffs[self.class_names[0]]

    def found(self, *, stop: threading.Event | None = None) -> Self:
        """Return every hit that counts as the thing, whatever `top` is.

        These are the checked and accepted hits, the examples, and all others within the cut-off:
        the one that you have set, or else the suggested one.
        """
        if self._found is None:
            search, within = self._fit(stop), self.request.within
            ranking = pipeline.rank(search, None, search.cutoffs, within, self._executor, stop)
            self._found = type(self)(search, ranking, self._executor)
        return self._found

    def rerun(self, *, stop: threading.Event | None = None, **changes: Any) -> Self:
        """Search again with some fields of `request` changed.

        Parameters
        ----------
        **changes
            Such as `top`, `per_image`, `settings`, `cutoff` or `marks`. `rerun(top=None, cutoff=d)`
            gives every hit up to the distance d. `within` takes hits, or (path, plane) pairs.
            Whatever `settings` changes reaches every class, unless they are given by class name.

        Examples
        --------
        >>> len(results.rerun(top=5))
        5
        """
        if changes.get("within") is not None:
            changes["within"] = resolve_images(changes["within"], self._fitted.catalogue)
        if "settings" in changes:
            classes = changes.get("classes", self.request.classes)
            changes["classes"] = self._with_settings(classes, changes.pop("settings"))
        request = replace(self.request, **changes)
        if changes and changes.keys() <= _OF_TABLES:
            return self._with_criteria(**changes)
        if changes.keys() <= _NEEDS_NO_FIT | _OF_TABLES:
            return self.of(replace(self._fit(stop), request=request), self._executor, stop)
        return self._run(request, stop)

    def _with_criteria(self, **changes: Any) -> Self:
        """Return the same hits, which keep their measurements, with other demands on the tables."""
        search = replace(self._search, request=replace(self.request, **changes))
        results = type(self)(search, self._known_ranking, self._executor)
        if self._found is not None:
            results._found = self._found._with_criteria(**changes)
        results._estimates, results._sampler = self._estimates, self._sampler
        return results

    def _with_settings(
        self, classes: Sequence[ClassQuery], wanted: SearchSettings | Mapping[str, SearchSettings]
    ) -> tuple[ClassQuery, ...]:
        shown = self.class_settings
        if not isinstance(wanted, Mapping):
            shown = dict.fromkeys(shown, self.settings)
            wanted = dict.fromkeys(shown, wanted)
        edits = {name: (shown[self.request.class_named(name)], wanted[name]) for name in wanted}
        return tuple(
            replace(each, settings=each.settings.edited(*edits[each.name]))
            if each.name in edits
            else each
            for each in classes
        )

    def stack_of(self, image: ImageKey) -> Stack | None:
        """Return the z-stack that an `image` is, or is a slice of, if its hits are volumes."""
        return self._search.stacks.of(image)

    def _run(
        self, request: Request, stop: threading.Event | None, progress: Listener | None = None
    ) -> Self:
        return self.of(self._fit_to(request, stop, progress), self._executor, stop)


def _rank_as_requested(
    search: Search, executor: Executor | None, stop: threading.Event | None
) -> pipeline.Ranking:
    request = search.request
    cutoffs = dict.fromkeys(search.classes, math.inf if request.cutoff is None else request.cutoff)
    return pipeline.rank(search, request.top, cutoffs, request.within, executor, stop)


def resolve_images(hits: Iterable[Hit | ImageKey], catalogue: Catalogue) -> frozenset[ImageKey]:
    """Return the images of hits, or of (path, plane) pairs, which must be in the collection."""
    named = {each.image if isinstance(each, Hit) else (each[0], tuple(each[1])) for each in hits}
    return frozenset(image_named(*each, catalogue) for each in named)
