"""The papers' shape: Eq. 6.3, the CSS matching cost plus eccentricity and circularity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_bpt_retrieval.engine.arrays import Arrays, Floats, Longs
from napari_bpt_retrieval.engine.descriptors import css
from napari_bpt_retrieval.engine.descriptors.base import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.scanner.table import RegionTable, require
from napari_bpt_retrieval.engine.tree import Forest
from napari_bpt_retrieval.engine.tree.moments import C11, C20_IMAGINARY, C20_REAL


@dataclass(frozen=True, eq=False)
class _ContourProbe:
    peaks: Floats
    ratios: Floats  # eccentricity and circularity
    mirrored: bool


class Contour(Descriptor[_ContourProbe]):
    name, label = "shape", "Shape"
    tooltip = "The bends of the outer outline, its eccentricity and circularity (ω_shape)."
    is_expensive = True

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        (scene,) = forest.scenes
        partition, n_nodes = scene.leaves.partition, len(scene.tree)
        peaks, circularity = np.zeros((n_nodes, css.MOST_PEAKS, 2), np.float32), np.ones(n_nodes)
        first_run = np.unique(partition.runs[:, 0], return_index=True)[1]
        for node, (start, stop) in list(enumerate(scene.tree.spans.tolist()))[scene.first_wanted :]:
            _, row, column, _ = partition.runs[first_run[start:stop].min()].tolist()
            contour = css.outer_contour(partition.labels, start, stop, (row, column))
            peaks[node], circularity[node] = css.contour_shape(contour)
        spread = scene.moments[:, C11]
        uneven = np.hypot(scene.moments[:, C20_REAL], scene.moments[:, C20_IMAGINARY])
        eccentricity = (spread + uneven) / np.maximum(spread - uneven, 1e-3)  # λ1 / λ2
        ratios = np.column_stack([eccentricity, circularity]).astype(np.float32)
        return {"shape.peaks": peaks, "shape.ratios": ratios}

    def probe(
        self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching
    ) -> _ContourProbe:
        peaks, ratios = example.row("shape.peaks"), example.row("shape.ratios")
        return _ContourProbe(peaks.copy(), ratios.copy(), bool(matching.mirrored))

    def distances(self, probe: _ContourProbe, table: RegionTable, nodes: Longs) -> Floats:
        matching = css.css_costs(probe.peaks, _peaks(table), nodes, probe.mirrored)
        return matching + _ratio_errors(probe.ratios, table.per_node("shape.ratios", 2)[nodes])

    def add_bounds(
        self, probe: _ContourProbe, table: RegionTable, items: Longs, factor: float, totals: Floats
    ) -> None:
        errors = _ratio_errors(probe.ratios, table.per_node("shape.ratios", 2))
        totals += np.float32(factor) * (errors + css.height_bounds(probe.peaks, _peaks(table)))


def _peaks(table: RegionTable) -> Floats:
    peaks = table.per_node("shape.peaks")
    require(peaks.shape[1:] == (css.MOST_PEAKS, 2))
    return peaks


def _ratio_errors(query: Floats, ratios: Floats) -> Floats:
    one, other = (abs(ratios[:, i] - query[i]) / np.maximum(ratios[:, i], query[i]) for i in (0, 1))
    return np.asarray(one + other, np.float32)
