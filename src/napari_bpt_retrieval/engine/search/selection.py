"""The last stage: from candidates to hits. This is the one place where marks meet hits."""

import heapq
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from napari_bpt_retrieval.engine.arrays import Longs
from napari_bpt_retrieval.engine.errors import TooManyHitsError, check_stop
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.catalogue import ImageKey, IndexedTile
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.claims import Claims
from napari_bpt_retrieval.engine.search.classes import FittedClass
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.overlap import Neighbours, OverlapRule
from napari_bpt_retrieval.engine.search.placing import Placer
from napari_bpt_retrieval.engine.search.request import MOST_HITS
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds, Candidate, Candidates
from napari_bpt_retrieval.engine.search.volumes.checked import drop_checked_sections
from napari_bpt_retrieval.engine.search.volumes.joining import AnyCandidate, JoinedCandidates


class Selection:
    """Hands out each image's pixels: to checks, to marks, and then to candidates, best first."""

    def __init__(
        self,
        classes: Mapping[str, FittedClass],
        placer: Placer,
        rule: OverlapRule,
        checks: Checks,
        within: frozenset[ImageKey] | None = None,
    ) -> None:
        self._checks = checks
        self._classes, self._rule, self._within = classes, rule, within
        self._placer = placer.renew()
        self._claims: defaultdict[tuple[ImageKey, str | None], Claims] = defaultdict(Claims)
        self._counts = Counter[ImageKey]()
        self._marks: list[Mark] = []
        self._verdicts: defaultdict[ImageKey, Neighbours[Mark]] = defaultdict(Neighbours)
        self._stale: set[str] = set()
        self._per_image: int | None = None

    @property
    def stale_files(self) -> tuple[str, ...]:
        """The files whose candidates were passed over, because they have changed."""
        return tuple(sorted(self._stale))

    def pin(
        self,
        checked: Sequence[Mark],
        marks: Iterable[Mark],
        examples: Iterable[Mark],
        top: int | None,
        per_image: int | None,
    ) -> list[Hit]:
        """Return the checked and the accepted objects, and then the examples with no verdict."""
        self._per_image = per_image
        marks, hits = self._keep_placed(marks), list[Hit]()
        for mark in marks:
            self._file(mark)
        checked = [mark for mark in checked if self._within is None or mark.image in self._within]
        for name, fitted in self._classes.items():
            hits += fitted.hits_of_checks(
                [m for m in checked if m.class_name == name], self._placer
            )
        for hit in hits:
            self._claim(hit)
        # Where two masks of the user's share some pixels, the one that was drawn keeps them.
        for hit in self.accepted(sorted(marks, key=lambda mark: not mark.is_drawn)):
            hits += self._claim_free_pixels(hit)
        hits.sort(key=lambda hit: (-hit.grade, hit.distance))
        for example in self._keep_placed(examples):
            is_wanted = (top is None or len(hits) < top) and self._has_room(example)
            if is_wanted and not self._is_overruled(example, example.mask):
                fitted = self._classes[example.class_name or ""]
                hits += self._claim_free_pixels(
                    *fitted.hits_of_marks([example], self._placer, is_example=True)
                )
                self._file(example)
        return hits

    def accepted(self, marks: Iterable[Mark]) -> list[Hit]:
        """Return the accepted ones among `marks` as hits that carry the marks' own masks."""
        first, marks = next(iter(self._classes)), self._keep_placed(marks)
        hits: dict[Mark, Hit] = {}
        for name, fitted in self._classes.items():
            own = [mark for mark in marks if mark.grade > 0 and (mark.class_name or first) == name]
            hits.update(zip(own, fitted.hits_of_marks(own, self._placer), strict=True))
        return [hits[mark] for mark in marks if mark in hits]

    def bounds(self, name: str, cutoff: float, room: int | None) -> Bounds:
        """Return what the retriever need not offer for a class, given the pinned hits and marks."""
        query = self._classes[name].model.query
        # Where hits may overlap, a rejected one still stands in the way of its repeats.
        layer_of = self._rule.layer_of
        marks = (
            mark
            for mark in self._marks
            if (
                layer_of(mark.class_name) == layer_of(name)
                if mark.grade > 0
                else self._rule.exclusive
            )
        )
        excluded = self._placer.list_excluded_nodes(marks, query, self._rule.near_copy)
        for tile, nodes in self._checked_nodes(name):
            excluded[tile] = [np.concatenate([nodes, *excluded.get(tile, ())])]
        return Bounds(cutoff, room, self._per_image, self._within, excluded, self._rule.exclusive)

    def select(
        self,
        candidates: Mapping[str, Candidates | JoinedCandidates],
        room: int | None,
        stop: threading.Event | None,
    ) -> list[Hit]:
        """Return up to `room` hits, nearest first. Classes compete by probability."""

        def offers(name: str) -> Iterator[tuple[AnyCandidate, Hit]]:
            return ((each, self._classes[name].hit_of(each)) for each in candidates[name])

        stream: Iterable[tuple[AnyCandidate, Hit]]
        stream = heapq.merge(*map(offers, candidates), key=lambda offer: -offer[1].probability)
        if room is None and self._per_image is None:  # so that each leaf map is unpacked once
            stream = sorted(itertools.islice(stream, 3 * MOST_HITS), key=lambda o: o[1].image)
        hits: list[Hit] = []
        for candidate, offer in stream if room is None or room > 0 else ():
            check_stop(stop)
            if hit := self.admit(candidate, offer):
                hits.append(hit)
            if len(hits) > MOST_HITS:
                raise TooManyHitsError(
                    f"There are more than {MOST_HITS:,} hits. Lower top or the cut-off."
                )
            if len(hits) == room:
                break
            if offer.image[0] in self._stale or not self._has_room(offer):
                for each in candidates.values():
                    each.close(offer.image)
        return sorted(hits, key=lambda hit: (hit.distance, hit.image))

    def admit(self, candidate: AnyCandidate, hit: Hit) -> Hit | None:
        """Give a candidate's hit the pixels that are still free; None if it is no new object."""
        tile, claims, rule = candidate.tile, self._claims_for(hit), self._rule
        if not self._placer.is_current(tile):
            self._stale.add(hit.image[0])
            return None
        if not self._has_room(hit):
            return None
        masker, tree = self._classes[hit.class_name].masker, None
        if rule.exclusive and isinstance(candidate, Candidate):
            number = masker.tree_of(candidate)
            tree = None if number is None else (tile.segment, tile.item, hit.class_name, number)
        is_apart = claims.has_only(tree)
        if claims.count and not is_apart:
            own = None if rule.exclusive or hit.is_volume else tile
            seed = masker.seed(candidate) if isinstance(candidate, Candidate) else hit.drawn
            near = claims.near(seed, own)
            if rule.repeats(seed, near):
                return None
            if hit.drawn is not seed:
                near = claims.near(hit.drawn, own)
            if near:
                trim = Mask.without if hit.is_volume else masker.trim
                hit = hit.with_mask(trim(hit.drawn, near))
            if not hit.drawn.area:
                return None
        if hit.image in self._verdicts and self._is_overruled(hit, hit.drawn, only_rejected=True):
            return None
        if not (unchecked := self._without_checked(hit)):
            return None
        if is_apart and isinstance(candidate, Candidate):
            claims.add_node(unchecked, candidate, tree, masker)
        else:
            claims.add(unchecked, tile)
        self._counts[hit.image] += 1
        return unchecked

    def apply_verdicts(
        self, hits: Iterable[Hit], marks: Iterable[Mark], keep_rejected: bool
    ) -> list[Hit]:
        """Apply verdicts to a list of hits, without a new search.

        An accepted mask takes the place of the hit that it overrules, or comes first if it has no
        such place. With `keep_rejected`, a hit that was itself rejected stays in the list.
        """
        by_key = {mark.key: mark for mark in marks if not self._is_in_check(mark)}
        by_image: defaultdict[ImageKey, list[Mark]] = defaultdict(list)
        for mark in by_key.values():
            by_image[mark.image].append(mark)
        hits = list(hits)
        # A key needs the hit's pixels, so only hits in marked images are asked for theirs.
        listed = {hit.key for hit in hits if hit.image in by_image}
        unlisted, merged = {key: by_key[key] for key in by_key if key not in listed}, list[Hit]()
        for hit in hits:
            rivals = [mark for mark in by_image.get(hit.image, ()) if mark.key not in listed]
            if hit.is_checked:
                merged.append(hit)
            elif hit.image in by_image and (own := by_key.get(hit.key)):
                merged += [hit.with_verdict(own)] if own.grade > 0 else [hit] * keep_rejected
            elif twins := [
                mark for mark in rivals if self._rule.overrules(mark, hit.drawn, hit.class_name)
            ]:
                merged += self.accepted(mark for mark in twins if unlisted.pop(mark.key, None))
            else:
                merged.append(hit)
        return self.accepted(unlisted.values()) + merged

    def _claim_free_pixels(self, hit: Hit) -> list[Hit]:
        """Give a mask of the user's the pixels that are still free, unless a check overrules it."""
        near = self._claims_for(hit).near(hit.drawn) if self._rule.exclusive else []
        if any(self._rule.repeats(hit.drawn, [other]) for other in near):
            return []
        hit = hit.without(near)
        if not (hit.drawn.area and (unchecked := self._without_checked(hit))):
            return []
        self._claim(unchecked)
        return [unchecked]

    def _claims_for(self, hit: Hit) -> Claims:
        return self._claims[hit.image, self._rule.layer_of(hit.class_name)]

    def _claim(self, hit: Hit) -> None:
        self._claims_for(hit).add(hit)
        self._counts[hit.image] += 1

    def _without_checked(self, hit: Hit) -> Hit | None:
        """Return what no check has settled of a hit."""
        if not self._checks or not (hit.stack or self._checks.of(hit.image)):
            return hit
        if hit.stack:
            rest = drop_checked_sections(hit.drawn, hit.stack, self._checks, hit.class_name)
            return hit.with_mask(rest) if rest else None
        is_settled = self._checks.settle(hit.image, hit.drawn, hit.class_name)
        return None if is_settled else hit

    def _is_in_check(self, mark: Mark) -> bool:
        return not mark.is_volume and self._checks.settle(mark.image, mark.mask, mark.class_name)

    def _checked_nodes(self, name: str) -> Iterator[tuple[IndexedTile, Longs]]:
        """Yield the nodes in checked frames, which need not be offered as whole flat objects."""
        model = self._classes[name].model
        for check in self._checks.all if len(model.query.parts) == 1 else ():
            for tile in (
                model.catalogue.tiles_of(*check.frame.image) if name in check.objects else ()
            ):
                own = tile.table.item_nodes(tile.item)
                centres = tile.grid.full_size(tile.table.geometry[own, :2])
                inside = ((centres >= check.box[:2]) & (centres < check.box[2:])).all(axis=1)
                yield tile, np.flatnonzero(inside) + own.start

    def _file(self, mark: Mark) -> None:
        self._marks.append(mark)
        self._verdicts[mark.image].add(mark.mask, mark)

    def _is_overruled(self, thing: Hit | Mark, mask: Mask, *, only_rejected: bool = False) -> bool:
        near = self._verdicts[thing.image].near(mask).values()
        return any(
            self._rule.overrules(m, mask, thing.class_name)
            for m in near
            if m.grade < 0 or not only_rejected
        )

    def _keep_placed(self, marks: Iterable[Mark]) -> list[Mark]:
        return [
            mark
            for mark in marks
            if (self._within is None or mark.image in self._within)
            and self._placer.tile_under(mark)
        ]

    def _has_room(self, thing: Hit | Mark) -> bool:
        return self._per_image is None or self._counts[thing.image] < self._per_image
