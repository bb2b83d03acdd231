"""Colour from pixels: the Hellinger distance between histograms, channel by channel."""

import numpy as np

from napari_bpt_retrieval.engine.descriptors.base import Matching
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.partition import Doubles
from napari_bpt_retrieval.engine.tree.scene import HISTOGRAM_BINS

_WAVES = (2, 1, 3, 4, 0, 5, 6, 7)  # cosines over the bins, by how much they tell regions apart
_LIGHTNESS_WEIGHT = 0.5  # beside chroma; light changes more than hue does


def histogram_features(histograms: Doubles, n_waves: int) -> Doubles:
    """Return cosine coefficients of the histograms' roots: all channels' first, then their second.

    The transform keeps distances, and smooth histograms need few coefficients.
    """
    waves = np.array(_WAVES[:n_waves])
    basis = np.cos(np.pi * (np.arange(HISTOGRAM_BINS)[:, None] + 0.5) * waves / HISTOGRAM_BINS)
    roots = np.sqrt(histograms).reshape(-1, histograms.shape[1] // HISTOGRAM_BINS, HISTOGRAM_BINS)
    features = np.einsum("ncb,bw->nwc", roots, basis / np.linalg.norm(basis, axis=0))
    return np.asarray(features.reshape(len(roots), n_waves * roots.shape[1]), np.float64)


def channel_emphasis(matching: Matching) -> Doubles:
    """Return the user's channel weights, with lightness lowered in a colour collection."""
    weights = np.array(matching.channel_weights, np.float64)
    weights[0] *= _LIGHTNESS_WEIGHT if any(matching.signed) else 1
    return weights


class Colour(VectorDescriptor):
    name, label = "colour", "Colour"
    tooltip = "The histogram of each channel over the region's pixels."
    step = 1 / 127
    smallest_scale = 0.15

    def features(self, scene: Scene) -> Doubles:
        return histogram_features(scene.histograms, len(_WAVES))

    def head_width(self, signed: tuple[bool, ...]) -> int:
        return 4 * len(signed)

    def feature_weights(self, matching: Matching) -> Doubles:
        return np.tile(channel_emphasis(matching), len(_WAVES))
