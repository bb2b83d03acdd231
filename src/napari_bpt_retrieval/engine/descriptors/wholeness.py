"""A fitted prior for whole objects over fragments and merged pairs. It needs no query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Arrays, Doubles, Longs
from napari_bpt_retrieval.engine.descriptors.base import (
    Descriptor,
    Exemplar,
    FusedMeasure,
    Matching,
)
from napari_bpt_retrieval.engine.descriptors.cues import CUE_STEP
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace, spread_of
from napari_bpt_retrieval.engine.scanner.fused import FusedDistance, WeightedL2
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.tree import Forest

STEP = 1 / 40


@dataclass(frozen=True)
class Wholeness(FusedMeasure[WeightedL2], Descriptor[WeightedL2]):
    """A weighted sum of a node's cues, less that of the most whole-looking nodes."""

    name, label = "wholeness", "Whole objects"
    tooltip = "Prefers regions with a clear outline all round to fragments and merged pairs."
    usual_distance, describes_outline = 1.0, True
    gain_if_large = 0.7

    least_variance = 0.03  # of a cue

    cue_weights: tuple[float, ...] = ()
    offset: float = 0.0

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.name, schema.NODE_CUES

    def signature(self) -> tuple[Any, ...]:
        return *super().signature(), self.cue_weights, self.offset

    def describe(self, forest: Forest, structure: Arrays) -> Arrays:
        # Paint has no mask tree, and so fewer cues.
        cues = structure[schema.NODE_CUES][:, : len(self.cue_weights)] * CUE_STEP
        scores = cues @ self.cue_weights[: cues.shape[1]] + self.offset
        return {self.name: np.clip(np.rint(scores / STEP), 0, 127).astype(np.int8)[:, None]}

    def statistics(self, table: RegionTable, nodes: Longs) -> Doubles:
        return spread_of(table.features(schema.NODE_CUES, nodes) * CUE_STEP)

    def feature_spaces(self, matching: Matching) -> list[FeatureSpace]:
        spread = matching.statistics[self.name]
        units = {schema.NODE_CUES: np.full(spread.shape[1], CUE_STEP)}
        return [FeatureSpace(units, spread, self.least_variance)]

    def probe(self, example: Exemplar, marks: Sequence[Exemplar], matching: Matching) -> WeightedL2:
        return WeightedL2(np.zeros(2), np.full(2, STEP**2))

    def fuse(self, probe: WeightedL2, factor: float) -> FusedDistance:
        return FusedDistance({self.name: (probe, factor)})
