"""The sections that a trained network outlines in a stack."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.index.stacks import Stack
from napari_bpt_retrieval.engine.search.catalogue import Catalogue, IndexedTile
from napari_bpt_retrieval.engine.search.checks import Checks
from napari_bpt_retrieval.engine.search.grid import Grid
from napari_bpt_retrieval.engine.search.overlap import Neighbours, OverlapRule
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.search.volumes.linking import Section
from napari_bpt_retrieval.engine.search.volumes.voxels import Voxels
from napari_bpt_retrieval.engine.unet.network import Maps
from napari_bpt_retrieval.engine.unet.stacking import SMOOTHING, find_sections, unpack_maps
from napari_bpt_retrieval.engine.unet.trees import FOREGROUND


def predict_sections(
    catalogue: Catalogue, network: TrainedNetwork, name: str, voxels: Voxels, checks: Checks
) -> Iterator[Section]:
    """Yield a class's checked sections, and then those of the network that repeat none."""
    stack, rule = voxels.stack, OverlapRule()
    taken: defaultdict[int, Neighbours[None]] = defaultdict(Neighbours)
    for z, image in enumerate(stack.slices):
        for mask in (m for check in checks.of(image, name) for m in check.objects[name]):
            taken[z].add(mask, None)
            yield Section(z, mask)
    # Larger ones first, since a tile's edge may cut an object that the next tile has whole.
    found = sorted(_outline(catalogue, network, name, voxels), key=lambda each: -each.mask.area)
    for z, mask, certainty in found:
        near = list(taken[z].near(mask))
        is_settled = checks.settle((stack.path, stack.plane_at(z)), mask, name)
        if mask.area and not (is_settled or rule.repeats(mask, near)):
            taken[z].add(mask := mask.without(near), None)
            yield Section(z, mask, certainty)


def _outline(
    catalogue: Catalogue, network: TrainedNetwork, name: str, voxels: Voxels
) -> Iterator[Section]:
    output = list(network.classes).index(name)
    labels = np.array([0, *network.unet.outputs[output].labels])
    labels = labels.astype(np.min_scalar_type(labels.max()))
    smoothing = SMOOTHING / network.unet.inputs.zoom / voxels.pixel_scale / voxels.spacing
    for grid, tiles in _tiles_with_maps(catalogue, voxels.stack).items():
        maps_at = partial(_maps_at, tiles, grid, output)
        for z, parts, foreground in find_sections(maps_at, voxels.stack.depth, smoothing):
            certainty = max((foreground - FOREGROUND) / (1 - FOREGROUND), 0)
            yield Section(z, grid.enlarge(labels[parts.labels], *parts.corner), certainty)


def _tiles_with_maps(catalogue: Catalogue, stack: Stack) -> dict[Grid, dict[int, IndexedTile]]:
    by_grid: defaultdict[Grid, dict[int, IndexedTile]] = defaultdict(dict)
    for z, image in enumerate(stack.slices):
        for tile in catalogue.tiles_of(*image):
            is_run = schema.NETWORK_MAPS in tile.table.columns.array_names
            if is_run and len(tile.table.of_item(schema.NETWORK_MAPS, tile.item)):
                by_grid[tile.grid][z] = tile
    return by_grid


def _maps_at(tiles: Mapping[int, IndexedTile], grid: Grid, output: int, z: int) -> Maps:
    if z not in tiles:  # the slice was never acquired
        nothing = np.zeros(grid.shape, np.float32)
        return Maps(nothing, nothing, np.zeros(grid.shape, np.intp))
    packed = tiles[z].table.of_item(schema.NETWORK_MAPS, tiles[z].item)
    return unpack_maps(packed, grid.shape, output)
