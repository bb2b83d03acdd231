"""The last stage: from candidates to hits. This is the one place where marks meet hits."""

import heapq
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from napari_bpt_retrieval.engine.errors import TooManyHitsError, check_stop
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.search.catalogue import ImageKey, IndexedTile
from napari_bpt_retrieval.engine.search.classes import FittedClass
from napari_bpt_retrieval.engine.search.hits import Hit
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.placing import Placer
from napari_bpt_retrieval.engine.search.request import MOST_HITS
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds, Candidate, Candidates
from napari_bpt_retrieval.engine.search.volumes.joining import AnyCandidate, JoinedCandidates

_SQUARE = 64  # pixels; masks are filed by the squares that they touch


@dataclass(frozen=True)
class OverlapRule:
    """When two masks in one image are the same object."""

    exclusive: bool = True  # whether the hits of one tile may share no pixel
    near_copy: float = 0.5  # the IoU from which a mask is a rejected one again

    def repeats(self, mask: Mask, earlier: Sequence[Mask]) -> bool:
        """Whether masks that come first hold half of this one, or it holds half of one of them."""
        shared = [mask.overlap(other) for other in earlier]
        holds = (2 * count > other.area for count, other in zip(shared, earlier, strict=True))
        return 2 * sum(shared) >= mask.area or any(holds)

    def overrules(self, mark: Mark, mask: Mask) -> bool:
        """Whether a verdict is about the object that `mask` shows."""
        if mark.grade > 0:
            return self.repeats(mask, [mark.mask])
        return mask.iou(mark.mask) >= self.near_copy


class _Claims:
    """The hits that one image has given out."""

    def __init__(self) -> None:
        self.count = 0
        self._waiting: list[tuple[Hit, IndexedTile | None]] = []
        self._by_square: defaultdict[tuple[int, ...], list[tuple[Mask, IndexedTile | None]]]
        self._by_square = defaultdict(list)

    def add(self, hit: Hit, tile: IndexedTile | None = None) -> None:
        """File a hit. It is only drawn if a later one has to be compared with it."""
        self._waiting.append((hit, tile))
        self.count += 1

    def near(self, mask: Mask, apart_from: IndexedTile | None = None) -> list[Mask]:
        """Return the masks that may touch this one, but for those of one tile."""
        while self._waiting:
            hit, tile = self._waiting.pop()
            for square in _squares(hit.drawn):
                self._by_square[square].append((hit.drawn, tile))
        found = {
            other
            for square in _squares(mask)
            for other, tile in self._by_square.get(square, ())
            if intersection(mask.box, other.box) and (tile is None or tile != apart_from)
        }
        return list(found)


def _squares(mask: Mask) -> Iterator[tuple[int, ...]]:
    ends = zip(mask.corner, mask.box[len(mask.corner) :], strict=True)
    return itertools.product(*(range(a // _SQUARE, b // _SQUARE + 1) for a, b in ends))


class Selection:
    """Hands out each image's pixels: to the user's own masks, then to candidates, best first."""

    def __init__(
        self,
        classes: Mapping[str, FittedClass],
        placer: Placer,
        rule: OverlapRule,
        within: frozenset[ImageKey] | None = None,
    ) -> None:
        self._classes, self._placer, self._rule, self._within = classes, placer, rule, within
        self._claims: defaultdict[ImageKey, _Claims] = defaultdict(_Claims)
        self._marks: defaultdict[ImageKey, list[Mark]] = defaultdict(list)
        self._is_current: dict[ImageKey, bool] = {}
        self._per_image: int | None = None

    @property
    def stale_files(self) -> tuple[str, ...]:
        """The files whose candidates were passed over, because they have changed."""
        return tuple(sorted({image[0] for image, ok in self._is_current.items() if not ok}))

    def pin(
        self,
        marks: Iterable[Mark],
        examples: Iterable[Mark],
        top: int | None,
        per_image: int | None,
    ) -> list[Hit]:
        """Return the accepted marks as hits, and then the examples that have no verdict."""
        self._per_image = per_image
        marks = self._placed(marks)
        hits = sorted(self.accepted(marks), key=lambda hit: (-hit.grade, hit.distance))
        for mark in marks:
            self._marks[mark.image].append(mark)
        for hit in hits:
            self._claims[hit.image].add(hit)
        for example in self._placed(examples):
            overruled = (self._rule.overrules(m, example.mask) for m in self._marks[example.image])
            if (top is None or len(hits) < top) and self._has_room(example) and not any(overruled):
                fitted = self._classes[example.class_name or ""]
                hits.append(fitted.marked_hit(example, self._placer, is_example=True))
                self._claims[example.image].add(hits[-1])
                self._marks[example.image].append(example)
        return hits

    def accepted(self, marks: Iterable[Mark]) -> list[Hit]:
        """Return the accepted ones among `marks` as hits that carry the marks' own masks."""
        first = next(iter(self._classes))
        return [
            fitted.marked_hit(mark, self._placer)
            for mark in self._placed(marks)
            if mark.grade > 0 and (fitted := self._classes.get(mark.class_name or first))
        ]

    def bounds(self, name: str, cutoff: float, room: int | None) -> Bounds:
        """Return what the retriever need not offer for a class, given the pinned hits and marks."""
        query = self._classes[name].model.query
        # Where hits may overlap, a rejected one still stands in the way of its repeats.
        marks = (
            mark
            for mark in itertools.chain(*self._marks.values())
            if mark.grade > 0 or self._rule.exclusive
        )
        excluded = self._placer.excluded_nodes(marks, query, self._rule.near_copy)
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
            if not (self._is_current[offer.image] and self._has_room(offer)):
                for each in candidates.values():
                    each.close(offer.image)
        return sorted(hits, key=lambda hit: (hit.distance, hit.image))

    def admit(self, candidate: AnyCandidate, hit: Hit) -> Hit | None:
        """Give a candidate's hit the pixels that are still free; None if it is no new object."""
        tile, claims, rule = candidate.tile, self._claims[hit.image], self._rule
        if hit.image not in self._is_current:
            self._is_current[hit.image] = tile.catalogue.index.is_current(tile.record)
        if not (self._is_current[hit.image] and self._has_room(hit)):
            return None
        if claims.count:
            own, seed = None, None
            if isinstance(candidate, Candidate):
                own = None if rule.exclusive else tile
                seed = self._classes[hit.class_name].masker.seed(candidate)
            seed = seed or hit.drawn
            near = claims.near(seed, own)
            if rule.repeats(seed, near):
                return None
            if hit.drawn is not seed:
                near = claims.near(hit.drawn, own)
            hit = hit.without(near) if near else hit
            if not hit.drawn.area:
                return None
        rejected = (mark for mark in self._marks.get(hit.image, ()) if mark.grade < 0)
        if any(rule.overrules(mark, hit.drawn) for mark in rejected):
            return None
        claims.add(hit, tile)
        return hit

    def reviewed(
        self, hits: Iterable[Hit], marks: Iterable[Mark], keep_rejected: bool
    ) -> list[Hit]:
        """Apply verdicts to a list of hits, without a new search.

        An accepted mask takes the place of the hit that it overrules, or comes first if it has no
        such place. With `keep_rejected`, a hit that was itself rejected stays in the list.
        """
        by_key = {mark.key: mark for mark in marks}
        by_image: defaultdict[ImageKey, list[Mark]] = defaultdict(list)
        for mark in by_key.values():
            by_image[mark.image].append(mark)
        hits = list(hits)
        # A key needs the hit's pixels, so only hits in marked images are asked for theirs.
        listed = {hit.key for hit in hits if hit.image in by_image}
        unlisted, merged = {key: by_key[key] for key in by_key if key not in listed}, list[Hit]()
        for hit in hits:
            rivals = [mark for mark in by_image.get(hit.image, ()) if mark.key not in listed]
            if hit.image in by_image and (own := by_key.get(hit.key)):
                merged += [hit.judged(own)] if own.grade > 0 else [hit] * keep_rejected
            elif twins := [mark for mark in rivals if self._rule.overrules(mark, hit.drawn)]:
                merged += self.accepted(mark for mark in twins if unlisted.pop(mark.key, None))
            else:
                merged.append(hit)
        return self.accepted(unlisted.values()) + merged

    def _placed(self, marks: Iterable[Mark]) -> list[Mark]:
        return [
            mark
            for mark in marks
            if (self._within is None or mark.image in self._within)
            and self._placer.tiles_under(mark)
        ]

    def _has_room(self, thing: Hit | Mark) -> bool:
        return self._per_image is None or self._claims[thing.image].count < self._per_image
