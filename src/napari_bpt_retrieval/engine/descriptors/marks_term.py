"""The part of a distance that a classifier has learned from the marks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors.base import Descriptor, Exemplar, features_of
from napari_bpt_retrieval.engine.descriptors.distinctness import Distinctness
from napari_bpt_retrieval.engine.descriptors.learned import Learned, Shortfall
from napari_bpt_retrieval.engine.scanner.fused import LinearTerm

NAME, LABEL = "marks", "Your marks"


class _OverStrips(Distinctness):
    name, label = NAME, LABEL

    def distances_to(self, probe: LinearTerm, exemplars: Sequence[Exemplar]) -> Doubles:
        """It reads whichever features the classifier has used."""
        features = features_of(exemplars, list(probe.directions))
        return np.zeros(len(exemplars)) + self.fused(probe, 1.0).of_features(features)


class _OverEmbeddings(Learned):
    name, label = NAME, LABEL


def marks_terms(terms: Sequence[LinearTerm]) -> list[tuple[Descriptor[Any], Any]]:
    """Join linear terms into the fewest that a scan can measure, as (descriptor, probe) pairs."""
    embedded = [term for term in terms if term.directions.keys() <= set(Learned(0).feature_names)]
    plain = [term for term in terms if not any(term is each for each in embedded)]
    found: list[tuple[Descriptor[Any], Any]] = []
    if plain:
        found.append((_OverStrips(0), LinearTerm.joined(plain)))
    if embedded:
        found.append((_OverEmbeddings(0), [Shortfall(LinearTerm.joined(embedded))]))
    return found
