"""Texture: slopes, bright and dark spots, and coherence, at three scales."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors.base import Matching
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.scene import TEXTURE_LEVELS

_PER_CHANNEL = 1 + 4 * TEXTURE_LEVELS


class Texture(VectorDescriptor):
    name, label = "texture", "Texture"
    tooltip = "How rough, spotty and striped the region is, at three scales."
    step = 1 / 22
    usual_distance, is_per_channel = 1.6, True
    gain_in_layout, gain_if_large = 0.6, 2.5

    def features(self, scene: Scene) -> Doubles:
        n_nodes, n_channels = len(scene.tree), scene.pixels.signed.count(False)
        means = scene.node_means(scene.leaves.textures)
        means = means.reshape(n_nodes, n_channels, TEXTURE_LEVELS, 4)
        responses = np.log(np.maximum(means[..., :3], 0) + 0.02)
        responses = responses.reshape(n_nodes, n_channels, 3 * TEXTURE_LEVELS)
        # The common level changes with contrast; what is left is the texture's character.
        level = responses.mean(axis=2, keepdims=True)
        parts = [3 * (level + 2.2), 7 * (means[..., 3] - 0.5), 1.7 * (responses - level)]
        features = np.concatenate(parts, axis=2).transpose(0, 2, 1)
        return features.reshape(n_nodes, n_channels * _PER_CHANNEL)

    def feature_weights(self, matching: Matching) -> Doubles:
        weights = np.array(matching.channel_weights)[np.logical_not(matching.signed)]
        return np.tile(weights, _PER_CHANNEL)
