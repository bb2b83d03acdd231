"""How well every node of an item outlines one of many objects."""

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Labels, Longs
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.table import RegionTable


def best_overlaps(
    table: RegionTable, item: int, leaf_maps: NDArray[np.uint16], objects: Labels, areas: Doubles
) -> tuple[Doubles, Longs]:
    """Return each node's best IoU with an object, and that object's place in `areas`.

    `objects` numbers them from 1, in working pixels. They may reach beyond the item.
    """
    from scipy.sparse import csr_array

    inside, leaf_areas = objects > 0, table.leaf_areas(item)
    leaves = leaf_maps[:, inside]
    pairs = leaves.ravel(), np.tile(objects[inside] - 1, len(leaves))
    cover = csr_array((np.ones(leaves.size), pairs), (len(leaf_areas) + 1, max(len(areas), 1)))
    starts, numbers = cover.indptr[1:].astype(np.int64), cover.indices.astype(np.int64)
    spans, own = table.item_spans(item).astype(np.int64), table.node_totals(item, leaf_areas)
    return _best_overlaps(starts[spans], numbers, cover.data, own, areas.astype(np.float64))


@kernel
def _best_overlaps(
    ranges: Longs, numbers: Longs, counts: Doubles, node_areas: Doubles, areas: Doubles
) -> tuple[Doubles, Longs]:
    ious, best = np.zeros(len(ranges)), np.zeros(len(ranges), np.int64)
    shared = np.zeros(len(areas))
    for node in range(len(ranges)):
        for entry in range(ranges[node, 0], ranges[node, 1]):
            shared[numbers[entry]] += counts[entry]
        for number in numbers[ranges[node, 0] : ranges[node, 1]]:
            iou = shared[number] / (node_areas[node] + areas[number] - shared[number])
            if iou > ious[node]:
                ious[node], best[node] = iou, number
            shared[number] = 0
    return ious, best
