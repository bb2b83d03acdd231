"""The pixels that one image has given out to hits."""

import threading
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.hits import Details, Hit
from napari_bpt_retrieval.engine.search.masking.segmenters import Masker
from napari_bpt_retrieval.engine.search.overlap import Neighbours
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
        return self._batch.tree == tree and len(self._batch) == self.count

    def add_node(self, hit: Hit, tree: Hashable, masker: Masker) -> None:
        """File a hit for which `has_only` holds."""
        self._batch = self._batch or _Batch(tree, masker)
        hit.change_details(self._batch.add)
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
        self._details, self._masks = list[Details](), list[Mask]()
        self._filed = Neighbours[None]()

    def __len__(self) -> int:
        return len(self._details)

    def add(self, details: Details) -> Details:
        self._details.append(details)
        return _InBatch(self, details, len(self._details) - 1)

    def mask(self, place: int) -> Mask:
        with self._lock:
            for details in self._details[len(self._masks) :]:
                mask = details.draw()
                if self._masker.learned_margins:  # where two margins meet, the better hit has them
                    rest = self._masker.trim(mask, list(self._filed.near(mask)))
                    self._filed.add(mask := rest if rest.area else mask, None)
                self._masks.append(mask)
        return self._masks[place]


class _InBatch(NamedTuple):
    batch: _Batch
    own: Details
    place: int

    def explain(self) -> Sequence[RegionMatch]:
        return self.own.explain()

    def draw(self) -> Mask:
        return self.batch.mask(self.place)
