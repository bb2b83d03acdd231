"""The pixels that one image has given out to hits."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.hits import Details, Hit
from napari_bpt_retrieval.engine.search.masking.segmenters import Masker
from napari_bpt_retrieval.engine.search.overlap import Neighbours
from napari_bpt_retrieval.engine.search.retrieval.retriever import Candidate
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionMatch


class Claims:
    """The hits of classes that compete in one image.

    Nodes of one tree never overlap. So while all the hits are such, they need not be compared,
    and a count does not have to draw them.
    """

    def __init__(self) -> None:
        self.count = 0
        self._waiting: list[tuple[Hit, IndexedTile | None]] = []
        self._filed = Neighbours[IndexedTile | None]()
        self._batch: _Batch | None = None

    def has_only(self, tree: Hashable) -> bool:
        """Whether all the hits so far are nodes of one tree, which None is not."""
        if self._batch is None:
            return tree is not None and not self.count
        return self._batch.tree == tree and len(self._batch) == self.count and self._batch.is_open

    def add_node(self, hit: Hit, candidate: Candidate, tree: Hashable, masker: Masker) -> None:
        """File a hit for which `has_only` holds."""
        self._batch = self._batch or _Batch(tree, masker)
        hit.change_details(partial(self._batch.add, candidate))
        self.add(hit)

    def add(self, hit: Hit, tile: IndexedTile | None = None) -> None:
        """File a hit. It is only drawn if a later one has to be compared with it."""
        self._waiting.append((hit, tile))
        self.count += 1

    def near(self, mask: Mask, apart_from: IndexedTile | None = None) -> list[Mask]:
        """Return the masks that may touch this one, but for those of one tile."""
        while self._waiting:
            hit, tile = self._waiting.pop()
            self._filed.add(hit.drawn, tile)
        near = self._filed.near(mask)
        return [other for other, tile in near.items() if tile is None or tile != apart_from]


class _Batch:
    """Hits that are all drawn as soon as one is, while their image is unpacked."""

    def __init__(self, tree: Hashable, masker: Masker) -> None:
        self.tree, self._masker, self._lock = tree, masker, threading.Lock()
        self._candidates, self._masks = list[Candidate](), list[Mask]()

    def __len__(self) -> int:
        return len(self._candidates)

    @property
    def is_open(self) -> bool:
        """Whether a further hit may join. A margin that has been drawn could lie over its node."""
        return not (self._masks and self._masker.learned_margins)

    def add(self, candidate: Candidate, details: Details) -> Details:
        self._candidates.append(candidate)
        return _InBatch(self, details, len(self._candidates) - 1)

    def mask(self, place: int) -> Mask:
        with self._lock:
            if place >= len(self._masks):
                masks = list(map(self._masker.mask, self._candidates[len(self._masks) :]))
                self._masks += self._part_margins(masks) if self._masker.learned_margins else masks
        return self._masks[place]

    def _part_margins(self, masks: Sequence[Mask]) -> Iterator[Mask]:
        """Each hit keeps its own node. Where two margins meet, the better hit has them."""
        taken = Neighbours[int]()
        for place, candidate in enumerate(self._candidates):
            taken.add(self._masker.seed(candidate), place)
        for place, mask in enumerate(masks):
            others = [other for other, owner in taken.near(mask).items() if owner != place]
            taken.add(mask := self._masker.trim(mask, others), place)
            yield mask


class _InBatch(NamedTuple):
    batch: _Batch
    own: Details
    place: int

    def explain(self) -> Sequence[RegionMatch]:
        return self.own.explain()

    def draw(self) -> Mask:
        return self.batch.mask(self.place)
