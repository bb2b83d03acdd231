"""From a network's maps to the log-odds that a node outlines one object.

Both models are logistic regressions, which benchmarks/fitting/fit_network.py fits.
"""

from collections.abc import Mapping

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.unet.network import Maps, Output
from napari_bpt_retrieval.engine.unet.watershed import Watershed

LEAST_ODDS, MOST_ODDS = -8.0, 4.0
_LEAST_SPREAD = 0.5  # of a log area: a few checked objects may be more alike than the rest
_SMALLER_LEEWAY = 0.35  # of a log area, which costs nothing, since a treated group may be smaller

Cues = Mapping[str, Doubles]


def weigh_cues(cues: Cues, model: str) -> Doubles:
    """Weigh `measure_basins` with the model "basins", or `measure_agreement` with "agreement"."""
    weights = FITTED["network"][model]
    odds = weights["offset"] + sum(weights[name] * values for name, values in cues.items())
    return np.asarray(np.clip(odds, LEAST_ODDS, MOST_ODDS), np.float64)


def measure_basins(found: Watershed, maps: Maps, output: Output, pixel_area: float) -> Cues:
    """Measure the nodes of the network's own tree. `pixel_area` is that of a working pixel."""
    basins, tree = found.basins, found.tree
    sums = basins.sums(np.stack([maps.foreground, maps.depth]))
    area, foreground, depth = tree.sums(np.column_stack([basins.area, sums])).T
    graph, ones = basins.graph(maps.depth), np.ones((tree.n_leaves, 1))
    shared, shared_depth = (
        tree.outline_sums(graph.ends, values, ones)[:, 0]
        for values in (graph.length, graph.contrast)
    )
    outline = shared + tree.sums(graph.border[:, None])[:, 0]
    rim = np.concatenate([basins.labels[[0, -1]].ravel(), basins.labels[:, [0, -1]].ravel()])
    is_cut = tree.sums(np.bincount(rim[rim >= 0], minlength=basins.count)[:, None] * ones)[:, 0] > 0

    is_root = tree.parent == np.arange(len(tree))
    apartness = np.where(is_root, found.peaks, found.dynamics[tree.parent])
    spread = max(output.log_area_spread, _LEAST_SPREAD)
    departure = (np.log(area * pixel_area) - output.log_area) / spread
    smallness = np.clip(-departure - _SMALLER_LEEWAY / spread - 1, 0, 4)
    return {
        "foreground": _logit(foreground / area),
        "peak": found.peaks,
        "mean depth": depth / area,
        "inner dynamic": np.sqrt(found.dynamics),
        "outer dynamic": np.log(np.minimum(apartness, 0.5) + 0.02),
        "depth on outline": shared_depth / outline,
        "shared outline": shared / outline,
        "too small": smallness * ~is_cut,
        "too small, but cut": smallness * is_cut,
        "too large": np.clip(departure - 0.5, 0, 4),
    }


def measure_agreement(foreground: Doubles, ious: Doubles, odds: Doubles) -> Cues:
    """Measure the index's nodes: their mean foreground, and the network's object that fits best."""
    return {
        "foreground": _logit(foreground),
        "IoU": ious,
        "IoU over a half": np.maximum(ious - 0.5, 0),
        "its odds": ious * np.maximum(odds, -MOST_ODDS),
    }


def _logit(probabilities: Doubles) -> Doubles:
    return np.asarray(np.log((probabilities + 0.02) / (1.02 - probabilities)), np.float64)
