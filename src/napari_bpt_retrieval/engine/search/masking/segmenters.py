"""Segmenters: they turn a candidate's nodes into a mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Bools
from napari_bpt_retrieval.engine.descriptors.colour import Colour
from napari_bpt_retrieval.engine.descriptors.learned import Learned
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.scanner.layout import MISSING
from napari_bpt_retrieval.engine.schema import SEGMENTED, TRAINED
from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.masking.margins import widen
from napari_bpt_retrieval.engine.search.masking.mask_model import MaskModel
from napari_bpt_retrieval.engine.search.masking.refinement import Refiner
from napari_bpt_retrieval.engine.search.masking.seams import close_seams, is_tiled
from napari_bpt_retrieval.engine.search.masking.wrapping import CheckedLeaves, Wrapper
from napari_bpt_retrieval.engine.search.outlining.shapes import Topology
from napari_bpt_retrieval.engine.search.retrieval.retriever import Candidate
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_LARGEST_HOLE = 0.25  # of the examples' area, for a hole that is filled
_ENLARGED = 1.2  # allows for the change in a hole's area as it is drawn at full size
_SAME_MASK = 0.8  # the IoU from which refining a network's mask has changed nothing that matters


class MaskEvidence(NamedTuple):
    """What checks and a trained network add to the examples' say on masks."""

    margins: Mapping[int, float]  # by tree, in working pixels
    checked_leaves: Sequence[CheckedLeaves]  # of a thing with one part inside the other
    network_columns: Mapping[int, int]  # by label, if a trained network has a say


@dataclass(frozen=True)
class NodeSegmenter:
    """Takes a candidate's nodes as they are."""

    def fit(self, model: CostModel, evidence: MaskEvidence) -> "Masker":
        return Masker(model, evidence, ())


@dataclass(frozen=True)
class LeafGraphSegmenter(NodeSegmenter):
    """Grows and trims each colour node on its image's leaf graph; see `refinement`."""

    def fit(self, model: CostModel, evidence: MaskEvidence) -> "Masker":
        if model.settings.objects_only:
            return super().fit(model, evidence)
        has_colour = any(isinstance(each, Colour) for each in model.recipe.descriptors)
        has_network = bool(model.recipe.networks) and Learned.name not in model.settings.locked

        def mask_models(own: CostModel) -> list[MaskModel]:
            parts = zip(own.regions, own.plain_costs(), strict=True)
            return [MaskModel(*part, model.matching, has_colour, has_network) for part in parts]

        models = mask_models(model)
        if model.query.outer is None:
            return Masker(model, evidence, models)
        (outer,) = mask_models(model.of_part(model.query.outer))
        # At the method's own weights, so that masks stay the same as sliders move.
        locked = frozenset() if has_network else frozenset([Learned.name])
        usual = SearchSettings(locked=locked, channel_weights=model.settings.channel_weights)
        wrapper = Wrapper(models[0], outer, model.with_settings(usual), evidence.checked_leaves)
        return Masker(model, evidence, models, wrapper)


class Masker:
    """Draws the masks of one query. It has a MaskModel for each region, or none."""

    def __init__(
        self,
        model: CostModel,
        evidence: MaskEvidence,
        mask_models: Sequence[MaskModel],
        wrapper: Wrapper | None = None,
    ) -> None:
        self.learned_margins, self._network_columns = evidence.margins, evidence.network_columns
        self._wrapper, first = wrapper, model.query.first_pieces[0]
        self._is_tiled = len(mask_models) > 1 and is_tiled(
            Mask.around(first.view.grid.reduce(first.paint)).labels
        )
        self._labels = [region.label for region in model.query.regions]
        self._margin, self._models = model.settings.margin, mask_models
        self._catalogue = model.catalogue
        self._topology, self._largest_hole = Topology(has_pieces=True, has_holes=True), 0.0
        if mask_models and len(model.query.parts) == 1:
            examples = model.query.regions[0].pieces
            self._topology = Topology.of([Mask.around(each.mask.view("u1")) for each in examples])
            self._largest_hole = _LARGEST_HOLE * mask_models[0].area
        self._refiner = model.catalogue.cache.memoize(Refiner)
        self._nodes_drawn = lru_cache(1)(self._draw_nodes)
        self._objects = model.catalogue.cache.memoize(self._find_objects)
        self._refined = model.catalogue.cache.memoize(self._refine)
        self._basis = (
            [(region.pieces, region.rescaled) for region in model.query.parts],
            wrapper and wrapper.fingerprint,
            evidence.margins,
            evidence.network_columns,
            model.scales,
            [(each.matching, each.uses_network) for each in mask_models],
            self._margin,
        )

    def draws_like(self, other: "Masker") -> bool:
        """Whether both give the same masks. Marks and weights change none."""
        return self._basis == other._basis

    def seed(self, candidate: Candidate) -> Mask:
        """Return the candidate's nodes alone, which is quick."""
        return self._nodes_drawn(candidate)

    def mask(self, candidate: Candidate) -> Mask:
        """Return the candidate's whole object, at full size."""
        tile, nodes = candidate.tile, candidate.target.nodes
        is_given = tile.table.kinds[nodes[0]] & SEGMENTED
        width = self._margin / float(tile.grid.step.mean()) if self._margin else 0
        if self.learned_margins and not is_given:
            width = self.learned_margins.get(tile.tree_of(nodes[0]), 0)
        if self._is_plain(tile, nodes) and not width:
            return self.seed(candidate) if is_given else self._tidy(self.seed(candidate), tile)
        packed = self._refined(tile.segment, tile.item, nodes)
        leaves = np.unpackbits(packed, axis=1, count=len(tile.leaf_areas)).view(bool)
        return self._tidy(self._draw(tile, leaves, width, nodes[0]), tile)

    def trim(self, mask: Mask, others: Sequence[Mask]) -> Mask:
        """Return a flat mask less the pixels of others, and less any pieces that this cuts off."""
        rest = mask.without(others)
        return mask if rest.area == mask.area else self._topology.tidy(rest, largest_hole=0)

    def tree_of(self, candidate: Candidate) -> int | None:
        """Return the tree that holds a candidate, if its mask is one node, perhaps widened."""
        tile, nodes = candidate.tile, candidate.target.nodes
        if len(nodes) > 1 or not self._is_plain(tile, nodes):
            return None
        first, end = tile.table.spans[nodes[0]].tolist()
        # So small a node may lie in a hole of another, which is filled.
        if tile.leaf_areas[first:end].sum() < _ENLARGED * self._largest_hole:
            return None
        return tile.tree_of(nodes[0])

    def _tidy(self, mask: Mask, tile: IndexedTile) -> Mask:
        pixel_area = tile.grid.step.prod() if tile.grid.is_reduced else 1
        return self._topology.tidy(mask, self._largest_hole * pixel_area)

    def _is_plain(self, tile: IndexedTile, nodes: tuple[int, ...]) -> bool:
        return not (self._margin or self._wrapper or self._is_tiled or self._refinable(tile, nodes))

    def _refinable(self, tile: IndexedTile, nodes: tuple[int, ...]) -> list[int]:
        """Return the regions whose nodes are only seeds."""
        table = tile.table
        return [
            place
            for place, (model, node) in enumerate(zip(self._models, nodes, strict=False))
            if node != MISSING
            and not (model.is_crowded or table.kinds[node] & (SEGMENTED | TRAINED))
        ]

    def _refine(self, segment: int, item: int, nodes: tuple[int, ...]) -> NDArray[np.uint8]:
        """Return each region's leaves, as bits."""
        tile = self._catalogue.tile(segment, item)
        leaves = _leaves_of(tile, nodes)
        seeds = np.array([_in_colour_leaves(tile, own) for own in leaves])
        areas = tile.table.colour_areas(tile.item)
        for place in self._refinable(tile, nodes):
            if not (seed := seeds[place]).any():
                continue
            refiner = self._refiner(self._models[place], tile.table, tile.item)
            found = refiner.refine(nodes[place], seed, seeds.sum(axis=0) == 0)
            kept, is_mask = areas @ (found & seed), not areas @ leaves[place]
            if is_mask and kept >= _SAME_MASK * (areas @ (found | seed)):
                continue  # a network's outline is finer than the leaves'
            has_grown = is_mask and kept >= _SAME_MASK * (areas @ seed)
            leaves[place] = (found & ~seed) | leaves[place] if has_grown else found
            seeds[place] = found
        return np.packbits(leaves, axis=1)

    def _draw_nodes(self, candidate: Candidate) -> Mask:
        tile, nodes = candidate.tile, candidate.target.nodes
        if len(nodes) == 1:
            return tile.draw_node(nodes[0], self._labels[0])
        return self._draw(tile, _leaves_of(tile, nodes), 0)

    def _draw(
        self, tile: IndexedTile, leaves: Bools, width: float, core: int | None = None
    ) -> Mask:
        """Draw (regions, leaves), each region in its label, widened by working pixels.

        Given the `core`, which is the first region's node, the parts are completed to one whole.
        """
        lookup = np.zeros(leaves.shape[1] + 1, np.min_scalar_type(max(self._labels)))
        for label, own in zip(self._labels, leaves, strict=True):
            lookup[1:][own] = label
        boxes, pad = tile.leaf_boxes[lookup[1:] > 0], int(2 * width)
        top, left = np.maximum(boxes[:, :2].min(axis=0) - pad, 0).tolist()
        bottom, right = (boxes[:, 2:].max(axis=0) + pad).tolist()
        maps = tile.leaf_maps()[:, top:bottom, left:right]
        labels = lookup.take(maps[0], mode="clip")
        for leaf_map in maps[1:]:  # where two trees' regions overlap, a network's mask is right
            found = lookup.take(leaf_map, mode="clip")
            labels = np.where(found > 0, found, labels)
        if self._is_tiled and core is not None:
            labels = close_seams(labels) * (maps[0] > 0)
        if self._wrapper and core is not None and labels.any():
            found = Mask.around(labels, (top, left))
            whole = self._wrapper.wrap(tile, found, core, self._network_columns)
            top, left = np.maximum(np.subtract(whole.corner, pad), 0).tolist()
            maps = tile.leaf_maps()[:, top : whole.box[2] + pad, left : whole.box[3] + pad]
            labels = whole.within((top, left, top + maps.shape[1], left + maps.shape[2]))
        if width:
            own = tile.table.cover(tile.item, maps[:, labels > 0]) > 0.5 * tile.leaf_areas
            others = tile.table.leaves_under(tile.item, self._objects(tile), own)
            others = np.append(False, others).take(maps, mode="clip").sum(axis=0) > 0
            labels = widen(labels, width, others) * (maps[0] > 0)
        return tile.grid.enlarge(labels, top, left)

    def _find_objects(self, tile: IndexedTile) -> Bools:
        """Return the nodes that a margin must leave room for."""
        nodes: Bools = tile.table.kinds[tile.table.item_nodes(tile.item)] & SEGMENTED > 0
        for model in self._models:
            nodes |= model.look_alike_nodes(tile.table, tile.item)
        return nodes


def _leaves_of(tile: IndexedTile, nodes: tuple[int, ...]) -> Bools:
    """Return (regions, leaves)."""
    leaves = np.zeros((len(nodes), len(tile.leaf_areas)), bool)
    for own, node in zip(leaves, nodes, strict=True):
        if node != MISSING:
            own[slice(*tile.table.spans[node])] = True
    return leaves


def _in_colour_leaves(tile: IndexedTile, leaves: Bools) -> Bools:
    """Return the colour tree's leaves that lie mostly in some leaves of any tree."""
    areas = tile.table.colour_areas(tile.item)
    if areas @ leaves or not leaves.any():
        return leaves
    boxes = tile.leaf_boxes[leaves]
    (top, left), (bottom, right) = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    colour, *masks = tile.leaf_maps()[:, top:bottom, left:right]
    inside = np.append(False, leaves).take(masks, mode="clip").any(axis=0)
    return 2 * tile.table.cover(tile.item, colour[inside]) > tile.leaf_areas
