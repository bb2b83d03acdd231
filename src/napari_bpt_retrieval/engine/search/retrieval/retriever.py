"""A collection's candidates, cheapest first, for as long as more are asked for."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Longs
from napari_bpt_retrieval.engine.descriptors.structure import MOST_LEAVES
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey, IndexedTile
from napari_bpt_retrieval.engine.search.request import MOST_HITS
from napari_bpt_retrieval.engine.search.retrieval.scan import scan
from napari_bpt_retrieval.engine.search.retrieval.segment_scan import Scope
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer, Target

_MOST_TARGETS_PER_TILE = MOST_LEAVES  # hits that share no leaf cannot be more
_SPARE = 1.3  # candidates scanned for each hit wanted, since some repeat a better one
_DEEPER = 3  # times as many, whenever that was too few
_SPARE_BY_MARK = 3  # a mark overrules a few candidates besides the nodes that it excludes


class Candidate(NamedTuple):
    """A node for each query region, in one tile, and what they cost together."""

    cost: float
    tile: IndexedTile
    target: Target

    @property
    def image(self) -> ImageKey:
        return self.tile.image


class Bounds(NamedTuple):
    """What is wanted of a retriever."""

    cutoff: float
    top: int | None  # how many hits are wanted; only a hint at how deep to scan at first
    per_image: int | None  # likewise
    within: frozenset[ImageKey] | None
    excluded: Mapping[IndexedTile, Sequence[Longs]]  # nodes, for each query region
    disjoint: bool  # whether a tile's candidates share no leaf, or only are no repeats (6.6.7)
    one_file_in: int = 1  # above 1, only a sample of the files is searched
    share_of_stacks: float = 1.0  # below 1, volumes are sought in only a sample of the places


@dataclass(frozen=True)
class Retriever:
    """The exact search: the papers' three stages, over every node of every image."""

    def rank(
        self,
        catalogue: Catalogue,
        scorer: Scorer,
        bounds: Bounds,
        executor: Executor | None = None,
        stop: threading.Event | None = None,
    ) -> "Candidates":
        return Candidates(catalogue, scorer.with_disjoint(bounds.disjoint), bounds, executor, stop)


class Candidates:
    """Yields candidates in order of cost, and scans deeper whenever it runs out."""

    def __init__(
        self,
        catalogue: Catalogue,
        scorer: Scorer,
        bounds: Bounds,
        executor: Executor | None,
        stop: threading.Event | None,
    ) -> None:
        self.proven = True  # until an image reaches the limit on steps
        self._catalogue, self._scorer, self._bounds = catalogue, scorer, bounds
        self._executor, self._stop = executor, stop
        self._closed: set[ImageKey] = set()

    def close(self, image: ImageKey) -> None:
        """Offer nothing more from an image."""
        self._closed.add(image)

    def __iter__(self) -> Iterator[Candidate]:
        bounds, offered = self._bounds, set[tuple[int, ...]]()
        spare = 1 if bounds.per_image == 1 else _SPARE
        wanted = int(spare * min(bounds.top or MOST_HITS, MOST_HITS)) + 1
        wanted += _SPARE_BY_MARK * len(bounds.excluded)
        depth = int(np.ceil(spare * (bounds.per_image or _MOST_TARGETS_PER_TILE)))
        while True:
            scopes = self._scopes(min(depth, wanted, _MOST_TARGETS_PER_TILE))
            found, counts = self._scan(scopes, wanted), Counter[tuple[int, int]]()
            for candidate in found:
                tile = candidate.tile
                place, key = (tile.segment, tile.item), (tile.segment, *candidate.target.nodes)
                counts[place] += 1
                if tile.image not in self._closed and key not in offered:
                    offered.add(key)
                    yield candidate
                limit = scopes[tile.segment].limits.item(tile.item)
                if (
                    counts[place] == limit < _MOST_TARGETS_PER_TILE
                    and tile.image not in self._closed
                ):
                    depth *= _DEEPER  # this tile's next candidate may be the cheapest of all
                    break
            else:
                if len(found) < wanted:
                    return
            wanted *= _DEEPER

    def _scan(self, scopes: Sequence[Scope], wanted: int) -> list[Candidate]:
        catalogue, cutoff = self._catalogue, self._bounds.cutoff
        found, proven, _ = scan(
            self._scorer, scopes, catalogue.tables, wanted, cutoff, self._executor, self._stop
        )
        self.proven &= proven
        candidates = [
            Candidate(cost, catalogue.tile(segment, target.item), target)
            for cost, segment, target in found
        ]
        # Stable, so that a tile's own candidates stay in order where costs tie.
        costs = Counter(candidate.cost for candidate in candidates)
        return sorted(
            candidates,
            key=lambda c: (c.cost, costs[c.cost] > 1 and (c.tile.image, c.tile.record.window)),
        )

    def _scopes(self, depth: int) -> list[Scope]:
        catalogue, within = self._catalogue, self._bounds.within
        segments = catalogue.index.segments
        limits = [
            (segment.live & (segment.path_keys % self._bounds.one_file_in == 0))
            * np.int64(depth if within is None else 0)
            for segment in segments
        ]
        for image in (*(within or ()), *self._closed):
            for tile in catalogue.tiles_of(*image):
                limits[tile.segment][tile.item] = 0 if image in self._closed else depth
        excluded: list[defaultdict[int, list[Longs]]] = [defaultdict(list) for _ in segments]
        for tile, by_region in self._bounds.excluded.items():
            if limits[tile.segment][tile.item]:
                limits[tile.segment][tile.item] += _SPARE_BY_MARK
            for place, nodes in enumerate(by_region):
                excluded[tile.segment][place].append(nodes)
        return [
            Scope(segment, limit, {place: np.concatenate(nodes) for place, nodes in own.items()})
            for segment, limit, own in zip(segments, limits, excluded, strict=True)
        ]
