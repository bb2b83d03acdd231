"""The sets of leaves that one piece of rough paint may mean, and how likely each is.

A guess's score is a weighted sum of the cues named here. The weights were fitted to simulated
rough paint on five public sets at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors.structure import LOOK_STEP, describe_looks
from napari_bpt_retrieval.engine.images import bounding_box
from napari_bpt_retrieval.engine.search.leaf_labelling import (
    LeafGraph,
    Mask,
    log_density,
    typical_rows,
)
from napari_bpt_retrieval.engine.search.query.outline_fit import edge_profile
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.filters import Floats
from napari_bpt_retrieval.engine.tree.moments import COLUMN, ROW
from napari_bpt_retrieval.engine.tree.partition import Doubles

Cues = Mapping[str, Doubles]

_CLICK_WEIGHTS = {
    "weak outline": -15.4,
    "unlike surroundings": 5.5,
    "on the border": -15.6,
    "ragged": -4.5,
    "share of image": -1.2,
    "share of image, squared": -0.28,
    "share of parent": -1.0,
    "off centre": -5.0,
}
_PAINT_WEIGHTS = {
    "weak outline": -6.9,
    "unlike surroundings": 5.4,
    "on the border": -8.5,
    "ragged": -1.7,
    "off centre": -7.6,
    "excess growth": -2.7,
    "excess shrinkage": -5.5,
    "paint held": 6.0,
    "moved": 2.9,
    "moved to an edge": 6.6,
    "moved inwards": -3.0,
    "moved outwards": -2.7,
    "grown": 3.2,
    "share of parent": 3.8,
}
_MOST_NODES = 40
_PAINTED_SHARES = (0.15, 0.25, 0.4)  # every node with this much paint on it, together
_GROWTH = (0.6, 1.0)  # of the paint's equivalent radius


def _score(cues: Cues, weights: Mapping[str, float]) -> Doubles:
    return np.asarray(sum(weight * cues[name] for name, weight in weights.items()), np.float64)


@dataclass(frozen=True, eq=False)
class Guesser:
    scene: Scene

    def nodes_under(self, leaf: int) -> tuple[NDArray[np.intp], Doubles]:
        """Return the nodes that hold a leaf, from small to large, and their scores for a click."""
        scene, spans = self.scene, self.scene.tree.spans
        nodes = np.flatnonzero((spans[:, 0] <= leaf) & (leaf < spans[:, 1]))
        nodes = nodes[scene.area[nodes] >= min(0.6 * scene.smallest**2, scene.area[nodes[-1]])]
        share = np.log(scene.area[nodes] / scene.leaves.area.sum())
        cues = {
            **self._object_cues(self.leaves_of(nodes), self._centres[leaf]),
            "share of image": share,
            "share of image, squared": share**2,
            "share of parent": self._share_of_parent(nodes),
        }
        return nodes, _score(cues, _CLICK_WEIGHTS)

    def leaves_of(self, nodes: NDArray[np.intp]) -> Mask:
        """Return (n, n_leaves)."""
        spans, leaves = self.scene.tree.spans[nodes], np.arange(self.scene.tree.n_leaves)
        return np.asarray((spans[:, :1] <= leaves) & (leaves < spans[:, 1:]))

    def guesses(self, paint: Mask, barred: Mask) -> Mask:
        """Return sets of leaves, likeliest first, for paint that lies on the scene's pixels."""
        scene = self.scene
        cover = scene.leaves.partition.sums(paint[None].astype(np.float32))[:, 0]
        if cover.sum() < scene.smallest**2 / 2:
            nodes, scores = self.nodes_under(int(cover.argmax()))
            sets = self.leaves_of(nodes) & ~barred
        else:
            sets, cues = self._for_paint(paint, cover, barred)
            scores = _score(cues, _PAINT_WEIGHTS)
        order = np.argsort(-scores, kind="stable")
        sets = sets[order]
        return sets[(sets @ cover > 0) & (sets @ scene.leaves.area >= 0.6 * scene.smallest**2)]

    def _for_paint(self, paint: Mask, cover: Doubles, barred: Mask) -> tuple[Mask, Cues]:
        scene, painted = self.scene, cover.sum()
        radius = float(np.sqrt(painted / np.pi))
        depth, profile = _depth(paint, 3 * radius + 5), edge_profile(paint, scene.pixels)
        offsets, strengths = profile.likely_offsets()
        moved = [
            self._snapped(depth + by, max(2, abs(by) / 2, 0.1 * radius)) for by in offsets.tolist()
        ]
        grown = [self._snapped(depth + by * radius, by * radius) for by in _GROWTH]
        shared = scene.tree.sums(cover[:, None])[:, 0]
        joined = [
            self.leaves_of(np.flatnonzero(shared >= share * scene.area)).sum(axis=0) > 0
            for share in _PAINTED_SHARES
        ]
        overlap = shared / (scene.area + painted - shared) * (shared >= 0.25 * painted)
        nodes = np.argsort(-overlap, kind="stable")[: min(_MOST_NODES, np.count_nonzero(overlap))]
        sets = np.vstack([moved, grown, joined, self.leaves_of(nodes)]) & ~barred
        growth = np.log(np.maximum(sets @ scene.leaves.area, 1) / painted)

        def from_place(first: int, values: Any) -> Doubles:
            return np.pad(np.asarray(values, np.float64), (first, len(sets) - first - len(values)))

        return sets, {
            **self._object_cues(sets, cover @ self._centres / painted),
            "excess growth": np.maximum(growth - 1.3, 0),
            "excess shrinkage": np.maximum(-growth - 0.5, 0),
            "paint held": sets @ cover / painted,
            "moved": from_place(0, [1] * len(moved)),
            "moved to an edge": from_place(0, np.log(strengths)),
            "moved inwards": from_place(0, np.maximum(-offsets, 0) / radius),
            "moved outwards": from_place(0, np.maximum(offsets, 0) / radius),
            "grown": from_place(len(moved), [1] * len(grown)),
            "share of parent": from_place(len(sets) - len(nodes), self._share_of_parent(nodes)),
        }

    def _snapped(self, depth: Floats, band: float) -> Mask:
        """Return the leaves inside an outline that is only known to within `band` pixels."""
        leaves = self.scene.leaves
        inside = leaves.partition.means(np.clip(depth / band, -2, 2)[None])[:, 0]
        far = inside < -1.99
        sides = np.clip(inside, 0, 1), np.clip(-inside, 0, 1) * np.where(far, 0.1, 1)
        own, other = (
            log_density(self._looks, typical_rows(self._looks, leaves.area * side, 96), 0.05, 1e-3)
            for side in sides
        )
        return self._graph.label(3 * inside + 0.5 * (own - other) - 20 * far, inside > 0, 6)

    def _object_cues(self, sets: Mask, paint_centre: Doubles) -> Cues:
        leaves, graph, held = self.scene.leaves, self.scene.leaves.graph, sets.astype(np.float64)
        one, other = held[:, graph.ends[:, 0]], held[:, graph.ends[:, 1]]
        crossed = abs(one - other) * graph.length
        length, area = crossed.sum(axis=1), np.maximum(held @ leaves.area, 1)
        weak = (crossed @ (1 / (graph.contrast / graph.length + 0.1)) + 1) / (length + 0.1)
        around = (crossed * other) @ leaves.histograms[graph.ends[:, 0]]
        around += (crossed * one) @ leaves.histograms[graph.ends[:, 1]]
        shares = held * leaves.area / area[:, None]
        apart = np.sqrt(shares @ leaves.histograms) - np.sqrt(around / (length[:, None] + 0.1))
        outline = np.maximum(length + held @ graph.border, 1)
        return {
            "weak outline": np.log(weak),
            "unlike surroundings": np.log(np.linalg.norm(apart, axis=1) + 0.05),
            "on the border": held @ graph.border / outline,
            "ragged": np.log(outline / np.sqrt(area)),
            "off centre": np.hypot(*(shares @ self._centres - paint_centre).T) / np.sqrt(area),
        }

    def _share_of_parent(self, nodes: NDArray[np.intp]) -> Doubles:
        return np.log(self.scene.area[nodes] / self.scene.area[self.scene.tree.parent[nodes]])

    @cached_property
    def _centres(self) -> Doubles:
        return self.scene.moments[: self.scene.tree.n_leaves, [ROW, COLUMN]]

    @cached_property
    def _looks(self) -> Doubles:
        return np.asarray(describe_looks(self.scene)["leaf.look"] * LOOK_STEP, np.float64)

    @cached_property
    def _graph(self) -> LeafGraph:
        graph = self.scene.leaves.graph
        return LeafGraph.of(graph.ends, graph.length, graph.contrast / graph.length, graph.border)


def _depth(paint: Mask, reach: float) -> NDArray[Any]:
    """Return how far inside the paint's outline each pixel lies, down to -reach."""
    from scipy import ndimage

    (top, left, bottom, right), pad = bounding_box(paint), int(reach) + 1
    near = np.s_[max(top - pad, 0) : bottom + pad, max(left - pad, 0) : right + pad]
    inside = ndimage.distance_transform_edt(paint[near]) - 0.5
    outside = ndimage.distance_transform_edt(~paint[near]) - 0.5
    depth = np.full(paint.shape, -reach, np.float32)
    depth[near] = np.where(paint[near], inside, -outside)
    return depth
