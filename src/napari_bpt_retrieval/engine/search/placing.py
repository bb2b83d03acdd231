"""Finding a mark's leaves and nodes in the index."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_bpt_retrieval.engine.descriptors import Specimen
from napari_bpt_retrieval.engine.descriptors.block import Longs
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, Tile
from napari_bpt_retrieval.engine.search.grid import intersection
from napari_bpt_retrieval.engine.search.layout import MISSING
from napari_bpt_retrieval.engine.search.leaf_labelling import Mask
from napari_bpt_retrieval.engine.search.margins import narrowed
from napari_bpt_retrieval.engine.search.marks import NEAR_COPY, Mark
from napari_bpt_retrieval.engine.search.plan import Target
from napari_bpt_retrieval.engine.search.query.regions import Region
from napari_bpt_retrieval.engine.tree.partition import Doubles


@dataclass(frozen=True, eq=False)
class Footprint:
    """A mark in one tile."""

    tile: Tile
    cover: dict[int, Doubles]  # by label, its pixels in each leaf

    @cached_property
    def total(self) -> Doubles:
        return np.asarray(np.sum(list(self.cover.values()), axis=0), np.float64)

    @cached_property
    def leaves(self) -> Mask:
        return self.total > 0.5 * self.tile.leaf_areas

    def overlap(self, leaves: Mask) -> float:
        """Return its IoU with a set of leaves."""
        shared = self.total @ leaves
        return float(shared / (self.total.sum() + self.tile.leaf_areas @ leaves - shared))

    def node_overlaps(self, cover: Doubles) -> Doubles:
        block, item = self.tile.block, self.tile.item
        shared = block.node_totals(item, cover)
        either = block.node_totals(item, self.tile.leaf_areas) + float(cover.sum()) - shared
        return shared / either

    def barred_nodes(self, label: int, accepted: bool) -> Longs:
        """Return the nodes that lie mostly in an accepted mask, or nearly copy a rejected one."""
        block, item = self.tile.block, self.tile.item
        if accepted:
            barred = block.node_totals(item, 2 * self.total - self.tile.leaf_areas) > 0
        else:
            barred = self.node_overlaps(self.cover.get(label, 0 * self.total)) >= NEAR_COPY
        return np.flatnonzero(barred).astype(np.int64) + int(block.node_starts[item])


@dataclass(frozen=True, eq=False)
class PlacedMark:
    mark: Mark
    footprints: Sequence[Footprint]  # the largest first
    specimens: Sequence[Specimen | None]  # by query region

    @property
    def tile(self) -> Tile:
        return self.footprints[0].tile

    @property
    def target(self) -> Target:
        return Target(self.tile.item, tuple(s.node if s else MISSING for s in self.specimens))


def place_mark(
    mark: Mark, catalogue: Catalogue, regions: Sequence[Region], margin: float
) -> PlacedMark | None:
    """Return the place of a mark less its margin, or None if it is not in this collection."""
    tiles = [
        t
        for t in catalogue.tiles_of(mark.path, mark.plane)
        if intersection(t.grid.window, mark.box)
    ]
    if not tiles or intersection(mark.box, (0, 0, *tiles[0].record.image_shape)) != mark.box:
        return None
    labels = {region.label for region in regions}
    footprints = [each for tile in tiles if (each := _footprint(mark, tile, labels, margin)).cover]
    if not footprints:
        return None
    footprints.sort(key=lambda footprint: -footprint.total.sum())
    specimens: list[Specimen | None] = [None] * len(regions)
    for label in labels & footprints[0].cover.keys() or labels:
        places = [place for place, region in enumerate(regions) if region.label == label]
        cover = footprints[0].cover.get(label, footprints[0].total)
        found = _best_nodes(footprints[0], cover, len(places), mark.grade)
        paired = _paired(found, [regions[place].pieces[0].specimen for place in places])
        for specimen, place in zip(found, paired, strict=True):
            specimens[places[place]] = specimen
        if label not in footprints[0].cover:  # painted in labels that the query has lost
            break
    return PlacedMark(mark, footprints, specimens)


def _footprint(mark: Mark, tile: Tile, labels: set[int], margin: float) -> Footprint:
    working = tile.grid.reduce(mark.patch)
    if margin and working.any():
        working = narrowed(working, margin / float(tile.grid.step.mean()))
    painted = (working > 0) & (tile.leaf_map() > 0)
    values, leaves = working[painted], tile.leaf_map()[painted]
    if len(labels) == 1:
        values = np.full(len(values), min(labels))
    count = len(tile.leaf_areas) + 1
    cover = {
        int(label): np.bincount(leaves[values == label], minlength=count)[1:].astype(np.float64)
        for label in np.unique(values)
    }
    return Footprint(tile, cover)


def _best_nodes(footprint: Footprint, cover: Doubles, most: int, grade: float) -> list[Specimen]:
    """Take the node that overlaps the mask best, then the best for what is left, and so on."""
    block, item = footprint.tile.block, footprint.tile.item
    masked, left = cover > 0.5 * footprint.tile.leaf_areas, cover.copy()
    found: list[Specimen] = []
    while len(found) < most and left.sum() > 0.1 * cover.sum():
        node = int(block.node_starts[item] + footprint.node_overlaps(left).argmax())
        specimen = Specimen.of_node(block, node)
        left[specimen.leaves] = 0
        leaves = masked if masked.any() else specimen.leaves
        found.append(replace(specimen, leaves=leaves, grade=grade))
    return found


def _paired(found: Sequence[Specimen], pieces: Sequence[Specimen]) -> list[int]:
    """Give each found node the piece of its label that lies on the same side of the others."""
    if len(pieces) == 1:
        return [0] * len(found)
    from scipy.optimize import linear_sum_assignment

    here, there = (np.array([s.row("node.geometry")[:2] for s in side]) for side in (found, pieces))
    agreement = (here - here.mean(axis=0)) @ (there - there.mean(axis=0)).T
    places: list[int] = linear_sum_assignment(agreement, maximize=True)[1].tolist()
    return places
