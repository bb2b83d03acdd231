"""One class of a search, once it has been fitted."""

from dataclasses import dataclass
from functools import partial

from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.segmenters import Masker
from napari_bpt_retrieval.engine.search.placing import Placer
from napari_bpt_retrieval.engine.search.retrieval.retriever import Candidate
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.learner import TrainingSet
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionMatch, Scorer, Target


@dataclass(frozen=True, eq=False)
class FittedClass:
    """What scores and outlines the objects of one class, and makes hits of them."""

    model: CostModel
    training: TrainingSet
    scorer: Scorer
    masker: Masker

    def hit_of(self, candidate: Candidate) -> Hit:
        """Return a candidate as a hit, with the whole of its mask."""
        return Hit(
            candidate.tile,
            self.model.query.name,
            candidate.cost,
            self.scorer.calibration.probability(candidate.cost),
            partial(self._explain, candidate.tile, candidate.target),
            partial(self.masker.mask, candidate),
        )

    def marked_hit(self, mark: Mark, placer: Placer, *, is_example: bool = False) -> Hit:
        """Return a mask of the user's as a hit, at the distance of the nodes that fit it best."""
        tile, target = placer.target(mark, self.model.query)
        target = self.scorer.best_fit(tile.table, target, tile.working_image_shape)
        matches = self._explain(tile, target)
        return Hit(
            tile,
            self.model.query.name,
            sum(match.distance for match in matches),
            1.0,
            lambda: matches,
            lambda: mark.mask,
            grade=0.0 if is_example else mark.grade,
            is_example=is_example,
        )

    def _explain(self, tile: IndexedTile, target: Target) -> tuple[RegionMatch, ...]:
        return self.scorer.explain(tile.table, target, tile.working_image_shape)
