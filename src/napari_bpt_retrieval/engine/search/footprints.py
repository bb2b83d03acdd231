"""The leaves that a flat mark covers, and the nodes that stand for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Longs
from napari_bpt_retrieval.engine.descriptors import Exemplar
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, IndexedTile
from napari_bpt_retrieval.engine.search.marks import Mark
from napari_bpt_retrieval.engine.search.masking.margins import narrow
from napari_bpt_retrieval.engine.search.query.reader import Query


@dataclass(frozen=True, eq=False)
class Footprint:
    """A mark in one tile."""

    tile: IndexedTile
    cover: dict[int, Doubles]  # by label, its pixels in each leaf

    @cached_property
    def total(self) -> Doubles:
        return np.asarray(np.sum(list(self.cover.values()), axis=0), np.float64)

    def node_overlaps(self, cover: Doubles) -> Doubles:
        return self.tile.table.node_overlaps(self.tile.item, cover)

    def iou(self, leaves: Bools) -> float:
        """Return its IoU with some leaves."""
        shared, area = (np.sum(each, where=leaves) for each in (self.total, self.tile.leaf_areas))
        own = self.tile.table.colour_areas(self.tile.item) > 0
        return float(min(shared / (area + self.total[own].sum() - shared), 1))

    def list_excluded_nodes(self, label: int | None, near_copy: float) -> Longs:
        """Return the near copies of one label, or with None the nodes that lie mostly inside."""
        table, item = self.tile.table, self.tile.item
        if label is None:
            excluded = table.node_totals(item, 2 * self.total - self.tile.leaf_areas) > 0
        else:
            excluded = self.node_overlaps(self.cover.get(label, 0 * self.total)) >= near_copy
        return np.flatnonzero(excluded).astype(np.int64) + int(table.node_starts[item])


def find_footprints(mark: Mark, catalogue: Catalogue, margin: float) -> list[Footprint]:
    """Return a flat mark's footprints, first that in the finest tile which holds all of it."""
    tiles = [
        tile
        for tile in catalogue.tiles_of(*mark.image)
        if intersection(tile.grid.window, mark.box)
        and intersection(mark.box, (0, 0, *tile.record.image_shape)) == mark.box
    ]
    footprints = [each for tile in tiles if (each := _footprint(mark, tile, margin)).cover]
    return sorted(footprints, key=lambda each: (_level_for(mark, each.tile), -each.total.sum()))


def _level_for(mark: Mark, tile: IndexedTile) -> float:
    return tile.record.level if intersection(tile.grid.window, mark.box) == mark.box else np.inf


def _footprint(mark: Mark, tile: IndexedTile, margin: float) -> Footprint:
    grid, (top, left) = tile.grid, tile.grid.window[:2]
    if margin or grid.is_reduced:
        working = grid.reduce(mark.mask)
        if margin and working.any():
            working = narrow(working, margin / float(grid.step.mean()))
        elif not working.any() and intersection(grid.window, mark.box) == mark.box:
            working = grid.reduce_stroke(mark.mask)  # it is finer than the working pixels
        near = Mask.around(working)
    else:
        box = intersection(mark.box, grid.window) or mark.box
        near = Mask.around(mark.mask.within(box), (box[0] - top, box[1] - left))
    maps = tile.leaf_maps()[:, near.box[0] : near.box[2], near.box[1] : near.box[3]]
    labels = near.labels * (maps[0] > 0)
    cover = {
        int(label): tile.table.cover(tile.item, maps[:, labels == label])
        for label in np.unique(labels[labels > 0])
    }
    return Footprint(tile, cover)


def nodes_by_region(footprint: Footprint, query: Query) -> list[Exemplar | None]:
    regions = query.regions
    exemplars: list[Exemplar | None] = [None] * len(regions)
    # A mark in labels that the query lacks stands for the query's first label.
    for label in set(query.labels) & footprint.cover.keys() or query.labels[:1]:
        places = [place for place, region in enumerate(regions) if region.label == label]
        found = _best_nodes(footprint, footprint.cover.get(label, footprint.total), len(places))
        paired = _pair_pieces(found, [regions[place].pieces[0].exemplar for place in places])
        for exemplar, place in zip(found, paired, strict=True):
            exemplars[places[place]] = exemplar
    return exemplars


def _best_nodes(footprint: Footprint, cover: Doubles, most: int) -> list[Exemplar]:
    """Take the node that overlaps the mask best, then the best for what is left, and so on."""
    table, item = footprint.tile.table, footprint.tile.item
    starts = table.tree_starts(item)[:-1]
    left, found = cover.copy(), list[Exemplar]()
    while len(found) < most and left.sum() > 0.1 * cover.sum() / len(starts):
        found.append(
            Exemplar(table, int(table.node_starts[item] + footprint.node_overlaps(left).argmax()))
        )
        trees = np.searchsorted(starts, np.arange(len(left)), side="right")
        left[found[-1].leaves | (trees != trees[found[-1].leaves][0])] = 0  # keep to one tree
    return found


def _pair_pieces(found: Sequence[Exemplar], pieces: Sequence[Exemplar]) -> list[int]:
    """Give each found node the piece of its label that lies on the same side of the others."""
    if len(pieces) == 1:
        return [0] * len(found)
    from scipy.optimize import linear_sum_assignment

    here, there = (np.array([each.geometry[:2] for each in side]) for side in (found, pieces))
    agreement = (here - here.mean(axis=0)) @ (there - there.mean(axis=0)).T
    places: list[int] = linear_sum_assignment(agreement, maximize=True)[1].tolist()
    return places
