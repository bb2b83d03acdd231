"""The sets of leaves that one piece of rough paint may mean, and how likely each is.

A guess's score is a weighted sum of the cues named here. The weights were fitted to simulated
rough paint on twelve public sets at once, by benchmarks/fit_readings.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Floats
from napari_bpt_retrieval.engine.descriptors.structure import LOOK_STEP, describe_looks
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.images import bounding_box
from napari_bpt_retrieval.engine.search.leaf_labelling import LeafGraph, log_density, typical_rows
from napari_bpt_retrieval.engine.search.query.outline_fit import edge_profile
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.moments import COLUMN, ROW

Cues = Mapping[str, Doubles]

_MOST_NODES, _MOST_CIRCLED = 40, 8
_PAINTED_SHARES = (0.15, 0.25, 0.4)  # every node with this much paint on it, together
_GROWTH = (0.6, 1.0)  # of the paint's equivalent radius
# Log-odds that a leaf needs, of being like the paint's core and not its outside.
_STANDING_OUT = (0, 1, 2.5)


def _score(cues: Cues, weights: Mapping[str, float]) -> Doubles:
    return np.asarray(sum(weight * cues[name] for name, weight in weights.items()), np.float64)


def _best(scores: Doubles, count: int) -> NDArray[np.intp]:
    """Return the places of the highest scores above 0."""
    return np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(scores))]


@dataclass(frozen=True, eq=False)
class Guesser:
    """Proposes and scores sets of leaves for the paint on one scene."""

    scene: Scene
    masks: Sequence[Bools] = ()  # the leaves of a network's masks near the paint

    def leaves_of(self, nodes: NDArray[np.intp]) -> Bools:
        """Return (n, n_leaves)."""
        spans, leaves = self.scene.tree.spans[nodes], np.arange(self.scene.tree.n_leaves)
        return np.asarray((spans[:, :1] <= leaves) & (leaves < spans[:, 1:]))

    def guesses(self, paint: Bools, excluded: Bools) -> Bools:
        """Return sets of leaves, likeliest first, for more than a click on the scene."""
        scene, cover = self.scene, self.scene.leaves.partition.cover(paint)
        sets, cues = self.for_paint(paint, excluded)
        scores = _score(cues, FITTED["guesses"])
        order = np.argsort(-scores, kind="stable")
        sets = sets[order]
        return sets[(sets @ cover > 0) & (sets @ scene.leaves.area >= 0.6 * scene.smallest**2)]

    def for_paint(self, paint: Bools, excluded: Bools) -> tuple[Bools, Cues]:
        """Return the sets of leaves that more than a click may mean, and their cues."""
        partition = self.scene.leaves.partition
        cover, areas = partition.cover(paint), partition.area
        radius = float(np.sqrt(cover.sum() / np.pi))
        depth, profile = _depth(paint, 3 * radius + 5), edge_profile(paint, self.scene.pixels)
        core = partition.cover(depth > depth.max() / 2)
        outside = partition.cover((depth < 0) & (depth > -max(2, radius / 4)))
        offsets, strengths = profile.likely_offsets()
        nodes = self._nodes_near(cover, core)
        kinds = {
            "moved": [
                self._snapped(depth + by, max(2, abs(by) / 2, radius / 10))
                for by in offsets.tolist()
            ],
            "grown": [self._snapped(depth + by * radius, by * radius) for by in _GROWTH],
            "stands out": self._standing_out(depth, cover, core, outside),
            "joined": self._joined(cover),
            "node": list(self.leaves_of(nodes)),
            "mask": list(self.masks),
        }
        sets = np.array([each for kind in kinds.values() for each in kind]) & ~excluded
        kind_of = np.repeat(list(kinds), [len(kind) for kind in kinds.values()])

        def only(kind: str, values: Any = 1) -> Doubles:
            cue = np.zeros(len(sets))
            cue[kind_of == kind] = values
            return cue

        area, held = np.maximum(sets @ areas, 1), sets @ cover / cover.sum()
        growth = np.log(area / cover.sum())
        return sets, {
            **self._object_cues(sets, cover @ self._centres / cover.sum()),
            "paint held": held,
            "unpainted": sets @ (areas - cover) / area,
            "excess growth": np.maximum(growth - 1.3, 0),
            "growth from thin paint": np.maximum(growth, 0) * np.log(radius / depth.max()),
            "unlike the paint's core": self._unlike(sets * areas, core),
            "left out, unlike the outside": (1 - held) * self._unlike(~sets * cover, outside),
            **{kind: only(kind) for kind in ("moved", "grown", "stands out")},
            "moved to an edge": only("moved", np.log(strengths)),
            "moved inwards": only("moved", np.maximum(-offsets, 0) / radius),
            "share of parent": only("node", self._share_of_parent(nodes)),
        }

    def _nodes_near(self, cover: Doubles, core: Doubles) -> NDArray[np.intp]:
        """Return the nodes that overlap the paint most, and small ones that it may circle."""
        area, painted = self.scene.area, cover.sum()
        shared, central = self.scene.tree.sums(np.column_stack([cover, core])).T
        large = shared >= 0.25 * painted
        circled = (
            ~large & (shared > np.maximum(0.08 * painted, 0.8 * area)) & (central > 0.3 * area)
        )
        overlap = shared / (area + painted - shared)
        return np.append(
            _best(overlap * large, _MOST_NODES), _best(central * circled, _MOST_CIRCLED)
        )

    def _joined(self, cover: Doubles) -> list[Bools]:
        shares = self.scene.tree.sums(cover[:, None])[:, 0] / self.scene.area
        return [
            self.leaves_of(np.flatnonzero(shares >= least)).sum(axis=0) > 0
            for least in _PAINTED_SHARES
        ]

    def _standing_out(
        self, depth: Floats, cover: Doubles, core: Doubles, outside: Doubles
    ) -> list[Bools]:
        """Return the painted leaves that are more like the paint's core than what lies outside."""
        leaves = self.scene.leaves
        deep = leaves.partition.means(np.clip(depth / depth.max(), -1, 1)[None])[:, 0]
        odds = self._likeness(core) - self._likeness(outside) + 3 * (deep - 0.3)
        return [
            self._graph.label(np.where(cover > leaves.area / 2, odds - least, -20), core > 0, 6)
            for least in _STANDING_OUT
        ]

    def _snapped(self, depth: Floats, band: float) -> Bools:
        """Return the leaves inside an outline that is only known to within `band` pixels."""
        leaves = self.scene.leaves
        inside = leaves.partition.means(np.clip(depth / band, -2, 2)[None])[:, 0]
        far = inside < -1.99
        own = self._likeness(leaves.area * np.clip(inside, 0, 1))
        other = self._likeness(leaves.area * np.clip(-inside, 0, 1) * np.where(far, 0.1, 1))
        return self._graph.label(3 * inside + 0.5 * (own - other) - 20 * far, inside > 0, 6)

    def _likeness(self, weights: Doubles) -> Doubles:
        """Return each leaf's log density among the leaves with these weights."""
        return log_density(self._looks, typical_rows(self._looks, weights, 96), 0.05, 1e-3)

    def _unlike(self, weights: Doubles, others: Doubles) -> Doubles:
        """Return the log distance between the colours of two weightings of the leaves."""
        one, other = (
            np.sqrt(each @ self.scene.leaves.histograms / (each.sum(axis=-1)[..., None] + 0.1))
            for each in (weights, others)
        )
        return np.asarray(np.log(np.linalg.norm(one - other, axis=-1) + 0.05), np.float64)

    def _object_cues(self, sets: Bools, paint_centre: Doubles) -> Cues:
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
        return np.asarray(describe_looks(self.scene)[schema.LEAF_LOOK] * LOOK_STEP, np.float64)

    @cached_property
    def _graph(self) -> LeafGraph:
        return LeafGraph.of(self.scene.leaves.graph)


def _depth(paint: Bools, reach: float) -> NDArray[Any]:
    """Return how far inside the paint's outline each pixel lies, down to -reach."""
    from scipy import ndimage

    (top, left, bottom, right), pad = bounding_box(paint), int(reach) + 1
    near = np.s_[max(top - pad, 0) : bottom + pad, max(left - pad, 0) : right + pad]
    inside = ndimage.distance_transform_edt(paint[near]) - 0.5
    outside = ndimage.distance_transform_edt(~paint[near]) - 0.5
    depth = np.full(paint.shape, -reach, np.float32)
    depth[near] = np.where(paint[near], inside, -outside)
    return depth
