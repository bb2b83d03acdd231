"""Growing the outer part around a core that was found, so that the two tile one whole.

A tree seldom has a ring or a crescent as a node, but it has what they lie around. An outer part on
open ground is grown on the leaf graph. One that is packed against its like shows no edge there, so
it is taken as a ring; see `rings`. A trained network's own outline comes before both.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.scanner.layout import MISSING
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.catalogue import IndexedTile
from napari_bpt_retrieval.engine.search.leaf_labelling import LeafGraph, log_density, typical_rows
from napari_bpt_retrieval.engine.search.masking.mask_model import MaskModel
from napari_bpt_retrieval.engine.search.masking.rings import RingFinder
from napari_bpt_retrieval.engine.search.outlining.shapes import Topology, fill_holes
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.unet.odds import LEAST_ODDS

LeafMaps = NDArray[np.uint16]

_REACH = 3.0  # the farthest that an outer part goes, in usual thicknesses
# Of what lies just outside an example: with more like its outer part, it touches neighbours.
# Where the image is full of cores, less is evidence enough.
_PACKED, _PACKED_IN_A_CROWD = 0.12, 0.04
# What a leaf's log-odds get for touching the core, and lose for each thickness away from it.
_NEAR, _FAR = 0.5, 1.5
_SCORE = 2.0  # for the evidence of `learned`'s network
_SMOOTHNESS, _SETTLED = 12.0, 50.0
_THINNEST = 0.15  # of the usual thickness: an outer part that the leaves miss is still there
_LOBE_GAP, _LARGEST_WHOLE = 0.5, 1.5  # in radii of the core, and in the examples' areas
_SPECK, _NEIGHBOUR = 0.05, 0.3  # the least areas of a lobe and of another core, in the core's
# IoUs: from which a node is the whole that was grown, and a found core is right as it is.
_AGREEMENT, _SAME_CORE = 0.7, 0.88
_LEAST_CONTRAST = 0.4  # of the examples', between a whole's two parts; with less it is one
_CHECKED_LOOKS, _CHECKED_KERNEL = 384, (0.04, 1e-4)  # how many are kept; their width and floor


class CheckedLeaves(NamedTuple):
    """The pixels that a checked frame has in each leaf of an item."""

    table: RegionTable
    item: int
    outer: Doubles  # of its objects' outer parts
    ground: Doubles


class _ExampleSizes(NamedTuple):
    """The examples' sizes, in working pixels."""

    radius: float  # of a disc as large as the core
    thickness: float  # of the outer part
    area: float  # of the whole
    packing: float  # the share of what lies just outside that looks like the outer part


class _LeafEvidence(NamedTuple):
    """What is known of one tile's leaves, wherever the core is."""

    looks: Doubles
    odds: Doubles  # the log-odds of the likelier part
    graph: LeafGraph

    def likeness(self, weights: Doubles, count: int = 32) -> Doubles:
        return log_density(self.looks, typical_rows(self.looks, weights, count), 0.06, 1e-3)


class Wrapper:
    """Completes the cores of one query."""

    def __init__(
        self, core: MaskModel, outer: MaskModel, model: CostModel, checked: Sequence[CheckedLeaves]
    ) -> None:
        self._core, self._outer, self._wholes = core, outer, model.wholes
        examples = [Mask.around(each.label_mask.view(np.uint8)) for each in core.region.pieces]
        self._core_topology, cache = Topology.of(examples), model.catalogue.cache
        self._leaves = cache.memoize(self._leaves_of, lambda found: 2 * found.looks.nbytes)
        self._rings = RingFinder(core, outer, cache)
        self._checked: list[Doubles] = []  # typical looks of checked outer parts, and of the ground
        if checked:
            looks = np.vstack([outer.looks(each.table, each.item) for each in checked])
            sides = np.hstack([(each.outer, each.ground) for each in checked])
            if sides.any(axis=1).all():
                self._checked = [typical_rows(looks, side, _CHECKED_LOOKS) for side in sides]

    @property
    def fingerprint(self) -> list[bytes]:
        """Equal for wrappers that have learned the same."""
        return [each.tobytes() for each in self._checked]

    def wrap(self, tile: IndexedTile, found: Mask, node: int, columns: Mapping[int, int]) -> Mask:
        """Return a core with its outer part, in working pixels.

        `columns` are those of a trained network's odds, by label, if it has a say.
        """
        usual, radius = self._example_sizes, np.sqrt(found.area / np.pi)
        thickness = usual.thickness * np.sqrt(radius / usual.radius)  # it grows less than the core
        scale = max(thickness, usual.thickness, radius / 2)
        top, left = np.maximum(np.subtract(found.box[:2], int(_REACH * scale) + 2), 0)
        bottom, right = np.minimum(np.add(found.box[2:], int(_REACH * scale) + 2), tile.grid.shape)
        box, maps = (top, left, bottom, right), tile.leaf_maps()[:, top:bottom, left:right]
        core, labels = found.within(box) > 0, (self._core.region.label, self._outer.region.label)
        own = [columns[label] for label in labels if columns]
        if own and (outer := _find_trained_part(tile, maps, core, node, own)) is not None:
            whole = core | outer
        elif usual.packing > (_PACKED_IN_A_CROWD if self._core.is_crowded else _PACKED):
            core, whole = self._rings.around(tile, box, core, thickness, scale)
        else:
            outline = _pixels_of(
                tile, maps, self._wholes.around(tile.table, np.array([node]))[0][0]
            )
            whole = self._grow(tile, maps[0], core, thickness, scale)
            core, whole = self._divide(tile, maps[0], core, whole, outline, thickness)
        if not self._core_topology.has_holes:
            core = fill_holes(Mask(box, core.view(np.uint8)), _SPECK * core.sum()).labels > 0
        drawn = np.where(core, *labels) * (ndimage.binary_fill_holes(whole) & (maps[0] > 0))
        return Mask.around(drawn.astype(np.min_scalar_type(max(labels))), (top, left))

    def _grow(
        self, tile: IndexedTile, leaf_map: LeafMaps, core: Bools, thickness: float, scale: float
    ) -> Bools:
        """Return the whole, as it grows from the core on the leaf graph."""
        leaves, areas = self._leaves(tile), tile.table.colour_areas(tile.item)
        cover = partial(_by_leaf, leaf_map, len(areas))
        gaps, seen = ndimage.distance_transform_edt(~core), cover(leaf_map > 0)
        seed = 2 * cover(core) > np.maximum(areas, 1)
        # Stains differ, so what this core and its rim look like counts beside the examples.
        like_core = leaves.likeness(cover(core))
        like_rim = leaves.likeness(cover(gaps <= max(0.7 * thickness, 2)) * ~seed)
        like_ground = leaves.likeness(areas - cover(gaps <= 2 * scale), 128)
        odds = leaves.odds + np.maximum(like_core, like_rim) - like_ground
        odds += _NEAR - _FAR * cover(gaps) / np.maximum(seen, 1) / scale
        odds = np.where(seed, _SETTLED, np.where(2 * seen > areas, odds, -_SETTLED))
        whole = np.append(False, leaves.graph.label(odds, seed, _SMOOTHNESS))[leaf_map] | core
        return np.asarray(ndimage.binary_fill_holes(whole))

    def _divide(
        self,
        tile: IndexedTile,
        leaf_map: LeafMaps,
        core: Bools,
        whole: Bools,
        outline: Bools,
        thickness: float,
    ) -> tuple[Bools, Bools]:
        """Return the core with all its lobes, and the whole without its neighbours.

        `outline` is the node that is most like a whole. It is cleaner than what has been grown.
        """
        outline, odds = ndimage.binary_fill_holes(outline | core), self._leaves(tile).odds
        adds_ground = self._checked and odds @ _by_leaf(leaf_map, len(odds), outline & ~whole) < 0
        if _iou(outline, whole) >= _AGREEMENT and not adds_ground:
            whole = outline

        rivals, values = np.zeros_like(core), self._leaves(tile).looks @ self._towards_core
        if (is_core := _upper_class(values, _by_leaf(leaf_map, len(values), whole))) is not None:
            is_one_whole = whole.sum() <= _LARGEST_WHOLE * self._example_sizes.area
            alike = np.append(False, is_core)[leaf_map] & whole
            divided, rivals = _with_lobes(core, alike, is_one_whole)
            if 0 < _iou(divided, core) < _SAME_CORE:
                core = divided
        gaps = ndimage.distance_transform_edt(~core)
        whole |= gaps <= _THINNEST * thickness
        if rivals.any():
            whole &= gaps < ndimage.distance_transform_edt(~rivals)
        return core, ndimage.binary_propagation(core, mask=whole)

    def _leaves_of(self, tile: IndexedTile) -> _LeafEvidence:
        table, item = tile.table, tile.item

        def odds(model: MaskModel) -> Doubles:
            if (scores := model.scores(table, item)) is None:
                return model.odds(table, item)
            return model.odds(table, item) + _SCORE * np.clip(2 * scores - 1, -2, 2)

        graph = LeafGraph.of(table.leaf_graph(item))
        likelier = np.maximum(odds(self._core), odds(self._outer))
        looks = self._outer.looks(table, item)
        if self._checked:
            outer, ground = (log_density(looks, each, *_CHECKED_KERNEL) for each in self._checked)
            likelier += outer - ground
        return _LeafEvidence(looks, likelier, graph)

    @cached_property
    def _towards_core(self) -> Doubles:
        """The direction along which the examples' cores look 1 higher than their outer parts."""

        def look(model: MaskModel) -> Doubles:
            pieces = model.region.pieces  # a mask tree's leaves have looks of 0
            total = np.sum([p.cover @ model.looks(p.view.table, 0) for p in pieces], axis=0)
            return np.asarray(total / sum(piece.mask.sum() for piece in pieces))

        step = look(self._core) - look(self._outer)
        return step / max(float(step @ step), 1e-9)

    @cached_property
    def _example_sizes(self) -> _ExampleSizes:
        rows = []
        for piece in {each.paint: each for each in self._outer.region.pieces}.values():
            view = piece.view
            whole = view.grid.reduce(piece.paint) > 0
            if not (core := whole & ~piece.label_mask).any():  # a further example may lack it
                continue
            gaps = ndimage.distance_transform_edt(~whole)
            count = ndimage.label(gaps <= 1)[1]
            radius, outer = (np.sqrt(each.sum() / count / np.pi) for each in (core, whole))
            beyond = view.leaf_maps[0][(gaps > 1) & (gaps <= 2 + outer - radius)]
            alike = np.append(False, self._outer.odds(view.table, 0) > 0)[beyond]
            packing = alike.sum() / max(len(alike), 1)
            rows.append((radius, outer - radius, whole.sum() / count, packing))
        return _ExampleSizes(*np.median(rows, axis=0).tolist())


def _by_leaf(leaf_map: LeafMaps, n_leaves: int, weights: NDArray[np.generic]) -> Doubles:
    totals = np.bincount(leaf_map.ravel(), np.ravel(weights).astype(float), n_leaves + 1)
    return np.asarray(totals[1:], np.float64)


def _iou(one: Bools, other: Bools) -> float:
    return Mask.around(one.view(np.uint8)).iou(Mask.around(other.view(np.uint8)))


def _upper_class(values: Doubles, weights: Doubles) -> Bools | None:
    """Split values by Otsu's threshold; None if the two classes are not clearly apart."""
    from skimage.filters import threshold_otsu

    levels, places = np.unique(values[weights > 0], return_inverse=True)
    if len(levels) < 2:
        return None
    counts = np.bincount(places, weights[weights > 0])
    upper: Bools = values > threshold_otsu(hist=(counts, levels))  # type: ignore[no-untyped-call]
    high, low = (np.average(values, 0, weights * side) for side in (upper, ~upper))
    return upper if high - low >= _LEAST_CONTRAST else None


def _with_lobes(core: Bools, alike: Bools, is_one_whole: bool) -> tuple[Bools, Bools]:
    """Sort what looks like a core into its own lobes, and the cores of neighbours that touch."""
    pieces, count = ndimage.label(alike)
    sizes, gaps = np.bincount(pieces.ravel()) / core.sum(), np.full(count + 1, np.inf)
    np.minimum.at(gaps, pieces, ndimage.distance_transform_edt(~core))
    is_lobe = (gaps <= _LOBE_GAP * np.sqrt(core.sum() / np.pi)) | is_one_whole
    lobes, rivals = is_lobe & (sizes >= _SPECK), ~is_lobe & (sizes >= _NEIGHBOUR)
    return lobes[pieces] & alike, rivals[pieces] & alike


def _pixels_of(tile: IndexedTile, maps: LeafMaps, node: int) -> Bools:
    start, stop = (0, 0) if node == MISSING else tile.table.spans[node]
    return np.asarray(((maps > start) & (maps <= stop)).any(axis=0))


def _find_trained_part(
    tile: IndexedTile, maps: LeafMaps, core: Bools, node: int, columns: list[int]
) -> Bools | None:
    """Return the outer part that a network has outlined around a core, if it has."""
    table, own = tile.table, tile.table.item_nodes(tile.item)
    if schema.NODE_ODDS not in table.columns.array_names:  # their files could not be read
        return None
    odds = table.per_node(schema.NODE_ODDS)
    wanted, outer = float(odds[node, columns[0]]), odds[own, columns[1]].astype(float)
    rim = ndimage.binary_dilation(core, iterations=2) & ~core
    shares = table.node_totals(tile.item, table.cover(tile.item, maps[:, rim]))
    shares = shares * (table.kinds[own] & schema.TRAINED > 0) * (outer > LEAST_ODDS)
    if not shares.any():
        return None
    # The parts of one whole have the same odds.
    best = np.where(2 * shares >= shares.max(), abs(outer - wanted), np.inf).argmin()
    return _pixels_of(tile, maps, own.start + best)
