"""Descriptors that are a short row of bytes, compared by weighted Euclidean distance."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Arrays, Doubles
from napari_bpt_retrieval.engine.descriptors.base import (
    Descriptor,
    Exemplar,
    FusedMeasure,
    Matching,
    move_query,
)
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance, WeightedL2
from napari_bpt_retrieval.engine.tree import Forest, Scene


class VectorDescriptor(FusedMeasure[WeightedL2], Descriptor[WeightedL2]):
    """A descriptor that only has to give each node of a scene a few numbers."""

    step: ClassVar[float]  # what 1 in a stored byte stands for

    @abstractmethod
    def features(self, scene: Scene) -> Doubles:
        """Return (n_nodes, k) values within 127 steps of 0."""

    def feature_weights(self, matching: Matching) -> Doubles | float:
        """Return what each feature's squared difference counts for."""
        return 1.0

    @property
    def feature_names(self) -> tuple[str, ...]:
        return (self.name,)

    def signature(self) -> tuple[Any, ...]:
        return *super().signature(), self.step

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        return {self.name: in_bytes(forest.per_node(self.features) / self.step)}

    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> WeightedL2:
        centre = move_query(example, marks, self.name)
        weights = np.resize(self.feature_weights(matching), len(centre)) * self.step**2
        return WeightedL2(centre, weights)

    def fuse(self, probe: WeightedL2, factor: float) -> FusedDistance:
        return FusedDistance({self.name: (probe, factor)})


def in_bytes(steps: Doubles) -> NDArray[np.int8]:
    return np.clip(np.rint(steps), -127, 127).astype(np.int8)
