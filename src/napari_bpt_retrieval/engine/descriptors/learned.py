"""A pretrained model's patch features, pooled over regions.

Patches are stored, not nodes. A dot product with a node's mean is a sum over its leaves, and so
over patches.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Floats, Longs
from napari_bpt_retrieval.engine.descriptors import patch_codes
from napari_bpt_retrieval.engine.descriptors.base import Exemplar, ItemwiseDescriptor, Matching
from napari_bpt_retrieval.engine.descriptors.patch_codes import Links
from napari_bpt_retrieval.engine.descriptors.ridge import fit_ridge
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner.lanes import LANES, nibble_dots, side_by_side, store
from napari_bpt_retrieval.engine.scanner.table import RegionTable, require
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.partition import linked_groups

_LARGEST_STEP = 1900  # 17 times this fits 16 bits
_PENALTY = 0.003
_COVERAGE_WEIGHT = 0.35
_REPULSION = 0.15
_ALIKE = 0.5  # of the way from the background's likeness to the object's own


@dataclass(frozen=True, eq=False)
class _Directions:
    mean: Doubles  # of the region, of length 1
    discriminant: Doubles  # with `offset`, scores the object 1 and its background 0
    offset: float


@dataclass(frozen=True)
class Learned(ItemwiseDescriptor[_Directions]):
    """The angle to the query's mean feature, plus how badly a node covers what is like the query.

    The second part is 1 less the node's soft IoU with its image's `leaf_evidence`.
    """

    name, label = "learned", "Learned look"
    tooltip = "What a pretrained network (DINOv2) sees in the region."
    smallest_scale = 0.3
    gain_in_layout = 0.4

    def describe(self, scene: Scene) -> Arrays:
        labels, grid = scene.leaves.partition.labels, scene.pixels.patch_codes
        assert grid is not None
        rows, columns, width = grid.shape
        codes = grid.reshape(-1, width)
        patch_row = np.arange(labels.shape[0]) * rows // labels.shape[0]
        patch_column = np.arange(labels.shape[1]) * columns // labels.shape[1]
        pairs = labels.astype(np.int64) * len(codes) + patch_row[:, None] * columns + patch_column
        pairs, counts = np.unique(pairs[labels >= 0], return_counts=True)
        links = np.column_stack([*np.divmod(pairs, len(codes)), counts]).astype(np.uint16)
        means = scene.node_means(patch_codes.leaf_features(codes, links, scene.tree.n_leaves))
        lengths = np.linalg.norm(means, axis=1).astype(np.float32)
        return {
            "learned.codes": side_by_side(codes),
            "learned.links": links,
            "learned.length": lengths,
        }

    def probe(
        self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching
    ) -> _Directions:
        means, samples = [], []
        for exemplar in (example, *marks):
            table, item, inside = exemplar.table, exemplar.item, exemplar.leaves
            codes, links = patch_codes.codes_of(table, item), table.of_item("learned.links", item)
            features, area = (
                patch_codes.leaf_features(codes, links, len(inside)),
                table.leaf_areas(item),
            )
            means.append(_unit((area * inside) @ features))
            if exemplar.grade > 0:  # a rejected mask often lies on the right thing
                outside = ~(inside | _look_alikes(exemplar, features, means[-1]))
                sides = [area * side / max(float(area @ side), 1) for side in (inside, outside)]
                samples.append((features, exemplar.grade * sides[0], exemplar.grade * sides[1]))
        grades = np.array([1.0, *(mark.grade for mark in marks)])
        liked, disliked = np.maximum(grades, 0), np.maximum(-grades, 0)
        mean = liked @ np.array(means) / liked.sum()
        mean += _REPULSION * disliked @ (mean - np.array(means)) / (disliked.sum() + 3)
        return _Directions(_unit(mean), *fit_ridge(samples, _PENALTY))

    def fill(self, probe: _Directions, table: RegionTable, items: Longs, distances: Floats) -> None:
        self._run(probe, table, items, distances)

    def leaf_evidence(self, probe: _Directions, table: RegionTable, item: int) -> Doubles:
        return self._run(probe, table, np.array([item], np.int64), np.empty(table.n_nodes, "f4"))

    def _run(
        self, probe: _Directions, table: RegionTable, items: Longs, distances: Floats
    ) -> Doubles:
        codes, links = (table.columns.array(f"learned.{name}") for name in ("codes", "links"))
        require(codes.shape[1:] == (len(probe.mean) // 4, LANES, 2) and links.shape[1] == 3)
        require(codes.dtype == np.uint8 and codes.flags.c_contiguous)
        directions = np.stack([probe.mean, probe.discriminant])
        units = np.maximum(abs(directions).max(axis=1), 1e-12) / _LARGEST_STEP
        whole = np.rint(directions / units[:, None])
        gains = units * patch_codes.STEP / np.sqrt(len(probe.mean))
        offsets = np.array([0, probe.offset]) - 7.5 * whole.sum(axis=1) * gains
        low, high = (half.reshape(-1, 2) for half in np.hsplit(whole, 2))
        # A byte counts its high half 16 times over.
        pairs = np.stack([high - 16 * low, 0 * low, low], axis=1).astype(np.int16, order="C")
        evidence = _score_items(
            codes.ctypes.data, np.array(table.columns.offsets("learned.codes")), links,
            np.array(table.columns.offsets("learned.links")), pairs, gains, offsets,
            table.per_node("learned.length"), table.spans, table.node_starts, table.leaf_starts,
            items, distances,
        )  # fmt: skip
        return evidence


def _look_alikes(exemplar: Exemplar, features: Floats, mean: Doubles) -> NDArray[np.bool_]:
    """Return the leaves that are like the exemplar, in groups that lie apart from it."""
    inside, areas = exemplar.leaves, exemplar.table.leaf_areas(exemplar.item)
    likeness = features @ mean
    own, other = (areas * s @ likeness / max(float(areas @ s), 1) for s in (inside, ~inside))
    alike = inside | (likeness > other + _ALIKE * (own - other))
    ends = exemplar.table.leaf_graph(exemplar.item).ends
    groups = linked_groups(ends[alike[ends].all(axis=1)], len(inside))
    return np.asarray(alike & ~np.isin(groups, groups[inside]))


def _unit(vector: Doubles) -> Doubles:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


@kernel
def _score_items(
    address: int, code_starts: Longs, links: Links, link_starts: Longs,
    pairs: NDArray[np.int16], gains: Doubles, offsets: Doubles, lengths: Floats,
    spans: NDArray[np.uint16], node_starts: Longs, leaf_starts: Longs, items: Longs,
    distances: Floats,
) -> Doubles:  # fmt: skip
    # Returns the last item's leaf evidence.
    count, evidence = len(pairs) // 2, np.empty(0)
    stride = count * 2 * LANES
    for item in items:
        n_patches = LANES * (code_starts[item + 1] - code_starts[item])
        dots = np.empty((2, n_patches), np.float32)
        for first in range(0, n_patches, LANES):
            at = address + (code_starts[item] + first // LANES) * stride
            for which in range(2):
                found = nibble_dots(at, pairs, which * count, count, at + stride)
                store(dots, which * n_patches + first, found * gains[which] + offsets[which])
        n_leaves = leaf_starts[item + 1] - leaf_starts[item]
        sums = np.zeros((n_leaves + 1, 3))  # pixels, and both dot products; then running totals
        own = links[link_starts[item] : link_starts[item + 1]]
        for link in range(len(own)):
            leaf, patch, pixels = own[link, 0], own[link, 1], np.float32(own[link, 2])
            if leaf < n_leaves and patch < n_patches:
                sums[leaf + 1, 0] += pixels
                sums[leaf + 1, 1] += pixels * dots[0, patch]
                sums[leaf + 1, 2] += pixels * dots[1, patch]
        evidence, peak = np.empty(n_leaves), 0.3
        for leaf in range(n_leaves):
            evidence[leaf] = sums[leaf + 1, 2] / sums[leaf + 1, 0]
            peak = max(peak, min(evidence[leaf], 1.0))
        area = along = believed = 0.0
        for leaf in range(n_leaves):
            belief = min(max(2.5 / peak * evidence[leaf] - 1, 0.0), 1.0)
            area, along = area + sums[leaf + 1, 0], along + sums[leaf + 1, 1]
            believed += belief * sums[leaf + 1, 0]
            sums[leaf + 1, 0], sums[leaf + 1, 1], sums[leaf + 1, 2] = area, along, believed
        nodes = slice(node_starts[item], node_starts[item + 1])
        ranges, norms, out = spans[nodes], lengths[nodes], distances[nodes]
        totals = np.empty((3, len(out)), np.float32)
        for node in range(len(out)):
            for column in range(3):
                totals[column, node] = sums[ranges[node, 1], column] - sums[ranges[node, 0], column]
        one, everywhere = np.float32(1), np.float32(believed)
        for node in range(len(out)):  # apart from the loop above, so that it vectorises
            size, covered = totals[0, node], totals[2, node]
            angle = np.sqrt(max(one - totals[1, node] / (size * norms[node]), np.float32(0)))
            overlap = min(covered / (size + everywhere - covered), one)
            out[node] = angle + np.float32(_COVERAGE_WEIGHT) * (one - overlap)
    return evidence
