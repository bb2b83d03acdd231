"""Colour from pixels: the Hellinger distance between histograms, channel by channel."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors.base import Matching
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.tree import Scene
from napari_bpt_retrieval.engine.tree.scene import HISTOGRAM_BINS

_DCT_COEFFICIENTS = 6  # cosines over the bins; the constant one and the higher ones hardly vary


def histogram_features(histograms: Doubles, n_coefficients: int) -> Doubles:
    """Return cosine coefficients of the histograms' roots: all channels' first, then their second.

    The transform keeps distances, and smooth histograms need few coefficients.
    """
    orders = np.arange(1, n_coefficients + 1)
    basis = np.cos(np.pi * (np.arange(HISTOGRAM_BINS)[:, None] + 0.5) * orders / HISTOGRAM_BINS)
    roots = np.sqrt(histograms).reshape(-1, histograms.shape[1] // HISTOGRAM_BINS, HISTOGRAM_BINS)
    unit = np.ascontiguousarray((basis / np.linalg.norm(basis, axis=0)).T)
    features = np.einsum("ncb,wb->nwc", roots, unit)
    return np.asarray(features.reshape(len(roots), n_coefficients * roots.shape[1]), np.float64)


class Colour(VectorDescriptor):
    name, label = "colour", "Colour"
    tooltip = "The histogram of each channel over the region's pixels."
    step = 1 / 127
    usual_distance, is_per_channel = 0.3, True
    gain_if_large = 2.0

    def features(self, scene: Scene) -> Doubles:
        return histogram_features(scene.histograms, _DCT_COEFFICIENTS)

    def feature_weights(self, matching: Matching) -> Doubles:
        return np.tile(matching.emphasis, _DCT_COEFFICIENTS)
