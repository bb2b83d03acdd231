"""The one ranker of outlines: a small perceptron, which benchmarks/fitting/fit_outliner.py fits."""

import json
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.search.outlining.features import Features

RANKER_FILE = "ranker.json"


class Ranker(NamedTuple):
    """One hidden layer of rectified units."""

    weights: dict[str, list[float]]  # from each feature to the hidden units
    biases: list[float]
    output: list[float]  # from the hidden units, and last a bias

    def expected_ious(self, features: Features) -> Doubles:
        """Return the IoU that each proposal is expected to have with the object."""
        names = [name for name in features if name in self.weights]
        table = np.column_stack(np.broadcast_arrays(*(features[name] for name in names)))
        hidden = np.maximum(table @ [self.weights[name] for name in names] + self.biases, 0)
        return np.asarray(expit(hidden @ self.output[:-1] + self.output[-1]), np.float64)


@cache
def fitted_ranker() -> Ranker:
    return Ranker(**json.loads(resources.files(__package__).joinpath(RANKER_FILE).read_bytes()))
