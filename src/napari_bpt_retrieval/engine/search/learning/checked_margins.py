"""How far beyond a tree's nodes the user draws an outline, as checked frames show it.

A node ends at an object's sharpest edge, and people often include a halo or a membrane as well.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from napari_bpt_retrieval.engine.arrays import Doubles, Labels
from napari_bpt_retrieval.engine.scanner.overlaps import best_overlaps
from napari_bpt_retrieval.engine.schema import SEARCHABLE
from napari_bpt_retrieval.engine.search.checks import Check
from napari_bpt_retrieval.engine.search.learning.checked_nodes import (
    CheckedTile,
    in_reading_order,
    read_checked_tiles,
)
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel

_MARGINS = np.array([0, 1, 1.5, 2, 3, 4])  # in working pixels
_SAME_OBJECT = 0.45  # the IoU from which a node shows where an object's edge lies
_FEWEST_OBJECTS, _MOST_OBJECTS = 8, 300
_LEAST_GAIN = 0.015  # in mean IoU; masks stay as they are for less


def fit_margins(model: CostModel, checks: Sequence[Check]) -> dict[int, float]:
    """Return the margin, in working pixels, of each tree whose nodes gain by one."""
    name, by_tree = model.query.name, defaultdict(list)
    if model.settings.margin is not None or len(model.query.parts) > 1:
        return {}
    for check in in_reading_order(each for each in checks if each.objects.get(name)):
        for tile in read_checked_tiles(check, model.catalogue.plain):
            for tree, ious in _measure_margins(tile, *tile.number_objects(check.objects[name])):
                by_tree[tree].append(ious)
        if len(by_tree[0]) >= _MOST_OBJECTS:
            break
    means = {n: np.mean(own, axis=0) for n, own in by_tree.items() if len(own) >= _FEWEST_OBJECTS}
    return {
        tree: float(_MARGINS[ious.argmax()])
        for tree, ious in means.items()
        if ious.max() >= ious[0] + _LEAST_GAIN
    }


def _measure_margins(
    tile: CheckedTile, numbers: Labels, areas: Doubles
) -> Iterator[tuple[int, Doubles]]:
    """Yield a tree, and the IoU at each margin between an object and that tree's best node."""
    table, item = tile.table, tile.item
    ious, objects = best_overlaps(table, item, tile.leaf_maps, numbers, areas)
    spans, boxes = table.item_spans(item), ndimage.find_objects(numbers)
    is_near = (ious >= _SAME_OBJECT) & (table.kinds[table.item_nodes(item)] & SEARCHABLE > 0)
    nodes = np.flatnonzero(is_near)[np.argsort(ious[is_near], kind="stable")]
    trees = np.searchsorted(table.tree_starts(item), spans[nodes, 0], side="right") - 1
    best = dict(zip(zip(trees.tolist(), objects[nodes].tolist(), strict=True), nodes, strict=True))
    for (tree, place), node in best.items():
        pad = int(_MARGINS[-1]) + min(each.stop - each.start for each in boxes[place]) // 2
        window = tuple(slice(max(each.start - pad, 0), each.stop + pad) for each in boxes[place])
        leaves, own = tile.leaf_maps[tree][window], numbers[window] == place + 1
        away = ndimage.distance_transform_edt(
            (leaves <= spans[node, 0]) | (leaves > spans[node, 1])
        )
        widened = away <= _MARGINS[:, None, None]
        yield tree, (widened & own).sum(axis=(1, 2)) / (widened | own).sum(axis=(1, 2))
