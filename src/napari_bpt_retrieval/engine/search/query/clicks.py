"""Which of the nodes under a click is the object that was meant."""

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.descriptors.cues import CUE_STEP, cue_names
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.search.query.window import AnalysedWindow

_SMALLEST_SHARE = 0.6  # of the smallest object's square


def nodes_under(view: AnalysedWindow, point: tuple[int, int]) -> tuple[Longs, Doubles]:
    """Return the nodes that hold a working pixel, from small to large, and their scores."""
    nodes, cues = click_cues(view, point)
    weights = FITTED["learned" if len(view.leaf_maps) > 1 else "default"]["click"]
    return nodes, np.asarray(sum(weight * cues[name] for name, weight in weights.items()))


def click_cues(view: AnalysedWindow, point: tuple[int, int]) -> tuple[Longs, dict[str, Doubles]]:
    """Return the nodes of every tree that hold a working pixel, and what speaks for each."""
    table, leaves = view.table, view.leaf_maps[:, point[0], point[1]].astype(np.int64) - 1
    areas = table.node_totals(0, table.leaf_areas(0))
    holds = (table.spans[:, :1] <= leaves) & (leaves < table.spans[:, 1:])
    nodes = np.flatnonzero(holds.any(axis=1))
    nodes = nodes[np.argsort(areas[nodes], kind="stable")]
    nodes = nodes[areas[nodes] >= min(_SMALLEST_SHARE * view.scene.smallest**2, areas[nodes[-1]])]
    stored = table.features(schema.NODE_CUES, nodes) * CUE_STEP
    share = np.log(areas[nodes] / areas.max())
    away = np.hypot(*(table.geometry[nodes, :2] - point).T)
    return nodes, {
        **dict(zip(cue_names(stored.shape[1]), stored.T, strict=False)),
        "share of image": share,
        "share of image, squared": share**2 / 8,
        "off centre": away / np.sqrt(areas[nodes]),
    }
