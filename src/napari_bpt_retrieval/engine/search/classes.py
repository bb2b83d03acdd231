"""One class of a search, once it has been fitted."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from napari_bpt_retrieval.engine.descriptors.surroundings import Surroundings
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.catalogue import ImageKey, IndexedTile
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.learning.learner import Fit
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.segmenters import Masker
from napari_bpt_retrieval.engine.search.placing import Placer
from napari_bpt_retrieval.engine.search.retrieval.retriever import Candidate
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scorer import (
    RELATION_TERM,
    RegionMatch,
    Scorer,
    Target,
)
from napari_bpt_retrieval.engine.search.settings import SearchSettings
from napari_bpt_retrieval.engine.search.volumes.joining import AnyCandidate, VolumeCandidate
from napari_bpt_retrieval.engine.search.volumes.segmenter import VolumeSegmenter

_Place = tuple[int, int]  # a tile's segment and item


@dataclass(frozen=True, eq=False)
class FittedClass:
    """What scores and outlines the objects of one class, and makes hits of them."""

    from_marks: Fit  # before it learned from the checks; frames are drawn by this
    scorer: Scorer
    masker: Masker
    volumes: VolumeSegmenter | None = None  # if its hits in z-stacks are volumes
    # A tile's hits are explained together, which takes little longer than for one of them.
    _unexplained: dict[_Place, set[Target]] = field(default_factory=dict, init=False, repr=False)
    _explained: dict[tuple[_Place, Target], tuple[RegionMatch, ...]] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def model(self) -> CostModel:
        """Its cost at the settings in force."""
        return self.from_marks.model

    @property
    def calibration(self) -> Calibration:
        return self.scorer.calibration

    @property
    def settings(self) -> SearchSettings:
        """The settings in force, with the widest margin that checks have taught."""
        if not (margins := self.masker.learned_margins):
            return self.model.settings
        step = self.model.query.first_pieces[0].view.grid.step.mean()
        return replace(self.model.settings, margin=round(float(max(margins.values()) * step), 1))

    def seed_cutoff(self, cutoff: float) -> float:
        """Return the cost up to which a flat candidate can give a hit within a cut-off."""
        allowance = self.scorer.whole.allowance if self.scorer.whole else 0
        return cutoff + max(allowance, 0) / self.calibration.steepness

    def hit_of(self, candidate: AnyCandidate) -> Hit:
        """Return a candidate as a hit, with the whole of its mask."""
        stack = self._stack_of(candidate.image) if isinstance(candidate, VolumeCandidate) else None
        name, probability = self.model.query.name, self.calibration.probability(candidate.cost)
        details, tile = _FoundDetails(self, candidate), candidate.tile
        self._unexplained.setdefault((tile.segment, tile.item), set()).add(candidate.target)
        return Hit(candidate.tile, name, candidate.cost, probability, details, stack=stack)

    def hits_of_marks(
        self, marks: Sequence[Mark], placer: Placer, *, is_example: bool = False
    ) -> list[Hit]:
        """Return masks of the user's as hits, at the distances of the nodes that fit them best."""
        batches, hits = defaultdict(list), {}
        for mark in marks:
            tile, target = placer.target(mark, self.model.query)
            target = self.scorer.best_fit(tile.table, target, tile.working_image_shape)
            # Only a layout's cost depends on its tile, and each batch takes milliseconds.
            batches[tile if len(target.nodes) > 1 else tile.table].append((mark, tile, target))
        for batch in batches.values():
            _, tiles, targets = zip(*batch, strict=True)
            costs = self.scorer.costs(tiles[0].table, targets, tiles[0].working_image_shape)
            for (mark, tile, target), cost in zip(batch, costs, strict=True):
                hits[mark] = self._hit_of_mark(mark, Candidate(cost, tile, target), is_example)
        return [hits[mark] for mark in marks]

    def hits_of_checks(self, marks: Sequence[Mark], placer: Placer) -> list[Hit]:
        """Return checked objects as hits. One on transparent pixels has no nodes, and no terms."""
        hits = self.hits_of_marks([mark for mark in marks if placer.tile_under(mark)], placer)
        catalogue = self.model.catalogue
        for mark in (mark for mark in marks if not placer.tile_under(mark)):
            tile = catalogue.tiles_of(*catalogue.index.stacks.planes(mark.image)[0])[0]
            if placer.is_current(tile):
                stack = self._stack_of(mark.image) if mark.is_volume else None
                name, details = self.model.query.name, _MarkDetails(tuple, mark)
                hits.append(Hit(tile, name, 0.0, 1.0, details, grade=1.0, stack=stack))
        return [hit.as_checked() for hit in hits]

    def _hit_of_mark(self, mark: Mark, nodes: Candidate, is_example: bool) -> Hit:
        cost, tile, target = nodes
        terms = (
            self.scorer.volume_terms(self.volumes.measures_of(mark), cost) if self.volumes else {}
        )
        return Hit(
            tile,
            self.model.query.name,
            cost + sum(terms.values()),
            1.0,
            _MarkDetails(partial(self.explain, tile, target, terms), mark),
            grade=0.0 if is_example else mark.grade,
            is_example=is_example,
            stack=self._stack_of(mark.image) if mark.is_volume else None,
        )

    def explain(
        self, tile: IndexedTile, target: Target, further: Mapping[str, float] | None = None
    ) -> tuple[RegionMatch, ...]:
        """Return the regions' matches. Those that are present share the `further` terms."""
        place = tile.segment, tile.item
        if (matches := self._explained.get((place, target))) is None:
            targets = [target, *self._unexplained.pop(place, ())]
            found = self.scorer.explain(tile.table, targets, tile.working_image_shape)
            self._explained.update(zip([(place, t) for t in targets], found, strict=True))
            matches = found[0]
        if outer := self.model.query.outer:  # the outer part is what surrounds the core's node
            terms = dict(matches[0].terms)
            around = {n: terms.pop(n) for n in (Surroundings.name, RELATION_TERM) if n in terms}
            both = (
                replace(matches[0], terms=terms),
                RegionMatch(outer.label, matches[0].node, around),
            )
            matches = tuple(sorted(both, key=lambda match: match.label))
        if not further:
            return matches
        count = sum(not match.missing for match in matches)
        shares = {name: value / count for name, value in further.items()}
        return tuple(m if m.missing else replace(m, terms={**m.terms, **shares}) for m in matches)

    def _stack_of(self, image: ImageKey) -> Stack | None:
        """Return an image's stack, with the z spacing that the user has given, if any."""
        stack, spacing = self.model.catalogue.index.stacks.of(image), self.model.settings.z_spacing
        return replace(stack, z_spacing=spacing) if stack and spacing else stack


class _FoundDetails(NamedTuple):
    fitted: FittedClass
    candidate: AnyCandidate

    def explain(self) -> Sequence[RegionMatch]:
        found = self.candidate
        terms = found.terms if isinstance(found, VolumeCandidate) else None
        return self.fitted.explain(found.tile, found.target, terms)

    def draw(self) -> Mask:
        if isinstance(self.candidate, VolumeCandidate):
            return self.candidate.volume.draw()
        return self.fitted.masker.mask(self.candidate)


class _MarkDetails(NamedTuple):
    explain: Callable[[], Sequence[RegionMatch]]
    mark: Mark

    def draw(self) -> Mask:
        return self.mark.mask
