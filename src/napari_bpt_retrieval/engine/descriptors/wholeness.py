"""A prior for whole objects over fragments. It does not depend on the query."""

from collections.abc import Sequence

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors.base import Exemplar, Matching
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.scanner.fused import WeightedL2
from napari_bpt_retrieval.engine.tree import Scene

_BEST = 0.4  # about the least that a region of a real image scores


def fragment_scores(scene: Scene) -> Doubles:
    """Return how little each node looks like a whole object: 0 is whole, 0.4 is usual.

    The score grows with weak stretches of outline, with likeness to the surroundings, and as the
    node makes up more of its parent. Outline on the image's edge counts for nothing.
    """
    graph = scene.leaves.graph
    weak = scene.outline_sums(graph.length / (graph.contrast / graph.length + 0.1))
    weakness = (weak + 1) / (scene.inner_outline + 0.1)
    apart = np.linalg.norm(np.sqrt(scene.histograms) - np.sqrt(scene.outside_histograms), axis=1)
    share = scene.area / scene.area[scene.tree.parent]
    score = 0.46 * np.minimum(weakness, 6) + 0.3 / (0.3 + apart) + 0.185 * share
    return np.asarray(np.maximum(score - _BEST, 0), np.float64)


class Wholeness(VectorDescriptor):
    name, label = "wholeness", "Whole objects"
    tooltip = "Prefers regions with a clear outline all round to fragments."
    step = 1 / 80
    fixed_scale = 0.5
    gain_in_layout = 2.0

    def features(self, scene: Scene) -> Doubles:
        return fragment_scores(scene)[:, None]

    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> WeightedL2:
        return WeightedL2(np.zeros(2), np.full(2, self.step**2))
