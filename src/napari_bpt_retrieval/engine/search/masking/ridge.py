"""A linear score that tells an object's leaves from the rest of their images."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles

WeightedRows = tuple[NDArray[np.floating], Doubles, Doubles]
"""Leaves' features, then how much each counts as object and as background."""


def fit_ridge(samples: Iterable[WeightedRows], penalty: float) -> tuple[Doubles, float]:
    """Return (direction, offset) that score the background 0 and the object 1, on average.

    Both sides count alike, however small the object. With no background, every score is 1/2.
    """
    features, positive, negative = (np.concatenate(part) for part in zip(*samples, strict=True))
    n_features = features.shape[1]
    if negative.sum() == 0:
        return np.zeros(n_features), 0.5
    positive, negative = positive / positive.sum(), negative / negative.sum()
    inside, outside = positive @ features, negative @ features
    centred = (features - (inside + outside) / 2) * np.sqrt((positive + negative) / 2)[:, None]
    direction = np.linalg.solve(
        centred.T @ centred + penalty * np.eye(n_features), inside - outside
    )
    gap = direction @ (inside - outside)
    if gap < 1e-6:
        return np.zeros(n_features), 0.5
    return direction / gap, float(-direction @ outside / gap)
