"""The stage between retrieving and selecting: flat candidates in, whole objects out."""

import heapq
import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import check_stop
from napari_bpt_retrieval.engine.index.stacks import ImageKey, Stack, Stacks
from napari_bpt_retrieval.engine.mask import Box, Mask, intersection
from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.retrieval.retriever import Candidate, Candidates
from napari_bpt_retrieval.engine.search.scoring.scorer import Target
from napari_bpt_retrieval.engine.search.volumes.grower import Volume
from napari_bpt_retrieval.engine.search.volumes.model import VolumeModel

_SAME_SECTION = 0.5  # IoU
_LOOKAHEAD = 300  # volumes that may wait for their turn, and one more for each that has had it
_MOST_UNLIKELY = 150  # seeds that are grown beyond the suggested cut-off, or as many as within it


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
    is_given_out: bool = False
    sections: dict[int, Mask] = field(default_factory=dict)  # those that have been asked for


class JoinedCandidates:
    """Yields candidates in order of cost. Those in a stack are grown into volumes first.

    A volume costs no less than its seed. So once the seeds have passed a volume's cost, nothing
    that is grown later can come before it. If too many volumes would have to be grown to be sure of
    that, the best so far goes out, and the order is not proven. And where no cut-off ends the
    list, growing ends soon after the seeds have become unlikely: the rest is background.
    """

    def __init__(
        self,
        seeds: Candidates,
        stacks: Stacks,
        model: VolumeModel,
        cutoff: float,
        stop: threading.Event | None,
    ) -> None:
        self._seeds, self._stacks, self._model = seeds, stacks, model
        self._cutoff, self._stop = cutoff, stop
        self._by_slice: defaultdict[tuple[Stack, int], list[_Grown]]
        self._by_slice = defaultdict(list)
        self._closed: set[ImageKey] = set()
        self._is_in_order, self._n_likely, self._n_unlikely = True, 0, 0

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
        for number, seed in enumerate(itertools.chain(self._seeds_worth_growing(), [None])):
            reached = seed.cost if seed else math.inf
            while waiting and (waiting[0][0] <= reached or room < 0):
                *_, candidate, grown = heapq.heappop(waiting)
                self._is_in_order &= candidate.cost <= reached
                if grown:
                    grown.is_given_out, room = True, room + 2
                if candidate.image not in self._closed:
                    yield candidate
            check_stop(self._stop)
            if seed and (found := self._joined(seed)) and found[0].cost <= self._cutoff:
                heapq.heappush(waiting, (found[0].cost, number, *found))
                room -= found[1] is not None

    def _joined(self, seed: Candidate) -> tuple[AnyCandidate, _Grown | None] | None:
        stack = self._stacks.of(seed.image)
        if self._stacks.whole(seed.image) in self._closed:
            return None
        # A changed file cannot be read. The selection passes over its seed, and reports it.
        if stack is None or not seed.tile.catalogue.index.is_current(seed.tile.record):
            return seed._replace(cost=seed.cost + self._model.whole.flat_baseline), None
        return self._grow(seed, stack)

    def _seeds_worth_growing(self) -> Iterator[Candidate]:
        for seed in self._seeds:
            is_wanted = self._n_unlikely < max(_MOST_UNLIKELY, self._n_likely)
            if is_wanted or not self._stacks.of(seed.image):
                yield seed
            elif not self._stacks.leave_planes:
                return

    def _grow(self, seed: Candidate, stack: Stack) -> tuple[VolumeCandidate, _Grown] | None:
        """Grow a seed, unless it is a section of a volume that is known already."""
        z, section = seed.tile.record.plane[stack.z_axis], self._model.masker.seed(seed)
        for grown in self._by_slice[stack, z]:
            if not intersection(grown.window, section.box):
                continue
            other = grown.sections[z] = grown.sections.get(z) or grown.volume.section(z)
            shared = section.overlap(other)
            if shared >= _SAME_SECTION * (section.area + other.area - shared) or (
                grown.is_given_out and 2 * shared >= section.area
            ):
                return None
        if seed.cost <= self._model.whole.calibration.cutoff:
            self._n_likely += 1
        elif math.isinf(self._cutoff):
            self._n_unlikely += 1
        volume = self._model.grown(stack, z, section)
        front, top, left, back, bottom, right = volume.box
        grown = _Grown(volume, (top, left, bottom, right))
        for at in range(front, back):
            self._by_slice[stack, at].append(grown)
        terms = self._model.terms(stack, volume, seed.cost)
        cost = seed.cost + sum(terms.values())
        return VolumeCandidate(cost, seed.tile, seed.target, stack, volume, terms), grown
