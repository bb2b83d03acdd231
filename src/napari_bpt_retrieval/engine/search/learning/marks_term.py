"""The part of a distance that marks teach, beyond what the descriptors' weights can carry.

It is a linear score over all the stored features, and a penalty for each kind of look-alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles
from napari_bpt_retrieval.engine.descriptors.base import Exemplar, Measure, features_of
from napari_bpt_retrieval.engine.descriptors.distinctness import Distinctness
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace
from napari_bpt_retrieval.engine.descriptors.learned import Learned, Shortfall
from napari_bpt_retrieval.engine.scanner.fused import LinearTerm
from napari_bpt_retrieval.engine.search.learning.look_alikes import Lines, LookAlikes
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionCost, Regions, Term
from napari_bpt_retrieval.engine.search.settings import FEEDBACK_TERMS, MARKS_TERM

# The priors' standard deviations, in log-odds; chosen in benchmarks/finish.py --habits.
_LINEAR_SCORE = 1.1  # over the regions of an example's image
_PENALTY = 6.0  # beyond the line of one rejected mark


@dataclass(frozen=True, eq=False)
class RegionFeatures:
    """Marks and controls in the feature spaces of one query region."""

    model: CostModel
    place: int
    rows: Sequence[Regions]
    is_right: Bools  # accepted, or very likely
    is_look_alike: Bools
    is_outline_wrong: Bools

    @cached_property
    def linear(self) -> Doubles:
        """The linear score's features, scaled so that each weight's prior has unit variance."""
        scaled = [self._gain(space) * points for space, points in self._points.items()]
        return np.hstack([np.zeros((len(self.rows), 0)), *scaled])

    @cached_property
    def penalties(self) -> Doubles:
        """The same for the penalties, of which each descriptor has one."""
        return self.votes * self._height

    @cached_property
    def votes(self) -> Doubles:
        """(rows, descriptors): how many rejected marks a row lies beyond the line of."""
        if self._lines is None:
            return np.zeros((len(self.rows), 0))
        return np.asarray(
            self._lines.votes(self._placed[self._lines.space]) * self._present[:, None]
        )

    def add_to(
        self, cost: RegionCost, scores: Doubles, sizes: Doubles, factor: float
    ) -> tuple[RegionCost, float]:
        """Return a cost with `factor` times the term, and the log-odds at which that term is 0."""
        terms, best = [], 0.0
        for space, points in self._points.items():
            own, scores = np.split(scores, [points.shape[1]])
            own = self._gain(space) * own
            # A term may not be negative, so it measures the shortfall from the best-scoring point.
            top = max(np.max(points[self._present] @ own), np.max(self._examples[space] @ own))
            term = space.shortfall(space.whiten(own), np.zeros(len(own)))
            terms.append(term._replace(level=term.level + top))
            best += top
        added = tuple(Term(descriptor, probe, factor) for descriptor, probe in _join_terms(terms))
        shared = cost.shared
        if self._lines and sizes.any():
            shared += (Term(LookAlikes(), self._lines.as_distance(sizes * self._height), factor),)
        return RegionCost(cost.label, tuple(each + added for each in cost.examples), shared), best

    @cached_property
    def _present(self) -> Bools:
        return np.array([row[self.place] is not None for row in self.rows])

    @cached_property
    def _strength(self) -> float:
        label = self.model.regions[self.place].label
        return self.model.settings.strength_of(MARKS_TERM, label) / math.sqrt(
            len(self.model.regions)
        )

    @property
    def _height(self) -> float:
        return _PENALTY * self._strength / math.sqrt(max(self.is_look_alike.sum(), 1))

    def _gain(self, space: FeatureSpace) -> float:
        return _LINEAR_SCORE * self._strength / space.radius

    @cached_property
    def _spaces(self) -> list[FeatureSpace]:
        label = self.model.regions[self.place].label
        return self.model.feature_spaces(label) if self._strength and self._present.any() else []

    @cached_property
    def _example_features(self) -> dict[str, Doubles]:
        """The features of the nodes that stand for the examples."""
        nodes = [
            Exemplar(piece.view.table, int(piece.overlaps.argmax()))
            for piece in self.model.regions[self.place].pieces
        ]
        return features_of(nodes, [name for space in self._spaces for name in space.units])

    @cached_property
    def _examples(self) -> dict[FeatureSpace, Doubles]:
        return {space: space.whiten(space.place(self._example_features)) for space in self._spaces}

    @cached_property
    def _points(self) -> dict[FeatureSpace, Doubles]:
        return {space: space.whiten(placed) for space, placed in self._placed.items()}

    @cached_property
    def _placed(self) -> dict[FeatureSpace, Doubles]:
        """The rows. A wrong outline gets the examples' look, so as not to tell against that."""
        exemplars = [own for row in self.rows if (own := row[self.place])]
        of_outline = {
            name
            for each in self.model.recipe.descriptors
            for name in each.feature_names
            if each.describes_outline
        }
        found = {}
        for space in self._spaces:
            features = features_of(exemplars, space.units)
            for name in features.keys() - of_outline:
                usual = self._example_features[name].mean(axis=0)
                features[name][self.is_outline_wrong[self._present]] = usual
            found[space] = np.zeros((len(self.rows), space.spread.shape[1]))
            found[space][self._present] = space.place(features)
        return found

    @cached_property
    def _lines(self) -> Lines | None:
        # Of the looks alone, since a network's features take long to read for many nodes.
        space = next((each for each in self._spaces if len(each.units) > 1), None)
        if space is None or not (rejected := self.is_look_alike & self._present).any():
            return None
        right = self._placed[space][self.is_right & self._present]
        right = np.vstack([space.place(self._example_features), right])
        return Lines.between(space, right, self._placed[space][rejected])


class _OverStrips(Distinctness):
    name, label = MARKS_TERM, FEEDBACK_TERMS[MARKS_TERM]


class _OverEmbeddings(Learned):
    name, label = MARKS_TERM, FEEDBACK_TERMS[MARKS_TERM]


def _join_terms(terms: Sequence[LinearTerm]) -> list[tuple[Measure[Any], Any]]:
    """Join linear terms into the fewest that a scan can measure, as (measure, probe) pairs."""
    embedded = [term for term in terms if term.directions.keys() <= set(Learned(0).feature_names)]
    plain = [term for term in terms if not any(term is each for each in embedded)]
    found: list[tuple[Measure[Any], Any]] = []
    if plain:
        found.append((_OverStrips(0), LinearTerm.add_up(plain)))
    if embedded:
        found.append((_OverEmbeddings(0), [Shortfall(LinearTerm.add_up(embedded))]))
    return found
