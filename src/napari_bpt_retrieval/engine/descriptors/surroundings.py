"""Surroundings: the colours around a region, and the direction of the step across its outline."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors.base import Matching
from napari_bpt_retrieval.engine.descriptors.colour import histogram_features
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.tree import Scene

_DCT_COEFFICIENTS = 5


class Surroundings(VectorDescriptor):
    name, label = "surroundings", "Surroundings"
    tooltip = "What lies around the region, and whether it is brighter or redder than that, say."
    step = 1 / 127
    usual_distance, is_per_channel = 0.6, True
    gain_in_layout, gain_if_large = 0.2, 2.0

    def features(self, scene: Scene) -> Doubles:
        means = scene.leaves.means * np.where(scene.pixels.signed, 2, 1)
        step = scene.node_means(means) - scene.outside_means(means)
        direction = step / (np.linalg.norm(step, axis=1, keepdims=True) + 0.03)
        return np.hstack(
            [direction, histogram_features(scene.outside_histograms, _DCT_COEFFICIENTS)]
        )

    def feature_weights(self, matching: Matching) -> Doubles:
        return np.tile(matching.emphasis, 1 + _DCT_COEFFICIENTS)
