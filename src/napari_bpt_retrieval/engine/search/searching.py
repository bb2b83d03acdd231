"""One search, from a Request to its hits."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from napari_bpt_retrieval.engine.descriptors import Specimen
from napari_bpt_retrieval.engine.descriptors.distinctness import Distinctness
from napari_bpt_retrieval.engine.descriptors.learned import Learned
from napari_bpt_retrieval.engine.search import feedback
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.hits import Hit, explain_target
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.mask_model import MaskModel
from napari_bpt_retrieval.engine.search.own_paint import own_marks
from napari_bpt_retrieval.engine.search.placing import PlacedMark, place_mark
from napari_bpt_retrieval.engine.search.plan import Plan, RegionMatch
from napari_bpt_retrieval.engine.search.planning import Planner
from napari_bpt_retrieval.engine.search.query.regions import query_regions
from napari_bpt_retrieval.engine.search.ranking import Ranker, Ranking
from napari_bpt_retrieval.engine.search.request import Request
from napari_bpt_retrieval.engine.search.segment_scan import check_stop
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_FOLDS = 4


class Search:
    """A request, made ready for one snapshot of an index."""

    def __init__(
        self,
        catalogue: Catalogue,
        request: Request,
        stop: threading.Event | None = None,
        earlier: "Search | None" = None,
    ) -> None:
        check_stop(stop)
        self.catalogue, index = catalogue, catalogue.index
        regions = query_regions(request.examples, request.settings, catalogue)
        self._planner = Planner(
            index,
            catalogue.method,
            catalogue.sample,
            regions,
            request.settings,
            request.scales or {},
        )
        self._pieces = [region.pieces[0] for region in regions]
        margin = request.settings.margin
        self._margin = self._pieces[0].margin if margin is None else margin
        self._places: dict[Mark, PlacedMark | None] = {}
        if earlier and earlier._pieces == self._pieces and earlier._margin == self._margin:
            self._places.update(earlier._places)
        marks = tuple({mark.key: mark for mark in request.marks}.values())
        self.marks = self._place(marks, stop)
        placed = {each.mark for each in self.marks}
        self.unplaced_marks = tuple(mark for mark in marks if mark not in placed)
        self._taught = self._specimens(self.marks)
        self.plan = self._planner.plan(self._taught)
        self.request = replace(request, marks=marks, scales=self._planner.scales)

    def rank(self, executor: Executor | None, stop: threading.Event | None) -> Ranking:
        """Return the accepted hits, then the painted things themselves, then the best others."""
        request = self.request
        first = [
            self._hit(each) for each in self.marks if each.mark.grade > 0 and self._covers(each)
        ]
        first.sort(key=lambda hit: (-hit.grade, hit.distance))
        own = self._own_paint(None if request.top is None else request.top - len(first))
        first += map(self._own_hit, own)
        marks = [*self.marks, *own]
        models = self._mask_models()
        ranker = Ranker(self.catalogue, self.plan, models, self._margin, marks, request, stop)
        ranking = ranker.rank(None if request.top is None else request.top - len(first), executor)
        return ranking._replace(hits=first + ranking.hits)

    def hits_for(self, marks: Iterable[Mark]) -> list[Hit]:
        """Return the accepted marks as hits that carry the marks' own masks."""
        return [self._hit(placed) for placed in self._place(m for m in marks if m.grade > 0)]

    def suggested_cutoff(self) -> float | None:
        """Part the marks by their distances from a query that has not learned from them.

        The query has moved towards its accepted marks, so they lie nearer than their like do.
        """
        distances, grades = list[float](), list[float]()
        for fold in range(min(_FOLDS, len(self.marks))):
            others = [placed for n, placed in enumerate(self.marks) if n % _FOLDS != fold]
            plan = self._planner.plan(self._specimens(others))
            for placed in self.marks[fold::_FOLDS]:
                distances.append(self._hit(placed, plan).distance)
                grades.append(placed.mark.grade)
        return feedback.suggest_cutoff(distances, grades)

    def taught_by(self, marks: Iterable[Mark], stop: threading.Event | None = None) -> Request:
        """Return the request with further marks, and with the weights that all of them teach."""
        known = {mark.key: mark for mark in self.request.marks}
        merged = known | {mark.key: mark for mark in marks}
        placed = self._place(merged.values(), stop)
        new = [
            p for p in placed if p.mark.key not in known or known[p.mark.key].grade != p.mark.grade
        ]
        settings = self.request.settings
        if new:
            news = len(new) / len(placed)
            settings = feedback.learned_settings(self._planner, self.plan, placed, news)
        return replace(self.request, marks=tuple(merged.values()), settings=settings)

    def _mask_models(self) -> list[MaskModel]:
        planner = self._planner
        if not planner.method.refines_masks or planner.settings.objects_only:
            return []
        plain = SearchSettings(
            structure_weight=0,
            locked=frozenset({Learned.name, Distinctness.name}),
            channel_weights=planner.settings.channel_weights,
        )
        costs = self.plan.regions, planner.with_settings(plain).plan(self._taught).regions
        accepted = [[mark for mark in taught if mark.grade > 0] for taught in self._taught]
        parts = zip(planner.regions, *costs, accepted, strict=True)
        return [MaskModel(*part, planner.matching) for part in parts]

    def _place(
        self, marks: Iterable[Mark], stop: threading.Event | None = None
    ) -> list[PlacedMark]:
        placed = []
        for mark in marks:
            check_stop(stop)
            if mark not in self._places:
                self._places[mark] = place_mark(
                    mark, self.catalogue, self._planner.regions, self._margin
                )
            found = self._places[mark]
            if found and self.catalogue.index.is_current(found.tile.record):
                placed.append(found)
        return placed

    def _specimens(self, marks: Sequence[PlacedMark]) -> list[list[Specimen]]:
        """Return the marks' specimens, by query region."""
        places = range(len(self._pieces))
        return [[found for each in marks if (found := each.specimens[n])] for n in places]

    def _covers(self, placed: PlacedMark) -> bool:
        return self.request.within is None or placed.tile.image in self.request.within

    def _own_paint(self, room: int | None) -> list[PlacedMark]:
        """Place the examples' paint, unless it has a verdict already or its image is full."""
        own: list[PlacedMark] = []
        regions, settings = self._planner.regions, self.request.settings
        for mark in own_marks(self.catalogue, regions, settings, self._margin):
            if room is not None and len(own) >= room:
                break
            image = mark.path, mark.plane
            others = [each.mark for each in (*self.marks, *own) if each.tile.image == image]
            listed = sum(other.grade > 0 for other in others)
            if listed < (self.request.per_image or np.inf) and not any(map(mark.clashes, others)):
                placed = place_mark(mark, self.catalogue, regions, self._margin)
                own += [placed] if placed and self._covers(placed) else []
        return own

    def _hit(self, placed: PlacedMark, plan: Plan | None = None) -> Hit:
        tile, mark, plan = placed.tile, placed.mark, plan or self.plan
        target = plan.best_fit(tile.block, placed.target, tile.working_image_shape)
        matches = explain_target(plan, tile, target)
        distance = sum(match.distance for match in matches)
        return Hit(tile, distance, lambda: matches, lambda: mark.patch, mark.grade)

    def _own_hit(self, placed: PlacedMark) -> Hit:
        def explain() -> list[RegionMatch]:
            matches = self._hit(placed).regions
            return [replace(match, terms=dict.fromkeys(match.terms, 0.0)) for match in matches]

        return Hit(placed.tile, 0.0, explain, lambda: placed.mark.patch)
