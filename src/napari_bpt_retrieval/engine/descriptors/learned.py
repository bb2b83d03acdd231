"""What a pretrained network sees in a region, and how that differs from what lies around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Floats, Ints, Longs
from napari_bpt_retrieval.engine.descriptors.base import (
    Descriptor,
    Exemplar,
    Matching,
    features_of,
    move_query,
)
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace, spread_of
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.scanner import embeddings
from napari_bpt_retrieval.engine.scanner.embeddings import CONTRAST, INSIDE
from napari_bpt_retrieval.engine.scanner.fused import LinearTerm
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.tree import Forest, Scene

_RING_SAMPLES = 6  # leaves, evenly spaced along a node's outline, that stand for its surroundings
_LEAST_APARTNESS = 1e-6


class Shortfall(NamedTuple):
    """A linear term over the network's features, or its square root, times a factor."""

    term: LinearTerm
    factor: float = 1.0
    takes_root: bool = False

    def of(self, dots: Floats | Doubles) -> Floats:
        short = np.maximum(np.float32(self.term.level) - dots, 0, dtype=np.float32)
        return np.float32(self.factor) * (np.sqrt(short) if self.takes_root else short)


@dataclass(frozen=True)
class Learned(Descriptor[Sequence[Shortfall]]):
    """How far a node's features point the query's way, inside it and in their contrast.

    The first part runs from 0 at the query to 1 for unrelated features. A node's contrast is
    its inside less its surroundings, so it is like the query's only if its outline is right.
    """

    name, label = "learned", "Learned look"
    tooltip = "What a pretrained network (DINOv2) sees in the region."
    usual_distance = 1.0
    # Within one image: the most in ten sets of micrographs, and the usual in photographs.
    variance_in_micrographs, variance_in_photographs = 0.48, 0.6
    gain_in_photographs = 2.5  # best in benchmarks/quality.py
    least_variance = 3e-4  # of a feature
    sampled_nodes = 256  # enough for the main axes of their spread

    contrast_share: float = 0.5

    @property
    def feature_names(self) -> tuple[str, ...]:
        return INSIDE, CONTRAST

    def gain(self, matching: Matching) -> float:
        """The network knows the things in photographs best, and there its features vary most."""
        variance = np.square(self.feature_spaces(matching)[0].spread[1:]).sum()
        between = self.variance_in_micrographs, self.variance_in_photographs
        return float(np.interp(variance, between, (1, self.gain_in_photographs)))

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        assert forest.leaf_codes is not None
        rings = forest.per_node(lambda scene: forest.colour_leaves(scene)[ring_leaves(scene)])
        return embeddings.stored(forest.leaf_codes, forest.leaf_areas, forest.spans, rings)

    def statistics(self, table: RegionTable, nodes: Longs) -> Doubles:
        some = nodes[:: len(nodes) // self.sampled_nodes + 1]
        return np.hstack([spread_of(rows) for rows in embeddings.features(table, some).values()])

    def feature_spaces(self, matching: Matching) -> list[FeatureSpace]:
        spreads = zip(self.feature_names, np.hsplit(matching.statistics[self.name], 2), strict=True)
        return [
            FeatureSpace({name: np.ones(each.shape[1])}, each, self.least_variance)
            for name, each in spreads
        ]

    def probe(
        self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching
    ) -> list[Shortfall]:
        inside, contrast = (move_query(example, marks, name) for name in self.feature_names)
        likeness = LinearTerm({INSIDE: inside / max(float(inside @ inside), _LEAST_APARTNESS)}, 1)
        angle = LinearTerm(
            {CONTRAST: contrast / max(float(np.linalg.norm(contrast)), _LEAST_APARTNESS)}, 1
        )
        return [
            Shortfall(likeness, 1 - self.contrast_share),
            Shortfall(angle, self.contrast_share, takes_root=True),
        ]

    def distances(self, probe: Sequence[Shortfall], table: RegionTable, nodes: Longs) -> Floats:
        items = np.unique(table.items_of(nodes))
        found = (embeddings.dots(table, items, each.term.directions)[nodes] for each in probe)
        return np.asarray(sum(map(Shortfall.of, probe, found)), np.float32)

    def add_bounds(
        self,
        probe: Sequence[Shortfall],
        table: RegionTable,
        items: Longs,
        factor: float,
        totals: Floats,
    ) -> None:
        distances = sum(
            each.of(embeddings.dots(table, items, each.term.directions)) for each in probe
        )
        totals += np.float32(factor) * distances

    def distances_to(self, probe: Sequence[Shortfall], exemplars: Sequence[Exemplar]) -> Doubles:
        features = features_of(exemplars, self.feature_names)
        return np.asarray(sum(each.of(each.term.dots(features)) for each in probe), np.float64)


def ring_leaves(scene: Scene) -> Ints:
    """Return leaves outside each node, spread along its outline. A root gets its own first leaf."""
    tree, graph = scene.tree, scene.leaves.graph
    rings = tree.spans[:, :1].repeat(_RING_SAMPLES, axis=1)
    _sample_outlines(tree.parent, tree.spans, graph.ends, graph.length, scene.inner_outline, rings)
    return rings


@kernel
def _sample_outlines(
    parent: Ints, spans: Ints, ends: Ints, lengths: Doubles, outlines: Doubles, rings: Ints
) -> None:
    walked, taken = np.zeros(len(parent)), np.zeros(len(parent), np.int64)
    count = rings.shape[1]
    for edge in range(len(ends)):
        for side in range(2):
            node, outer = ends[edge, side], ends[edge, 1 - side]
            while not spans[node, 0] <= outer < spans[node, 1]:
                walked[node] += lengths[edge]
                while taken[node] < min(walked[node] / outlines[node], 1.0) * count - 0.5:
                    rings[node, taken[node]] = outer
                    taken[node] += 1
                if parent[node] == node:
                    break
                node = parent[node]
