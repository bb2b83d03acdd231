"""The masks of one tile's hits, refined in rank order and only when they are needed."""

import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors.structure import SEGMENTED
from napari_bpt_retrieval.engine.search.catalogue import Tile
from napari_bpt_retrieval.engine.search.grid import Patch
from napari_bpt_retrieval.engine.search.layout import MISSING
from napari_bpt_retrieval.engine.search.leaf_labelling import Mask
from napari_bpt_retrieval.engine.search.margins import widened
from napari_bpt_retrieval.engine.search.masking.mask_model import MaskModel
from napari_bpt_retrieval.engine.search.masking.refinement import Refiner
from napari_bpt_retrieval.engine.search.plan import Target
from napari_bpt_retrieval.engine.tree.partition import Doubles

_SLIVER = 0.1  # of the area of both the query and a better hit


class TileMasks:
    """Hands a tile's leaves out to its targets, best first.

    `models` holds one for each query region, or none if nodes are taken as they are.
    """

    def __init__(
        self, tile: Tile, labels: Sequence[int], models: Sequence[MaskModel], disjoint: bool
    ) -> None:
        self.tile, self._labels, self._models, self._disjoint = tile, labels, models, disjoint
        self._taken: Mask | None = None
        self._beside: Doubles | None = None  # by leaf: the area of the largest hit that it touches
        self._waiting: Target | None = None
        self._leaves: dict[Target, NDArray[np.uint8]] = {}  # packed: a count can have many
        self._refiners: dict[int, Refiner] = {}
        self._lock = threading.RLock()

    def reserve(self, leaves: Mask) -> None:
        """Keep leaves from all later targets."""
        self._taken = leaves if self._taken is None else self._taken | leaves
        if self._models:
            ends = self.tile.block.leaf_edges(self.tile.item)[:, :2]
            around = ends[leaves[ends].any(axis=1)]
            beside = np.zeros(len(leaves)) if self._beside is None else self._beside
            beside[around] = np.maximum(beside[around], self.tile.leaf_areas @ leaves)
            self._beside = beside

    def is_absorbed(self, target: Target) -> bool:
        """Whether better hits hold half of it, or a whole region, or it is a sliver beside one."""
        self._settle_waiting()
        if self._taken is None:
            return False
        areas = self.tile.leaf_areas
        seeds = [seed for seed in self._seeds(target) if seed.any()]
        free = [areas @ (seed & ~self._taken) for seed in seeds]
        area = sum(areas @ seed for seed in seeds)
        beside = 0 if self._beside is None else self._beside[np.any(seeds, axis=0)].max()
        is_sliver = area < _SLIVER * min(beside, sum(model.area for model in self._models))
        return bool(min(free) == 0 or 2 * sum(free) <= area or is_sliver)

    def admit(self, target: Target) -> None:
        """Make the target a hit. Its leaves are only worked out if a later one might want them."""
        self._settle_waiting()
        self._waiting = target

    def leaves(self, target: Target) -> list[Mask]:
        """Return each region's leaves."""
        with self._lock:
            if target not in self._leaves:
                self._leaves[target] = np.packbits(self._refined(target), axis=1)
        count = len(self.tile.leaf_areas)
        return list(np.unpackbits(self._leaves[target], axis=1, count=count).view(bool))

    def draw(self, target: Target, margin: float) -> Patch:
        tile, width = self.tile, margin / float(self.tile.grid.step.mean())
        table = np.zeros(len(tile.leaf_areas) + 1, np.min_scalar_type(max(self._labels)))
        for label, leaves in zip(self._labels, self.leaves(target), strict=True):
            table[1:][leaves] = label
        boxes, pad = tile.leaf_boxes[table[1:] > 0], int(2 * width)
        top, left = np.maximum(boxes[:, :2].min(axis=0) - pad, 0).tolist()
        bottom, right = (boxes[:, 2:].max(axis=0) + pad).tolist()
        leaf_map = tile.leaf_map()[top:bottom, left:right]
        labels = table.take(leaf_map, mode="clip")
        if margin:
            others = tile.block.leaves_under(tile.item, self._objects, apart_from=table[1:] > 0)
            others = np.append(False, others).take(leaf_map, mode="clip")
            labels = widened(labels, width, others) * (leaf_map > 0)
        return tile.grid.enlarge(labels, top, left)

    def release(self) -> None:
        """Drop what only further targets would need."""
        self._refiners = {}

    @cached_property
    def _objects(self) -> Mask:
        """The nodes that a margin must leave room for."""
        block, item = self.tile.block, self.tile.item
        nodes: Mask = block.of_item("node.kind", item) & SEGMENTED > 0
        for model in self._models:
            nodes |= model.look_alike_nodes(block, item)
        return nodes

    def _settle_waiting(self) -> None:
        if self._waiting is not None and self._disjoint:
            self.reserve(np.any(self.leaves(self._waiting), axis=0))
        self._waiting = None

    def _seeds(self, target: Target) -> list[Mask]:
        seeds = np.zeros((len(target.nodes), len(self.tile.leaf_areas)), bool)
        for seed, node in zip(seeds, target.nodes, strict=True):
            if node != MISSING:
                seed[slice(*self.tile.block.spans[node])] = True
        return list(seeds)

    def _refined(self, target: Target) -> list[Mask]:
        block, masks = self.tile.block, self._seeds(target)
        taken = np.zeros_like(masks[0]) if self._taken is None else self._taken
        masks = [seed & ~taken for seed in masks]
        for place, (model, node) in enumerate(zip(self._models, target.nodes, strict=False)):
            if node != MISSING and not (
                block.per_node("node.kind")[node] & SEGMENTED or model.is_crowded
            ):
                if place not in self._refiners:
                    self._refiners[place] = Refiner(model, block, self.tile.item)
                free = ~(taken | np.any(masks, axis=0))
                masks[place] = self._refiners[place].refine(node, masks[place], free)
        return masks
