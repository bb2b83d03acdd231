"""What grows and scores the volumes of one class."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.segmenters import Masker
from napari_bpt_retrieval.engine.search.query.reader import Query
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer
from napari_bpt_retrieval.engine.search.volumes.grower import Viewing, Volume, grower_of
from napari_bpt_retrieval.engine.search.volumes.measuring import Measures, measure_mask
from napari_bpt_retrieval.engine.search.volumes.placing import StackPlacer
from napari_bpt_retrieval.engine.search.volumes.reading import Reading
from napari_bpt_retrieval.engine.search.volumes.rims import Rim
from napari_bpt_retrieval.engine.search.volumes.scoring import (
    BASELINE,
    OTHER_SLICES,
    TERMS,
    VolumeScorer,
    fit_volume_scorer,
)

_MEASURES = "volume"  # their name among a mark's features
_OTHERS_SHARE = 0.3  # the best section tells most, since the others may fit no node well


@dataclass(frozen=True, eq=False)
class VolumeModel:
    """One class's flat scorer and masker, and what it has learned about whole objects."""

    flat: CostModel
    scorer: Scorer
    masker: Masker
    placer: StackPlacer
    rim: Rim
    whole: VolumeScorer
    _section_costs: WeakKeyDictionary[Volume, float] = field(default_factory=WeakKeyDictionary)

    @classmethod
    def fit(
        cls,
        flat: CostModel,
        scorer: Scorer,
        masker: Masker,
        placer: StackPlacer,
        reading: Reading,
        marks: Sequence[Mark],
    ) -> "VolumeModel":
        """Fit the examples, and those of `marks` that are volumes and have been `measured`."""
        query, liked, asked, costs, grades = flat.query, list(reading.measures), [], [], []
        for mark in marks:
            if len(mark.features.get(_MEASURES, ())) != len(Measures._fields):
                continue
            measures = Measures(*mark.features[_MEASURES].tolist())
            if is_own := mark.grade > 0 and mark.class_name == query.name:
                liked.append(measures)
            is_answer = mark.is_asked and (is_own or mark.grade < 0)
            if is_answer and (sections := placer.training_set([mark], query, flat.recipe)):
                own = scorer.distances_of([each.exemplars for each in sections])
                costs.append(own.min() + _OTHERS_SHARE * (own.mean() - own.min()))
                asked.append(measures)
                grades.append(mark.grade)
        whole = fit_volume_scorer(
            scorer.calibration, liked, asked, np.array(costs), np.array(grades)
        )
        if flat.catalogue.index.stacks.leave_planes:
            whole = whole.beside(scorer.calibration)
        return cls(flat, scorer, masker, placer, reading.rim, whole)

    def grown(self, stack: Stack, z: int, seed: Mask, *, holding_seed: bool = False) -> Volume:
        """Return the object that has a flat mask as its section in the slice `z`."""
        grower, viewing = (
            grower_of(self.flat.catalogue),
            _viewing(self.flat.query, self.flat.catalogue),
        )
        return grower.volume(stack, z, seed, viewing, self.rim, holding_seed=holding_seed)

    def as_volume(self, mark: Mark) -> Mark:
        """Return a mark on one slice as a mark on its whole object. Others stay as they are."""
        stack = self.flat.catalogue.index.stacks.of(mark.image)
        if mark.is_volume or not (stack and self.placer.tile_under(mark)):
            return mark
        z = mark.plane[stack.z_axis]
        grown = self.grown(stack, z, mark.mask, holding_seed=True).draw()
        whole = Mask.stacked(grown.sections() | {z: mark.mask})
        digest = self.flat.catalogue.digest_of(stack.image)
        return replace(
            mark,
            plane=stack.plane,
            box=whole.box,
            crop=whole.labels,
            digest=digest,
            image_shape=None,
        )

    def terms(self, stack: Stack, volume: Volume, seed_cost: float) -> dict[str, float]:
        """Return what a volume costs beyond the section that it was found by."""
        if volume not in self._section_costs:
            self._section_costs[volume] = self._cost(self.placer.telling_sections(stack, volume))
        return self._terms(self._section_costs[volume], volume.measures, seed_cost)

    @property
    def flat_terms(self) -> dict[str, float]:
        """What a hit in a flat image costs beyond its nodes."""
        return {BASELINE: self.whole.flat_baseline} if self.whole.flat_baseline else {}

    def terms_of_mark(self, mark: Mark, seed_cost: float) -> dict[str, float]:
        """Return what a mask of the user's costs beyond its nodes, or its middle section's."""
        if not mark.is_volume:
            return self.flat_terms
        (mark,) = measured([mark], self.flat.query, self.flat.catalogue, self.placer)
        measures = Measures(*mark.features[_MEASURES].tolist())
        return self._terms(self._cost(self.placer.sections(mark)), measures, seed_cost)

    def _terms(self, section_cost: float, measures: Measures, seed_cost: float) -> dict[str, float]:
        others = _OTHERS_SHARE * max(section_cost - seed_cost, 0)
        whole = self.whole.terms(measures).tolist()
        baseline = {BASELINE: self.whole.baseline} if self.whole.baseline else {}
        return {OTHER_SLICES: others, **dict(zip(TERMS, whole, strict=True)), **baseline}

    def _cost(self, sections: Sequence[Mark]) -> float:
        """Return the mean flat cost of the nodes that fit each section best."""
        costs = []
        for section in filter(self.placer.tile_under, sections):
            tile, target = self.placer.target(section, self.flat.query)
            table, shape = tile.table, tile.working_image_shape
            costs += self.scorer.costs(table, [self.scorer.best_fit(table, target, shape)], shape)
        return sum(costs) / max(len(costs), 1)


def measured(
    marks: Sequence[Mark], query: Query, catalogue: Catalogue, placer: StackPlacer
) -> tuple[Mark, ...]:
    """Return the marks with their measures as a whole. Those that are not here stay as they are."""
    viewing, found = _viewing(query, catalogue), []
    for mark in marks:
        stack = catalogue.index.stacks.of(mark.image)
        if stack and mark.is_volume and placer.tile_under(mark):
            measures = measure_mask(grower_of(catalogue).voxels(stack, viewing), mark.mask)
            found.append(replace(mark, features={**mark.features, _MEASURES: np.array(measures)}))
        else:
            found.append(mark)
    return tuple(found)


def _viewing(query: Query, catalogue: Catalogue) -> Viewing:
    return Viewing.of(query.settings, catalogue.index.space)
