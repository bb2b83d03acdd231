"""The papers' colour: a histogram of the leaves' mean colours, under a quadratic form (6.5.2).

The distance is q'Wq + t'Wt - 2 (Wq)·t. The middle term is stored for each node, and the last is
a sum over leaves, so one pass gives it for a whole tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors.base import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.tree import Forest

_LEVELS = 16
_BIN_WIDTH = 256 / _LEVELS


def bin_similarity(distance: NDArray[np.floating]) -> Doubles:
    """Return w_ij for colours `distance` apart, on a scale of 0 to 255."""
    return np.exp(-np.asarray(distance, np.float64) / 20)


def _similarities(bins: NDArray[np.uint8]) -> Doubles:
    levels = bins.astype(np.float64)
    squares = (levels**2).sum(axis=1)
    apart = squares[:, None] + squares - 2 * np.einsum("ic,jc->ij", levels, levels)
    return bin_similarity(_BIN_WIDTH * np.sqrt(apart))


@dataclass(frozen=True, eq=False)
class _HistogramProbe:
    bins: NDArray[np.uint8]  # (n, channels)
    shares: Doubles
    energy: float  # q'Wq


class LeafColour(Descriptor[_HistogramProbe]):
    name, label = "colour", "Colour"
    tooltip = "The histogram of the region's colours (ω_histo)."

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        (scene,) = forest.scenes
        means = scene.leaves.means + np.where(scene.pixels.signed, 128 / 255, 0)
        bins = np.clip((means * 255 + 1e-3) // _BIN_WIDTH, 0, _LEVELS - 1).astype(np.uint8)
        palette, entry = np.unique(bins, axis=0, return_inverse=True)
        histograms = scene.node_means(entry.reshape(-1, 1) == np.arange(len(palette)))
        energy = np.einsum("nb,nb->n", histograms @ _similarities(palette), histograms)
        return {"colour.bins": bins, "colour.energy": energy}

    def probe(
        self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching
    ) -> _HistogramProbe:
        if len(set(matching.channel_weights)) > 1:
            raise SettingsError(
                "The classic method has no channel weights. Choose channels when indexing, "
                "or use the default method."
            )
        (table, item), inside = example.place, example.leaves
        bins = table.of_item("colour.bins", item)[inside]
        palette, entry = np.unique(bins, axis=0, return_inverse=True)
        areas = np.bincount(entry.ravel(), table.leaf_areas(item)[inside])
        shares = areas / areas.sum()
        return _HistogramProbe(palette, shares, float(shares @ _similarities(palette) @ shares))

    def distances(self, probe: _HistogramProbe, table: RegionTable, nodes: Longs) -> Floats:
        items, distances = np.unique(table.items_of(nodes)), np.empty(table.n_nodes, np.float32)
        n_channels = probe.bins.shape[1]
        by_squared_steps = bin_similarity(_BIN_WIDTH * np.sqrt(np.arange(n_channels * 15**2 + 1)))
        _quadratic_forms(
            probe.bins, probe.shares, probe.energy, by_squared_steps,
            table.per_leaf("colour.bins", n_channels), table.per_leaf(schema.LEAF_EXTENT, 2),
            table.per_node("colour.energy"), table.spans, table.node_starts, table.leaf_starts,
            items, distances,
        )  # fmt: skip
        return distances[nodes]


@kernel
def _quadratic_forms(
    query_bins: NDArray[np.uint8], shares: Doubles, query_energy: float, similarity: Doubles,
    bins: NDArray[np.uint8], extent: Floats, energy: Doubles, spans: NDArray[np.uint16],
    node_starts: Longs, leaf_starts: Longs, items: Longs, distances: Floats,
) -> None:  # fmt: skip
    for item in items:
        first, count = leaf_starts[item], leaf_starts[item + 1] - leaf_starts[item]
        running = np.zeros((count + 1, 2))
        for leaf in range(count):
            likeness = 0.0
            for entry in range(len(shares)):
                steps = 0
                for channel in range(bins.shape[1]):
                    step = np.int64(bins[first + leaf, channel]) - query_bins[entry, channel]
                    steps += step * step
                likeness += shares[entry] * similarity[min(steps, len(similarity) - 1)]
            running[leaf + 1, 0] = running[leaf, 0] + extent[first + leaf, 0]
            running[leaf + 1, 1] = running[leaf, 1] + extent[first + leaf, 0] * likeness
        for node in range(node_starts[item], node_starts[item + 1]):
            start, stop = spans[node, 0], spans[node, 1]
            cross = (running[stop, 1] - running[start, 1]) / (running[stop, 0] - running[start, 0])
            distances[node] = max(query_energy + energy[node] - 2 * cross, 0.0)
