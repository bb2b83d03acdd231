"""A pretrained model's patch features, pooled over regions.

Patches are stored, not nodes. A dot product with a node's mean is a sum over its leaves, and so
over patches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors import dinov2, patch_codes
from napari_bpt_retrieval.engine.descriptors.base import ItemwiseDescriptor, Matching, Specimen
from napari_bpt_retrieval.engine.descriptors.block import Block, Longs, require
from napari_bpt_retrieval.engine.descriptors.patch_codes import Codes, Links
from napari_bpt_retrieval.engine.descriptors.ridge import fit_ridge
from napari_bpt_retrieval.engine.descriptors.structure import Arrays
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.lanes import LANES, nibble_dots, side_by_side, store
from napari_bpt_retrieval.engine.tree import Pixels, Scene
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.partition import Doubles, linked_groups

_LARGEST_STEP = 1900  # 17 times this fits 16 bits
_PENALTY = 0.003
_COVERAGE_WEIGHT = 0.35
_REPULSION = 0.15
_ALIKE = 0.5  # of the way from the background's likeness to the object's own
# A query's image is described twice, as it is and with its paint; the model runs once.
_recent_codes: WeakKeyDictionary[Pixels, Codes] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class _Directions:
    mean: Doubles  # of the region, of length 1
    telling: Doubles  # with `offset`, scores the object 1 and its background 0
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
    needs_model = True

    model: str = dinov2.DEFAULT_MODEL

    def prepare(self) -> None:
        dinov2.load_model(self.model)

    def recall(self, pixels: Pixels, block: Block, item: int) -> None:
        codes = patch_codes.codes_of(block, item)
        rows, columns = dinov2.patch_grid(pixels.channels.shape[1:], 2 * codes.shape[1])
        require(len(codes) >= rows * columns)
        _recent_codes[pixels] = codes[: rows * columns].reshape(rows, columns, -1).copy()

    def describe(self, scene: Scene) -> Arrays:
        pixels, labels = scene.pixels, scene.leaves.partition.labels
        if pixels not in _recent_codes:
            _recent_codes[pixels] = patch_codes.encode(
                dinov2.patch_features(self.model, pixels.rgb())
            )
        rows, columns, width = _recent_codes[pixels].shape
        codes = _recent_codes[pixels].reshape(-1, width)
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
        self, example: Specimen, marks: Sequence[Specimen], matching: Matching
    ) -> _Directions:
        means, lessons = [], []
        for specimen in (example, *marks):
            block, item, inside = specimen.block, specimen.item, specimen.leaves
            codes, links = patch_codes.codes_of(block, item), block.of_item("learned.links", item)
            features, area = (
                patch_codes.leaf_features(codes, links, len(inside)),
                block.leaf_areas(item),
            )
            means.append(_unit((area * inside) @ features))
            if specimen.grade > 0:  # a rejected mask often lies on the right thing
                outside = ~(inside | _look_alikes(specimen, features, means[-1]))
                sides = [area * side / max(float(area @ side), 1) for side in (inside, outside)]
                lessons.append((features, specimen.grade * sides[0], specimen.grade * sides[1]))
        grades = np.array([1.0, *(mark.grade for mark in marks)])
        liked, disliked = np.maximum(grades, 0), np.maximum(-grades, 0)
        mean = liked @ np.array(means) / liked.sum()
        mean += _REPULSION * disliked @ (mean - np.array(means)) / (disliked.sum() + 3)
        return _Directions(_unit(mean), *fit_ridge(lessons, _PENALTY))

    def fill(self, probe: _Directions, block: Block, items: Longs, distances: Floats) -> None:
        self._run(probe, block, items, distances)

    def leaf_evidence(self, probe: _Directions, block: Block, item: int) -> Doubles:
        return self._run(probe, block, np.array([item], np.int64), np.empty(block.n_nodes, "f4"))

    def _run(self, probe: _Directions, block: Block, items: Longs, distances: Floats) -> Doubles:
        codes, links = (block.columns.array(f"learned.{name}") for name in ("codes", "links"))
        require(codes.shape[1:] == (len(probe.mean) // 4, LANES, 2) and links.shape[1] == 3)
        require(codes.dtype == np.uint8 and codes.flags.c_contiguous)
        directions = np.stack([probe.mean, probe.telling])
        units = np.maximum(abs(directions).max(axis=1), 1e-12) / _LARGEST_STEP
        whole = np.rint(directions / units[:, None])
        gains = units * patch_codes.STEP / np.sqrt(len(probe.mean))
        offsets = np.array([0, probe.offset]) - 7.5 * whole.sum(axis=1) * gains
        low, high = (half.reshape(-1, 2) for half in np.hsplit(whole, 2))
        # A byte counts its high half 16 times over.
        pairs = np.stack([high - 16 * low, 0 * low, low], axis=1).astype(np.int16, order="C")
        evidence = _score_items(
            codes.ctypes.data, np.array(block.columns.offsets("learned.codes")), links,
            np.array(block.columns.offsets("learned.links")), pairs, gains, offsets,
            block.per_node("learned.length"), block.spans, block.node_starts, block.leaf_starts,
            items, distances,
        )  # fmt: skip
        return evidence


def _look_alikes(specimen: Specimen, features: Floats, mean: Doubles) -> NDArray[np.bool_]:
    """Return the leaves that are like the specimen, in groups that lie apart from it."""
    inside, areas = specimen.leaves, specimen.block.leaf_areas(specimen.item)
    likeness = features @ mean
    own, other = (areas * s @ likeness / max(float(areas @ s), 1) for s in (inside, ~inside))
    alike = inside | (likeness > other + _ALIKE * (own - other))
    ends = specimen.block.leaf_edges(specimen.item)[:, :2]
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
