"""The learner of `default` and `learned`: a fitted scorer, and a classifier from the marks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.descriptors.marks_term import marks_terms
from napari_bpt_retrieval.engine.descriptors.wholeness import STEP, Wholeness
from napari_bpt_retrieval.engine.scanner.fused import LinearTerm
from napari_bpt_retrieval.engine.search.scoring import classifier
from napari_bpt_retrieval.engine.search.scoring.calibration import (
    COUNTED_WITHOUT_MARKS,
    Calibration,
)
from napari_bpt_retrieval.engine.search.scoring.classifier import Classifier, LinearPart
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel
from napari_bpt_retrieval.engine.search.scoring.learner import (
    Learner,
    TrainingSet,
    exemplars_by_region,
    grades_of,
)
from napari_bpt_retrieval.engine.search.scoring.scales import NodeSample
from napari_bpt_retrieval.engine.search.scoring.scorer import LAYOUT_TERMS, RegionCost, Scorer, Term
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_FOLDS = 5
_NESTED_TO_APART = 0.5, 2.0  # the spread of a layout, in sizes of its parts


@dataclass(frozen=True)
class ClassifierLearner(Learner):
    """Moves the query to the mean of the accepted hits, and trains a classifier on all marks."""

    # How far the prior's midpoint moves with the example's own wholeness: where the example looks
    # like a fragment, so may the others of its kind.
    leniency: float = 0.0

    def scale(
        self,
        descriptor: Descriptor[Any],
        painted: Sequence[Exemplar],
        matching: Matching,
        sample: NodeSample,
    ) -> float:
        probes = [descriptor.probe(exemplar, (), matching) for exemplar in painted]
        return sample.median_distance(descriptor, probes)

    def position_unit(self, places: Doubles) -> float:
        # Mostly the parts' own width: a ring's middle can shift far more than a dot's.
        return float(1.3 * places[:, 2].mean() + 0.1 * _spread(places))

    def rigidity(self, places: Doubles) -> float:
        # Parts that lie apart fix a pose. A nucleus in its cell fixes none.
        return float(np.interp(_spread(places) / places[:, 2].mean(), _NESTED_TO_APART, (0, 1)))

    def fit(self, model: CostModel, training: TrainingSet) -> Scorer:
        count = len(model.regions)
        scorer = model.scorer(exemplars_by_region(training, count))
        if not training:
            return replace(scorer, calibration=self._prior(model))
        taught = self._train(model, training, _held_out_terms(model, training), ())
        regions = []
        for place, cost in enumerate(scorer.regions):
            own: list[LinearTerm] = [term for region, term in taught.terms if region == place]
            # A hit's distance is the mean over its regions, and the classifier's is the sum.
            added = tuple(Term(descriptor, probe, count) for descriptor, probe in marks_terms(own))
            regions.append(RegionCost(cost.label, tuple(each + added for each in cost.examples)))
        scorer = replace(scorer, regions=tuple(regions), calibration=taught.calibration)
        return scorer.with_missing_costs_raised(count * taught.missing_costs)

    def reweight(self, model: CostModel, training: TrainingSet, new_share: float) -> SearchSettings:
        if not training:
            return model.settings
        settings, labels = model.settings, model.query.labels
        weights = {label: settings.weights_for(label, model.method) for label in labels}
        keys = [(label, name) for label in labels for name in weights[label]]
        keys += [(0, name) for name in LAYOUT_TERMS]
        taught = self._train(model, training, _held_out_terms(model, training), keys)
        gains = dict(zip(keys, (taught.weight_gains**new_share).tolist(), strict=True))
        label_weights = dict(settings.label_weights)
        for label in labels:
            raised = {name: weight * gains[label, name] for name, weight in weights[label].items()}
            label_weights[label] = {name: w / sum(raised.values()) for name, w in raised.items()}
        settings = replace(settings, label_weights=label_weights)
        if not model.structure_weight:
            return settings
        shares = [settings.relative_position_weight, 1 - settings.relative_position_weight]
        position, size = np.multiply(shares, [gains[0, name] for name in LAYOUT_TERMS]).tolist()
        structure = model.structure_weight * (position + size)
        return replace(
            settings,
            structure_weight=structure / (structure + (1 - model.structure_weight)),
            relative_position_weight=position / (position + size),
        )

    def _train(
        self,
        model: CostModel,
        training: TrainingSet,
        terms: Sequence[dict[tuple[int, str], float]],
        reweighted: Sequence[tuple[int, str]],
    ) -> Classifier:
        count = len(model.regions)
        parts = [
            LinearPart.of(place, count, space, marks)
            for place, region in enumerate(model.regions)
            if any(marks := [each.exemplars[place] for each in training])
            for space in model.feature_spaces(region.label)
        ]
        distances = np.array([sum(each.values()) for each in terms])
        columns = np.array([[each.get(key, 0.0) for key in reweighted] for each in terms])
        prior = self._prior(model)
        return classifier.train(prior, distances, grades_of(training), count, parts, columns)

    def _prior(self, model: CostModel) -> Calibration:
        shift = 0.0
        for region in model.regions:
            share = model.settings.weights_for(region.label, model.method).get(Wholeness.name)
            if share and (nodes := region.pieces[0].exemplar.overlapping):
                values = [each.features(Wholeness.name)[0] * STEP for each in nodes]
                shift += share * np.average(values, weights=[each.grade for each in nodes])
        midpoint = self.prior.midpoint + self.leniency * shift / len(model.regions)
        return Calibration(float(midpoint), self.prior.steepness, COUNTED_WITHOUT_MARKS)


def _spread(places: Doubles) -> float:
    return float(np.sqrt(places[:, :2].var(axis=0).sum()))


def _held_out_terms(model: CostModel, training: TrainingSet) -> list[dict[tuple[int, str], float]]:
    """Return each mark's terms, from a query that has not moved towards that mark.

    Otherwise accepted marks would lie nearer than their like do, and too few hits would count.
    """
    accepted = [place for place, each in enumerate(training) if each.grade > 0]
    folds = [accepted[first::_FOLDS] for first in range(min(_FOLDS, len(accepted)))]
    folds.append([place for place, each in enumerate(training) if each.grade < 0])
    terms: dict[int, dict[tuple[int, str], float]] = {}
    for fold in filter(None, folds):
        others = [training[place] for place in sorted(set(accepted).difference(fold))]
        scorer = model.scorer(exemplars_by_region(others, len(model.regions)))
        found = scorer.terms_of([training[place].exemplars for place in fold])
        terms.update(zip(fold, found, strict=True))
    return [terms[place] for place in range(len(training))]
