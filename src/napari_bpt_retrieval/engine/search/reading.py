from collections.abc import Iterator
import numpy as np
from napari_bpt_retrieval.engine.search.grid import Patch
from napari_bpt_retrieval.engine.descriptors.wholeness import fragment_scores

Readings = Iterator[Patch]


def read_paint(paint, scene, grid, source, plane):
    yield paint


def nodes_under(scene, leaf):
    spans = scene.tree.spans
    nodes = np.flatnonzero((spans[:, 0] <= leaf) & (leaf < spans[:, 1]))
    return nodes.tolist(), int(np.argmin(fragment_scores(scene)[nodes]))
