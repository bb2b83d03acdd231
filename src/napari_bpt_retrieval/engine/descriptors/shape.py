"""Shape from moments, so that holes count: a ring is not a disc. Turning it changes nothing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_bpt_retrieval.engine.arrays import Arrays, Doubles
from napari_bpt_retrieval.engine.descriptors.base import Exemplar, Matching
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor, in_bytes
from napari_bpt_retrieval.engine.scanner.fused import Discount, WeightedL2
from napari_bpt_retrieval.engine.tree import Forest, Scene, moments

_GOOD_MATCH = 0.3  # the most that an outline of which too little is seen can cost
_CUT_FROM, _CUT_TO = 0.05, 0.25  # shares of the outline: over these, shape fades out


class Shape(VectorDescriptor):
    name, label = "shape", "Shape"
    tooltip = "Elongation, holes, symmetry and raggedness, at any rotation."
    step = 1 / 90
    usual_distance, describes_outline = 0.5, True

    def features(self, scene: Scene) -> Doubles:
        m = scene.moments.T
        spread, fourth = m[moments.C11], m[moments.C22] + 0.1
        higher = [
            m[moments.C21] / spread**1.5,
            m[moments.C30] / spread**1.5,
            np.log(fourth / spread**2),
            m[moments.C31] / fourth,
            m[moments.C40] / fourth,
        ]
        plain = [
            0.5 * moments.elongation(scene.moments),
            1.3 * moments.filling(scene.moments, scene.area),
            0.9 * scene.compactness,
        ]
        return np.column_stack([*plain, *(0.6 * value for value in higher)])

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.name, "shape.unseen"

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        cut = forest.per_node(lambda s: s.cut_outline / (s.cut_outline + s.inner_outline))
        unseen = np.interp(cut, [_CUT_FROM, _CUT_TO], [0, 127])
        return super().describe(forest, structure) | {"shape.unseen": in_bytes(unseen[:, None])}

    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> WeightedL2:
        discount = Discount("shape.unseen", example.features("shape.unseen")[0], _GOOD_MATCH)
        return replace(super().probe(example, marks, matching), discount=discount)
