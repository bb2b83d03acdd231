"""The stage between retrieving and selecting: flat candidates in, whole objects out."""

import hashlib
import heapq
import itertools
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index.stacks import ImageKey, Stack, Stacks
from napari_bpt_retrieval.engine.mask import Box, Mask, intersection
from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds, Candidate, Candidates
from napari_bpt_retrieval.engine.search.scoring.scorer import Target
from napari_bpt_retrieval.engine.search.volumes.grower import Volume
from napari_bpt_retrieval.engine.search.volumes.segmenter import VolumeSegmenter

_SAME_SECTION = 0.5  # IoU
_PLACE = 8  # sizes of the example: the side of the places from which a sample is drawn
_LOOKAHEAD = 100  # volumes that may wait for their turn, and one more for each that has had it
_MOST_MISSES = 25  # in a row, after which a stack is finished


class VolumeCandidate(NamedTuple):
    """A flat candidate that has been grown, and what the whole volume costs."""

    cost: float
    tile: IndexedTile
    target: Target
    stack: Stack
    volume: Volume
    terms: dict[str, float]  # what it costs beyond its seed

    @property
    def image(self) -> ImageKey:
        return self.stack.image


AnyCandidate = Candidate | VolumeCandidate


@dataclass(eq=False)
class _Grown:
    volume: Volume
    window: Box
    is_counted: bool
    sections: dict[int, Mask] = field(default_factory=dict)  # those that have been asked for


class JoinedCandidates:
    """Yields candidates in order of cost. Those in a stack are grown into volumes first.

    A seed's cost bounds that of its volume. So once that bound has passed a volume's cost, nothing
    that is grown later can come before it. If too many volumes would have to be grown to be sure of
    that, the best so far goes out, and the order is not proven. A stack is finished once its
    seeds are past the cut-off and have long given no volume within it: the rest is background.
    """

    def __init__(
        self,
        seeds: Candidates,
        stacks: Stacks,
        model: VolumeSegmenter,
        bounds: Bounds,
        stop: threading.Event | None,
    ) -> None:
        self._seeds, self._stacks, self._model = seeds, stacks, model
        self._cutoff, self._share, self._stop = bounds.cutoff, bounds.share_of_stacks, stop
        self._by_slice: defaultdict[tuple[Stack, int], list[_Grown]]
        self._by_slice = defaultdict(list)
        self._closed: set[ImageKey] = set()
        self._is_in_order, self._misses = True, Counter[Stack]()

    @property
    def proven(self) -> bool:
        return self._seeds.proven and self._is_in_order

    def close(self, image: ImageKey) -> None:
        """Offer nothing more from an image."""
        self._closed.add(image)
        for plane in self._stacks.planes(image):
            self._seeds.close(plane)

    def __iter__(self) -> Iterator[AnyCandidate]:
        waiting: list[tuple[float, int, AnyCandidate, _Grown | None]] = []
        room = _LOOKAHEAD if math.isinf(self._cutoff) else math.inf  # a count is exact
        for number, seed in enumerate(itertools.chain(self._seeds, [None])):
            reached = min(seed.cost, self._least_cost(seed)) if seed else math.inf
            while waiting and (waiting[0][0] <= reached or room < 0):
                *_, candidate, grown = heapq.heappop(waiting)
                self._is_in_order &= candidate.cost <= reached
                if grown:
                    grown.is_counted, room = True, room + 2
                if candidate.image not in self._closed:
                    yield candidate
            check_stop(self._stop)
            if seed and (found := self._join(seed)) and found[0].cost <= self._cutoff:
                heapq.heappush(waiting, (found[0].cost, number, *found))
                room -= found[1] is not None

    def _join(self, seed: Candidate) -> tuple[AnyCandidate, _Grown | None] | None:
        stack = self._stacks.of(seed.image)
        if self._stacks.whole(seed.image) in self._closed:
            return None
        # A changed file cannot be read. The selection passes over its seed, and reports it.
        if stack is None or not seed.tile.catalogue.index.is_current(seed.tile.record):
            return seed, None
        return self._grow(seed, stack) if self._is_sampled(seed, stack) else None

    def _least_cost(self, seed: Candidate) -> float:
        scorer = self._model.scorer
        return scorer.whole.least_cost(seed.cost, scorer.calibration) if scorer.whole else seed.cost

    def _is_sampled(self, seed: Candidate, stack: Stack) -> bool:
        """A place runs through all the slices, so that an object's seeds still compete."""
        if self._share >= 1:
            return True
        middle = seed.tile.table.geometry[seed.target.nodes[seed.target.reference], :2]
        side = _PLACE * self._model.model.regions[0].pieces[0].exemplar.geometry[2]
        place = stack.image, seed.tile.record.window, (middle // side).tolist()
        digest = hashlib.blake2b(repr(place).encode(), digest_size=4).digest()
        return int.from_bytes(digest) < self._share * 2**32

    def _grow(self, seed: Candidate, stack: Stack) -> tuple[VolumeCandidate, _Grown] | None:
        """Grow a seed, unless it is a section of a volume that is known already."""
        z, section = seed.tile.record.plane[stack.z_axis], self._model.masker.seed(seed)
        for grown in self._by_slice[stack, z]:
            if not intersection(grown.window, section.box):
                continue
            other = grown.sections[z] = grown.sections.get(z) or grown.volume.section(z)
            shared = section.overlap(other)
            if shared >= _SAME_SECTION * (section.area + other.area - shared) or (
                grown.is_counted and 2 * shared >= section.area
            ):
                return None
        if not (volume := self._model.volume(seed, stack, section)):
            return None
        terms = self._model.scorer.volume_terms(volume.measures, seed.cost)
        cost, suggested = seed.cost + sum(terms.values()), self._model.scorer.calibration.cutoff
        wanted = suggested if math.isinf(self._cutoff) else max(self._cutoff, suggested)
        self._misses[stack] = (self._misses[stack] + 1) * (min(cost, seed.cost) > wanted)
        for plane in stack.slices if self._misses[stack] == _MOST_MISSES else ():
            self._seeds.close(plane)
        front, top, left, back, bottom, right = volume.box
        grown = _Grown(volume, (top, left, bottom, right), cost <= suggested)
        for at in range(front, back):
            self._by_slice[stack, at].append(grown)
        return VolumeCandidate(cost, seed.tile, seed.target, stack, volume, terms), grown
