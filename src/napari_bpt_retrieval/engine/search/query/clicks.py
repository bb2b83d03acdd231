"""Which of the nodes under a click is the object that was meant."""

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Doubles, Longs
from napari_bpt_retrieval.engine.descriptors.cues import CUE_STEP, cue_names
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.search.query.window import AnalysedWindow

EXCESS_COST = 0.6  # against a missing pixel's: a part of an object makes the worse query
_TEMPERATURE = 2.0  # the weights are fitted to choose, which makes them too sure of themselves
_SMALLEST_SHARE = 0.6  # of the smallest object's square


def nodes_under(view: AnalysedWindow, point: tuple[int, int]) -> tuple[Longs, Doubles]:
    """Return the nodes that hold a working pixel, from small to large, and their scores.

    A node's score is its expected Tversky index with the object, which may be any of them. So where
    a part and the whole are both likely, one that is near to both wins.
    """
    nodes, cues = click_cues(view, point)
    weights = FITTED["learned" if len(view.leaf_maps) > 1 else "default"]["click"]
    odds = np.asarray(sum(weight * cues[name] for name, weight in weights.items()))
    chances = np.exp((odds - odds.max()) / _TEMPERATURE)
    areas = view.table.node_totals(0, view.table.leaf_areas(0))[nodes]
    shared = np.minimum(areas[:, None], areas)
    indices = shared / (areas + EXCESS_COST * (areas[:, None] - shared))
    return nodes, np.asarray(indices @ chances / chances.sum())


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
    is_colour = any(view.scene.pixels.signed)
    away = np.hypot(*(table.geometry[nodes, :2] - point).T)
    return nodes, {
        **dict(zip(cue_names(stored.shape[1]), stored.T, strict=False)),
        "share of image": share,
        "share of image, squared": share**2 / 8,
        # Things in colour pictures tend to be larger, and to have parts that look whole.
        "share of colour image": is_colour * share,
        "share of colour image, squared": is_colour * share**2 / 8,
        "off centre": away / np.sqrt(areas[nodes]),
    }
