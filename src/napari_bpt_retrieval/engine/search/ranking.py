"""From the cheapest targets to the list of hits.

A target is left out if its file has changed, its image has enough hits, a better hit has
absorbed it, or it copies a rejected one. If that leaves too few, the scan is run deeper.
"""

import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, ImageKey, Tile
from napari_bpt_retrieval.engine.search.grid import Patch, intersection
from napari_bpt_retrieval.engine.search.hits import Hit, explain_target
from napari_bpt_retrieval.engine.search.marks import NEAR_COPY
from napari_bpt_retrieval.engine.search.masking.mask_model import MaskModel
from napari_bpt_retrieval.engine.search.masking.tile_masks import TileMasks
from napari_bpt_retrieval.engine.search.placing import Footprint, PlacedMark
from napari_bpt_retrieval.engine.search.plan import Plan, Target
from napari_bpt_retrieval.engine.search.request import MOST_HITS, Request
from napari_bpt_retrieval.engine.search.scan import scan
from napari_bpt_retrieval.engine.search.segment_scan import Found, Scope, check_stop

_MOST_TARGETS_PER_TILE = 40_000
_SQUARE = 128
_SAME_OBJECT = 0.3  # of a mask: more of it in a better one, across a seam, makes it a double


class Ranking(NamedTuple):
    hits: list[Hit]
    proven: bool
    stale: tuple[str, ...]


@dataclass(eq=False)
class Ranker:
    catalogue: Catalogue
    plan: Plan
    models: Sequence[MaskModel]
    margin: float
    marks: Sequence[PlacedMark]
    request: Request
    stop: threading.Event | None = None

    def rank(self, count: int | None, executor: Executor | None = None) -> Ranking:
        """Return the best `count` hits that are not marked, or all within the cut-off."""
        request, goal = self.request, min(MOST_HITS + 1, MOST_HITS + 1 if count is None else count)
        threshold = np.inf if request.cutoff is None else request.cutoff
        per_image = min(request.per_image or _MOST_TARGETS_PER_TILE, _MOST_TARGETS_PER_TILE)
        certain = per_image == 1 or not self.models  # then no target is absorbed
        spare, stale = 1.0 if certain else 1.3, set[ImageKey]()
        while goal > 0:
            wanted = int(spare * goal) + 3 * len(self.marks)
            scopes = self._scopes(min(int(np.ceil(spare * per_image)), wanted), stale)
            blocks = self.catalogue.blocks
            found, proven, _ = scan(
                self.plan, scopes, blocks, wanted, threshold, executor, self.stop
            )
            picker = _Picker(self, scopes)
            picker.take(found, goal)
            stale |= picker.stale
            if len(picker.hits) > MOST_HITS:
                raise SettingsError(
                    f"There are more than {MOST_HITS:,} hits. Lower top or the cut-off."
                )
            if (len(picker.hits) == goal or len(found) < wanted) and not picker.is_starved():
                return Ranking(picker.hits, proven, tuple(sorted({path for path, _ in stale})))
            spare *= 3
        return Ranking([], True, ())

    def _scopes(self, depth: int, stale: set[ImageKey]) -> list[Scope]:
        catalogue, within = self.catalogue, self.request.within
        segments, depth = catalogue.index.segments, min(depth, _MOST_TARGETS_PER_TILE)
        limits = [segment.live * np.int64(depth if within is None else 0) for segment in segments]
        for image in (*(within or ()), *stale):
            for tile in catalogue.tiles_of(*image):
                limits[tile.segment][tile.item] = 0 if image in stale else depth
        banned: list[defaultdict[int, list[int]]] = [defaultdict(list) for _ in segments]
        accepted = Counter(placed.tile.image for placed in self.marks if placed.mark.grade > 0)
        for placed in self.marks:
            liked = placed.mark.grade > 0
            for footprint in placed.footprints:
                tile = footprint.tile
                if accepted[tile.image] >= (self.request.per_image or np.inf):
                    limits[tile.segment][tile.item] = 0
                elif limits[tile.segment][tile.item]:  # room for near copies to drop out
                    limits[tile.segment][tile.item] += 3
                if liked or catalogue.method.learns_from_rejections:
                    for place, region in enumerate(self.plan.regions):
                        nodes = footprint.barred_nodes(region.label, liked)
                        banned[tile.segment][place] += nodes.tolist()
        return [
            Scope(
                segment, limit, {place: np.array(nodes, np.int64) for place, nodes in bans.items()}
            )
            for segment, limit, bans in zip(segments, limits, banned, strict=True)
        ]


class _Picker:
    def __init__(self, ranker: Ranker, scopes: Sequence[Scope]) -> None:
        self._ranker, self._scopes = ranker, scopes
        self.hits: list[Hit] = []
        self.stale: set[ImageKey] = set()
        self._masks: dict[Tile, TileMasks] = {}
        self._looked_at: Counter[Tile] = Counter()
        self._counts: Counter[ImageKey] = Counter()
        # Masks that leaves cannot keep apart: accepted ones, and hits with a margin or in tiles.
        self._drawn: defaultdict[ImageKey, _Claims] = defaultdict(_Claims)
        self._rejected: defaultdict[Tile, list[Footprint]] = defaultdict(list)
        for placed in ranker.marks:
            if placed.mark.grade > 0:
                self._counts[placed.tile.image] += 1
                self._drawn[placed.tile.image].add(placed.mark.patch)
            for footprint in placed.footprints:
                if placed.mark.grade > 0:
                    self._masks_of(footprint.tile).reserve(footprint.leaves)
                else:
                    self._rejected[footprint.tile].append(footprint)

    def take(self, found: Sequence[Found], goal: int) -> None:
        catalogue = self._ranker.catalogue
        masks = [self._masks_of(Tile(catalogue, f.segment, f.target.item)) for f in found]
        # Stable, so that a tile's own targets stay in order where costs tie.
        order = sorted(
            range(len(found)),
            key=lambda i: (found[i].cost, masks[i].tile.image, masks[i].tile.record.window),
        )
        remaining = Counter(each.tile for each in masks)
        for place in order:
            if len(self.hits) == goal:
                break
            check_stop(self._ranker.stop)
            self._consider(masks[place], found[place].target, found[place].cost)
            remaining[masks[place].tile] -= 1
            if remaining[masks[place].tile] == 0:
                masks[place].release()

    def is_starved(self) -> bool:
        """Whether an image that could use more hits has run out of the targets that it got."""
        return any(
            _MOST_TARGETS_PER_TILE > count >= self._scopes[tile.segment].limits[tile.item]
            and self._has_room(tile.image)
            and tile.image not in self.stale
            and count > self._counts[tile.image]
            for tile, count in self._looked_at.items()
        )

    def _has_room(self, image: ImageKey) -> bool:
        return self._counts[image] < (self._ranker.request.per_image or np.inf)

    def _masks_of(self, tile: Tile) -> TileMasks:
        if tile not in self._masks:
            ranker = self._ranker
            labels = [region.label for region in ranker.plan.regions]
            self._masks[tile] = TileMasks(tile, labels, ranker.models, ranker.plan.layout.disjoint)
        return self._masks[tile]

    def _consider(self, masks: TileMasks, target: Target, cost: float) -> None:
        tile, ranker = masks.tile, self._ranker
        self._looked_at[tile] += 1
        if self._looked_at[tile] == 1 and not ranker.catalogue.index.is_current(tile.record):
            self.stale.add(tile.image)
        if tile.image in self.stale or not self._has_room(tile.image) or masks.is_absorbed(target):
            return
        same = NEAR_COPY if ranker.catalogue.method.learns_from_rejections else 0.97
        for rejected in self._rejected.get(tile, ()):
            if rejected.overlap(np.any(masks.leaves(target), axis=0)) >= same:
                return
        draw = partial(masks.draw, target, ranker.margin)
        may_overlap = not tile.is_whole_image or (ranker.margin and ranker.request.per_image != 1)
        if may_overlap or tile.image in self._drawn:
            if (patch := self._drawn[tile.image].rest_of(draw())) is None:
                return
            if may_overlap:
                self._drawn[tile.image].add(patch)
            draw = partial(Patch, patch.box, patch.labels)
        masks.admit(target)
        self._counts[tile.image] += 1
        explain = partial(explain_target, ranker.plan, tile, target)
        self.hits.append(Hit(tile, cost, explain, draw))


class _Claims:
    """The masks that one image has given out, filed by the squares that they touch."""

    def __init__(self) -> None:
        self._by_square: defaultdict[tuple[int, ...], list[Patch]] = defaultdict(list)

    def add(self, patch: Patch) -> None:
        for square in self._squares(patch):
            self._by_square[square].append(patch)

    def rest_of(self, patch: Patch) -> Patch | None:
        """Take claimed pixels from a patch; None if it is one of those masks again."""
        labels = patch.labels.copy()
        for other in {other for at in self._squares(patch) for other in self._by_square[at]}:
            if intersection(patch.box, other.box):
                labels[other.within(patch.box) > 0] = 0
        if np.count_nonzero(labels) <= (1 - _SAME_OBJECT) * np.count_nonzero(patch.labels):
            return None
        return Patch.around(labels, *patch.box[:2])

    def _squares(self, patch: Patch) -> Iterator[tuple[int, ...]]:
        top, left, bottom, right = (edge // _SQUARE for edge in patch.box)
        return itertools.product(range(top, bottom + 1), range(left, right + 1))
