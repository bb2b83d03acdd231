"""What a learner is, and what it learns from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scales import NodeSample
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer
from napari_bpt_retrieval.engine.search.settings import SearchSettings


class TrainingSample(NamedTuple):
    """A mark, as one class sees it."""

    grade: float  # below 0 also where it was accepted as another class
    image_shape: Doubles | None  # in working pixels; None if its image is not at hand
    exemplars: Sequence[Exemplar | None]  # by query region


TrainingSet = Sequence[TrainingSample]


@dataclass(frozen=True)
class Learner(ABC):
    """All that a method learns from the query, the collection and the marks."""

    prior: Calibration  # before there are marks

    @abstractmethod
    def scale(
        self,
        descriptor: Descriptor[Any],
        painted: Sequence[Exemplar],
        matching: Matching,
        sample: NodeSample,
    ) -> float:
        """Return what a descriptor's distances from these examples are divided by (6.5.4)."""

    @abstractmethod
    def position_unit(self, places: Doubles) -> float:
        """Return `Layout.extent` for query regions with these rows, columns and sizes."""

    def rigidity(self, places: Doubles) -> float:
        """Return from 0 to 1 how closely such regions must follow a rotated pose."""
        return 0.0

    @abstractmethod
    def fit(self, model: CostModel, training: TrainingSet) -> Scorer:
        """Return the scorer for the model's query, at the weights of its settings."""

    @abstractmethod
    def reweight(self, model: CostModel, training: TrainingSet, new_share: float) -> SearchSettings:
        """Return the model's settings with the weights that the marks teach.

        `new_share` is the share of the marks that the present weights have not learned from.
        """


def exemplars_by_region(training: TrainingSet, count: int) -> list[list[Exemplar]]:
    return [[found for each in training if (found := each.exemplars[n])] for n in range(count)]


def grades_of(training: TrainingSet) -> Doubles:
    return np.array([each.grade for each in training])
