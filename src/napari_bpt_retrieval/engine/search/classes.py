"""One class of a search, once it has been fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.search.catalogue import ImageKey, IndexedTile
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.segmenters import Masker
from napari_bpt_retrieval.engine.search.placing import Placer
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.learner import TrainingSet
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionMatch, Scorer, Target
from napari_bpt_retrieval.engine.search.volumes.joining import AnyCandidate, VolumeCandidate
from napari_bpt_retrieval.engine.search.volumes.model import VolumeModel


@dataclass(frozen=True, eq=False)
class FittedClass:
    """What scores and outlines the objects of one class, and makes hits of them."""

    model: CostModel
    training: TrainingSet
    scorer: Scorer
    masker: Masker
    volumes: VolumeModel | None = None  # if its hits in z-stacks are volumes

    @property
    def calibration(self) -> Calibration:
        return self.volumes.whole.calibration if self.volumes else self.scorer.calibration

    def hit_of(self, candidate: AnyCandidate) -> Hit:
        """Return a candidate as a hit, with the whole of its mask."""
        explain = partial(self._explain, candidate.tile, candidate.target)
        if isinstance(candidate, VolumeCandidate):
            explain = partial(explain, candidate.terms)
            draw, stack = candidate.volume.draw, self._stack_of(candidate.image)
        else:
            explain = partial(explain, self.volumes.flat_terms if self.volumes else None)
            draw, stack = partial(self.masker.mask, candidate), None
        return Hit(
            candidate.tile,
            self.model.query.name,
            candidate.cost,
            self.calibration.probability(candidate.cost),
            explain,
            draw,
            stack=stack,
        )

    def marked_hit(self, mark: Mark, placer: Placer, *, is_example: bool = False) -> Hit:
        """Return a mask of the user's as a hit, at the distance of the nodes that fit it best."""
        tile, target = placer.target(mark, self.model.query)
        target = self.scorer.best_fit(tile.table, target, tile.working_image_shape)
        cost = self.scorer.cost(tile.table, target, tile.working_image_shape)
        terms = self.volumes.terms_of_mark(mark, cost) if self.volumes else {}
        return Hit(
            tile,
            self.model.query.name,
            cost + sum(terms.values()),
            1.0,
            partial(self._explain, tile, target, terms),
            lambda: mark.mask,
            grade=0.0 if is_example else mark.grade,
            is_example=is_example,
            stack=self._stack_of(mark.image) if mark.is_volume else None,
        )

    def _explain(
        self, tile: IndexedTile, target: Target, further: Mapping[str, float] | None = None
    ) -> tuple[RegionMatch, ...]:
        """Return the regions' matches. Those that are present share the `further` terms."""
        matches = self.scorer.explain(tile.table, target, tile.working_image_shape)
        if not further:
            return matches
        count = sum(not match.missing for match in matches)
        shares = {name: value / count for name, value in further.items()}
        return tuple(m if m.missing else replace(m, terms={**m.terms, **shares}) for m in matches)

    def _stack_of(self, image: ImageKey) -> Stack | None:
        """Return an image's stack, with the z spacing that the user has given, if any."""
        stack, spacing = self.model.catalogue.index.stacks.of(image), self.model.settings.z_spacing
        return replace(stack, z_spacing=spacing) if stack and spacing else stack
